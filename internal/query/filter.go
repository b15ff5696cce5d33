package query

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"unicode"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/query/where"
)

// Verdict is the result of testing one object against a query.
type Verdict uint8

// The verdict is Failed if the where expression gives an error, or a value that is not a boolean.
const (
	Rejected Verdict = iota
	Matched
	Failed
)

// evaluate applies the tests that go beyond namespace, name and labels. The error is a 400 if the expression costs too much.
func (q *Query) evaluate(row Row, u *object.Unpacked) (Verdict, error) {
	for i := range q.fields {
		if !q.fields[i].matches(row.Object, u) {
			return Rejected, nil
		}
	}
	if q.image != nil && !q.image.matches(row.Object, u) {
		return Rejected, nil
	}
	if q.run == nil {
		return Matched, nil
	}
	matches, err := q.run.Matches(row.Object, row.ClusterLabels, u)
	if _, failed := errors.AsType[where.Failure](err); failed {
		return Failed, nil
	} else if matches {
		return Matched, nil
	}
	return Rejected, err
}

// Filter returns the verdict on each row, using all cores. The error is a 400 if the expression costs too much.
func (q *Query) Filter(ctx context.Context, rows Rows) ([]Verdict, error) {
	verdicts := make([]Verdict, rows.Len())
	return verdicts, q.compiler.cores.scan(ctx, rows.Len(), func(i int, u *object.Unpacked) (err error) {
		verdicts[i], err = q.evaluate(rows.Row(i), u)
		return err
	})
}

// MatchesContent tests one row, and unpacks its object into u if it has to. If the expression fails on the row, it calls
// NoteFailures and returns false. The error is a 400 if the expression costs too much.
func (q *Query) MatchesContent(row Row, u *object.Unpacked) (bool, error) {
	verdict, err := q.evaluate(row, u)
	if verdict == Failed {
		q.NoteFailures(1, row)
	}
	return verdict == Matched, err
}

// NoteFailures records that the expression has failed on a number of rows, and the first of them, for
// TakeFailures to report.
func (q *Query) NoteFailures(count int, first Row) {
	if q.failures.Count == 0 && count > 0 {
		q.failures.First = describeFailure(first, q.run.Cause(first.Object, first.ClusterLabels))
	}
	q.failures.Count += count
}

// MarkFailures returns a function that forgets the failures noted after this call. Use it before a retry.
func (q *Query) MarkFailures() (forget func()) {
	before := q.failures
	return func() { q.failures = before }
}

// TakeFailures returns the failures that have been noted since it was last called.
func (q *Query) TakeFailures() (f fleet.Failures) {
	f, q.failures = q.failures, fleet.Failures{}
	return f
}

// describeFailure returns a line that fits in a header. A cause may quote an object's values.
func describeFailure(row Row, cause error) string {
	const maxBytes = 800
	line, _, _ := strings.Cut(fmt.Sprintf("%.300s: %.600v", nameInView(row.Object), cause), "\n")
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return unicode.ReplacementChar
		}
		return r
	}, line[:min(len(line), maxBytes)])
}

// nameInView returns NAMESPACE/NAME@CLUSTER, for a message.
func nameInView(o *object.Object) string {
	return strings.TrimPrefix(o.Namespace()+"/", "/") + object.Join(o.Name(), o.Origin().Cluster)
}
