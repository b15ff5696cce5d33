package where

import (
	"errors"
	"fmt"
	"math"
	"sync/atomic"

	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/interpreter"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/query/shape"
)

// Besides the limit for one object, a request has a total budget, its credit. It starts at startingObjects times the
// limit. Each object adds 1/earnedShare of the limit, and one unit for every bytesPerEarning bytes of its text. So an
// ordinary expression can read any number of objects, and a costly one is refused after a few.
const (
	startingObjects = 10
	earnedShare     = 50
	bytesPerEarning = 4
	// Finding a field skips this many bytes in the time of one step.
	bytesPerSkip = 64

	meterVariable = "@meter"
)

// Run is one request's use of an expression. It is safe for concurrent use.
type Run struct {
	*Expression
	// Undeclared are the fields that the type's schema lacks. The caller must find each in some object.
	Undeclared []UndeclaredField

	object *shape.Shape
	// comparesQuantities holds the IDs of the equalities that have a quantity field on one side.
	comparesQuantities map[int64]bool
	credit             atomic.Int64
	// now is the same for all objects of the request.
	now ref.Val
}

// Failure is the error of an expression on one object, which then neither matches nor is rejected.
type Failure struct{ error }

// errOnSecret replaces the cause of a failure on a Secret, which could carry its values into logs.
var errOnSecret = errors.New("a function or operator failed on its values, which are not shown")

// Matches evaluates the expression on an object, which it unpacks into u if it has to.
// The error is a Failure, or a 400 for an expression that costs too much.
func (r *Run) Matches(o *object.Object, clusterLabels map[string]string, u *object.Unpacked) (bool, error) {
	m := &meter{run: r, stored: o, clusterLabels: clusterLabels, unpacked: u, left: r.limit, earned: int64(r.limit / earnedShare)}
	m.stack, m.spent = m.room[:0], int64(r.plan.steps)
	m.available = r.credit.Load()
	result, _, err := r.program.Eval(m)
	credit := r.credit.Add(m.earned - m.spent)
	switch {
	case m.overLimit:
		return false, errTooCostly(r.limit, object.Join(o.Name(), o.Origin().Cluster))
	case credit < 0 || m.overCredit:
		return false, apistatus.BadRequest("where costs too much on too many objects: on average, one may cost %d (--max-expression-cost divided by %d) and a few passes over its text; "+
			"put cheap tests first, or select fewer objects by namespace, label or field", r.limit/earnedShare, earnedShare)
	case err != nil:
		if missing, ok := errors.AsType[*missingError](err); ok {
			err = missing // which quotes only the expression
		} else if o.Origin().Type.GVK.GroupKind() == (schema.GroupKind{Kind: "Secret"}) {
			err = errOnSecret
		}
		return false, Failure{err}
	}
	if _, ok := result.(types.Bool); !ok {
		return false, Failure{fmt.Errorf("it gives a %s, not true or false", result.Type().TypeName())}
	}
	return result == types.True, nil
}

// Cause evaluates an object again, ignoring the request's credit, and returns the Failure that Matches gave for it.
func (r *Run) Cause(o *object.Object, clusterLabels map[string]string) error {
	again := &Run{Expression: r.Expression, object: r.object, comparesQuantities: r.comparesQuantities, now: r.now}
	again.credit.Store(math.MaxInt64 / 2)
	_, err := again.Matches(o, clusterLabels, &object.Unpacked{})
	return err
}

// meter holds the variables of one evaluation, and counts its cost.
type meter struct {
	run           *Run
	stored        *object.Object
	clusterLabels map[string]string
	unpacked      *object.Unpacked
	object        *jsonObject

	// left is what remains of the limit for one object. The others are about the request's credit.
	left                     uint64
	available, earned, spent int64
	overLimit, overCredit    bool

	// stack holds the arguments of the calls under way.
	stack []ref.Val
	room  [8]ref.Val
}

func (m *meter) Parent() interpreter.Activation { return nil }

func (m *meter) ResolveName(name string) (any, bool) {
	switch name {
	case meterVariable:
		return m, true
	case objectVariable:
		if m.object == nil {
			m.unpacked.Unpack(m.stored)
			m.object = &jsonObject{fragment: fragment{text: m.unpacked.Whole(), shape: m.run.object, meter: m}}
			m.earned += int64(len(m.object.text) / bytesPerEarning)
		}
		return m.object, true
	case nowVariable:
		return m.run.now, true
	case clusterVariable:
		return map[string]any{"name": m.stored.Origin().Cluster, "labels": m.clusterLabels}, true
	}
	return nil, false
}

// pay charges a cost. It stops the evaluation if that exceeds the limit for one object or the request's credit.
func (m *meter) pay(cost uint64) {
	m.overLimit = cost > m.left
	if m.overLimit {
		stop()
	}
	m.left -= cost
	m.draw(int64(cost))
}

// skip pays for passing over JSON. That counts against the request's credit but not the limit for one object,
// since the expression does not decide how far into an object a field lies.
func (m *meter) skip(bytes int) { m.draw(int64(bytes / bytesPerSkip)) }

func (m *meter) draw(cost int64) {
	m.spent += cost
	m.overCredit = m.spent > m.available+m.earned
	if m.overCredit {
		stop()
	}
}

// stop ends an evaluation in the way that CEL's own cost limit does. Returning an error value would not end
// it: || and loops continue after one.
func stop() {
	panic(interpreter.EvalCancelledError{Cause: interpreter.CostLimitExceeded, Message: "the cost is over the limit"})
}
