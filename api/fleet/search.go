package fleet

import (
	"fmt"
	"strconv"
	"strings"
)

// The query parameters that a list in the fleet view takes beside those of Kubernetes.
const (
	// WhereParameter is a CEL expression over object and cluster. Watches take it too.
	WhereParameter = "where"
	// OrderByParameter is a comma-separated list of keys. A leading "-" sorts by a key downward.
	OrderByParameter = "orderBy"
	// CountByParameter is a list of keys, and SumParameter one of paths. With either, the reply is Counts in place of a list.
	CountByParameter = "countBy"
	SumParameter     = "sum"
	// ColumnsParameter is a list of keys, which become the columns of a Table. Watches take it too.
	ColumnsParameter = "columns"
)

// SearchParameters returns the names of all the parameters above, and ImageParameter.
func SearchParameters() []string {
	return []string{WhereParameter, OrderByParameter, CountByParameter, SumParameter, ColumnsParameter, ImageParameter}
}

// SearchHeader lists those of a request's SearchParameters that the gateway has applied. A server that does not know one ignores it.
const SearchHeader = "Fleetgate-Search"

// A key is the path of a field, ClusterLabelKeyPrefix before a label of the cluster, or one of the others.
const (
	ClusterKey            = "cluster"
	NamespaceKey          = "namespace"
	NameKey               = "name"
	ClusterLabelKeyPrefix = "cluster.labels."
)

// FailuresHeader is on an answer that leaves out objects because the expression failed on them.
// Its value is their number, a space, and the first cause as a quoted string.
const FailuresHeader = "Fleetgate-Where-Failures"

// FailuresAnnotation is on a bookmark that tells a watch of a change on which the expression failed.
// It comes before the change's event, if there is one, and has a value like that of FailuresHeader.
const FailuresAnnotation = "fleetgate.dev/where-failures"

// Failures are the objects of which an expression could say neither yes nor no. Each page of a list has its own.
type Failures struct {
	Count int
	// First names one of the objects, the cause, and where there is one a form that avoids it.
	First string
}

// ParseFailures returns the failures that a value of FailuresHeader or FailuresAnnotation tells of.
func ParseFailures(value string) (f Failures) {
	count, first, _ := strings.Cut(value, " ")
	f.Count, _ = strconv.Atoi(count)
	f.First, _ = strconv.Unquote(first)
	return f
}

// Value returns what ParseFailures reads.
func (f Failures) Value() string {
	return strconv.Itoa(f.Count) + " " + strconv.QuoteToASCII(f.First)
}

// String returns the text of the warning that goes with the header.
func (f Failures) String() string {
	if f.Count == 1 {
		return "where failed on 1 object, which may match or not: " + f.First
	}
	return fmt.Sprintf("where failed on %d objects, which may match or not; the first is %s", f.Count, f.First)
}
