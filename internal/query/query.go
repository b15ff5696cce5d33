// Package query turns a request's selectors and expression into tests on clusters and on stored
// objects, and sorts and counts what passes them.
//
// Parse turns a request's Input into a Query. Narrow the objects with MatchesCluster and MatchesLabels, which
// unpack nothing, and then call Filter, Sort or NewCounter. A watch calls MatchesContent for each event.
package query

import (
	"cmp"
	"reflect"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/clusterselector"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/object/refs"
	"github.com/fleetgate/fleetgate/internal/query/where"
)

// Limits bound a selector or an expression.
type Limits struct {
	Bytes, Terms int
	// Cost bounds an expression on one object, in the units of CEL.
	Cost uint64
}

// Search holds the parameters of a list that Kubernetes does not have. See fleet.SearchParameters.
type Search struct {
	// Where is a CEL expression, and Image a pattern of images.
	Where, Image string
	// The others are lists of keys.
	OrderBy, CountBy, Sum, Columns string
}

// Input is what a request asks for, as the client wrote it.
type Input struct {
	// Namespace and Name come from the path, and may be empty.
	Namespace, Name string
	LabelSelector   string
	FieldSelector   string
	Search
	// Only selects the clusters that the view is limited to.
	Only clusterselector.Selector
	// Within selects those that the caller's credential is limited to. Unlike Only, it is nothing that the caller has asked for.
	Within clusterselector.Selector
	// Definite excludes the clusters that match a negative term only because they lack its label.
	Definite bool

	Names      object.Names
	Namespaced bool
	// Naming is how objects are shown if Names are plain.
	Naming object.Naming
	// GoType is the struct of a built-in type, against which paths are checked. If it is nil, any path is accepted.
	GoType reflect.Type
	// Fields tells which of the type's fields hold names.
	Fields   *refs.Field
	Limits   Limits
	Compiler *Compiler
	// Now, if set, is what an expression takes for the present.
	Now time.Time
}

// Query is a parsed Input, for one request. Its tests of clusters and labels are safe for concurrent use.
type Query struct {
	// Namespace and Name, where set, are those of every match, as its member knows them.
	Namespace, Name string
	// Cluster, where set, is the one cluster that the request names.
	Cluster string
	// AllCopies says that Name was given as NAME@*.
	AllCopies bool
	// Naming is how to show objects, so that they have the names that the request used.
	Naming object.Naming
	// Selector is Input.Only plus the label selector's terms on clusters, before Input.Definite is applied.
	Selector clusterselector.Selector
	// UnknownExcluded is the first @CLUSTER in a "!=" term that names no cluster of the fleet.
	UnknownExcluded string

	qualified bool // Name came with its cluster
	clusters  clusterselector.Selector
	labels    labels.Requirements
	fields    []fieldTest
	terms     []fieldTest // all terms of the field selector; fields omits those that set Name and Namespace
	openPaths []OpenPath
	where     *where.Expression
	image     *imageTest

	order, countBy, sums, columns []key

	compiler *Compiler
	// run evaluates the where expression on the request's type, and tracks the request's cost.
	run *where.Run
	// unreserved is the memory of the where expression that Reserve has not yet reserved.
	unreserved int64
	// awaitsSchema is set while a CRD's schema could still change what the query means.
	awaitsSchema bool
	// failures counts the objects on which the where expression has failed.
	failures fleet.Failures
}

// Parse reads an Input. Its errors are 400 Statuses.
func Parse(in Input) (*Query, error) {
	q := &Query{Selector: slices.Clip(in.Only), compiler: in.Compiler}
	q.Namespace, q.Cluster = in.Names.SplitAny(in.Namespace)
	if q.Cluster == fleet.AllClusters {
		return nil, apistatus.BadRequest("a namespace takes no @%s; %.300q by itself means that namespace in every cluster", fleet.AllClusters, q.Namespace)
	} else if q.Cluster != "" {
		q.Naming = object.InNamespace
	}
	name, nameCluster, err := q.splitName(in.Names, in.Name)
	if err != nil {
		return nil, err
	}
	if q.qualified = nameCluster != ""; nameCluster == fleet.AllClusters {
		q.AllCopies, nameCluster = true, ""
	}
	q.Name, q.Cluster = name, cmp.Or(q.Cluster, nameCluster)
	for _, segment := range []string{q.Namespace, q.Name} {
		if segment == "." || segment == ".." { // a member, or a proxy before it, would read another path
			return nil, apistatus.BadRequest("no object is called %q", segment)
		}
	}
	if in.FieldSelector != "" {
		err = q.parseFields(in)
	}
	if err == nil && in.LabelSelector != "" {
		err = q.parseLabels(in)
	}
	if err == nil && in.Where != "" {
		err = q.parseWhere(in)
	}
	if err == nil && in.Image != "" {
		q.image, err = newImageTest(in)
	}
	if err == nil && in.Search != (Search{}) {
		err = q.parseKeys(in)
	}
	if err != nil {
		return nil, err
	}
	q.clusters = q.Selector
	if in.Definite {
		q.clusters = q.Selector.Definite()
	}
	q.clusters = append(slices.Clip(q.clusters), in.Within...)
	if in.Names.Plain {
		q.Naming = in.Naming
	} else if q.Naming == object.Qualified && q.Name != "" && !q.qualified {
		q.Naming = object.Bare
	}
	return q, nil
}

// splitName removes the cluster, which may be fleet.AllClusters, from an object's own name. Under NAMESPACE@CLUSTER the name is literal, and one that no
// object can have is refused, because a 404 would suggest that the object is absent.
func (q *Query) splitName(names object.Names, name string) (bare, cluster string, _ error) {
	bare, cluster = names.Split(name)
	if short, all := names.CutAll(name); all {
		bare, cluster = short, fleet.AllClusters
	}
	switch {
	case q.Naming != object.InNamespace:
		return bare, cluster, nil
	case cluster == "" || names.MayHoldSeparator():
		return name, "", nil
	case cluster == fleet.AllClusters:
		return "", "", apistatus.BadRequest("%.300q means every cluster, but the namespace names one; leave @%s off the namespace", name, q.Cluster)
	}
	return "", "", cmp.Or(q.limitTo(cluster), apistatus.BadRequest(
		"in a namespace that ends in @%s every name is the cluster's own, and %.300q cannot be one; leave @%[1]s off it", q.Cluster, name))
}

func (q *Query) limitTo(cluster string) error {
	if cluster != "" && q.Cluster != "" && q.Cluster != cluster {
		return apistatus.BadRequest("the request names two clusters, %.100q and %.100q; send one request for each", q.Cluster, cluster)
	}
	q.Cluster = cmp.Or(q.Cluster, cluster)
	return nil
}

// SelectsClusters reports whether the query can leave a cluster out.
func (q *Query) SelectsClusters() bool {
	return q.Cluster != "" || len(q.clusters) > 0
}

// ReadsClusterLabels reports whether relabelling a cluster can change what the query holds.
func (q *Query) ReadsClusterLabels() bool {
	return q.clusters.ReadsLabels() || q.dependsOnClusterLabels()
}

// dependsOnClusterLabels reports whether a selected cluster's labels have a part in its objects' verdicts, order or cells.
func (q *Query) dependsOnClusterLabels() bool {
	return q.where != nil && q.where.ReadsCluster || slices.ContainsFunc(q.order, key.isClusterLabel) || slices.ContainsFunc(q.columns, key.isClusterLabel)
}

// Moves reports whether a change of a cluster's labels may have changed what the query holds.
func (q *Query) Moves(cluster string, before, after labels.Set) bool {
	was, is := q.MatchesCluster(cluster, before), q.MatchesCluster(cluster, after)
	return was != is || is && q.dependsOnClusterLabels()
}

// MatchesCluster reports whether a cluster is in the query.
func (q *Query) MatchesCluster(name string, set labels.Set) bool {
	return (q.Cluster == "" || q.Cluster == name) && q.clusters.Matches(clusterselector.Cluster{Name: name, Labels: set})
}

// SelectsLabels reports whether the query tests objects' own labels.
func (q *Query) SelectsLabels() bool { return len(q.labels) > 0 }

// MatchesLabels reports whether an object's own labels are in the query.
func (q *Query) MatchesLabels(set object.Labels) bool { return matchAll(q.labels, set) }

// SelectsContent reports whether MatchesContent can be false.
func (q *Query) SelectsContent() bool { return len(q.fields) > 0 || q.where != nil || q.image != nil }

// HasExpression reports whether the query has a where expression.
func (q *Query) HasExpression() bool { return q.where != nil }

// ReadsTime reports whether an object can come to match, or cease to, without a change.
func (q *Query) ReadsTime() bool { return q.where != nil && q.where.ReadsTime }

// RequiredField returns a field that must equal value in every match, if there is one, for a lookup in an index.
func (q *Query) RequiredField() (name string, field Field, value string, ok bool) {
	for _, test := range q.fields {
		if !test.negated && test.kinds == "" && !test.quantity {
			return test.name, test.Field, test.value, true
		}
	}
	return "", Field{}, "", false
}

// ExcludedAmount returns a field that the field selector compares with "!=" as a quantity, or "".
func (q *Query) ExcludedAmount() string {
	for _, test := range q.fields {
		if test.negated && test.quantity {
			return test.name
		}
	}
	return ""
}

// MemberLabelSelector returns the label selector without the fleet's names.
func (q *Query) MemberLabelSelector() string { return labels.NewSelector().Add(q.labels...).String() }

// MemberFieldSelector returns the field selector for one of the query's clusters, without the fleet's names.
func (q *Query) MemberFieldSelector(cluster string) string {
	var terms []fields.Selector
	for _, test := range q.terms {
		if !test.negated {
			terms = append(terms, fields.OneTermEqualSelector(test.name, test.value))
		} else if test.cluster == "" || test.cluster == cluster {
			terms = append(terms, fields.OneTermNotEqualSelector(test.name, test.value))
		}
	}
	return fields.AndSelectors(terms...).String()
}

// Check applies the limits to selectors that another handler reads, and leaves their syntax to it.
func (l Limits) Check(labelSelector, fieldSelector string) error {
	if err := cmp.Or(l.checkSize("label selector", labelSelector), l.checkSize("field selector", fieldSelector)); err != nil {
		return err
	}
	labelTerms, _ := labels.ParseToRequirements(labelSelector)
	var fieldTerms fields.Requirements
	if selector, err := fields.ParseSelector(fieldSelector); err == nil {
		fieldTerms = selector.Requirements()
	}
	return cmp.Or(l.checkTerms("label selector", len(labelTerms)), l.checkTerms("field selector", len(fieldTerms)))
}

func (l Limits) checkSize(what, text string) error {
	if len(text) > l.Bytes {
		return apistatus.BadRequest("the %s has %d bytes, and the limit is %d (--max-selector-bytes); shorten it", what, len(text), l.Bytes)
	}
	return nil
}

func (l Limits) checkTerms(what string, terms int) error {
	if terms > l.Terms {
		return apistatus.BadRequest("the %s has %d terms, and the limit is %d (--max-selector-terms); split the request", what, terms, l.Terms)
	}
	return nil
}
