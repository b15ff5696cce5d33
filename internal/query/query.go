// Package query turns a request's selectors and expression into tests on clusters and on stored
// objects, and sorts and counts what passes them.
package query

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/fleetgate/fleetgate/internal/object"
)

// Limits bound a selector or an expression.
type Limits struct {
	Bytes, Terms int
	// Cost bounds an expression on one object, in the units of CEL.
	Cost uint64
}

// Input is what a request asks for, as the client wrote it.
type Input struct {
	// Namespace and Name come from the path, and may be empty.
	Namespace, Name string
	LabelSelector   string
	FieldSelector   string
	// Where, OrderBy and CountBy are the parameters of a search.
	Where, OrderBy, CountBy string
	// Only selects clusters by their labels. Nil means all.
	Only labels.Selector

	Names      object.Names
	Namespaced bool
	// Naming is how objects are shown if Names are plain.
	Naming object.Naming
	// GoType is the struct of a built-in type, which tells the paths that exist. Nil allows any.
	GoType reflect.Type
	// HasClusterLabel reports whether any cluster has a label, given its key as a selector writes it.
	HasClusterLabel func(key string) bool
	Limits          Limits
	Compiler        *Compiler
}

// Query is a parsed Input. It is immutable.
type Query struct {
	// Namespace and Name, where set, are those of every match, as its member knows them.
	Namespace, Name string
	// Cluster, where set, is the one cluster that the request names.
	Cluster string
	// Naming shows objects under the names that the request used.
	Naming object.Naming

	labels        labels.Requirements
	clusterLabels labels.Requirements
	clusterNames  labels.Requirements
	fields        []fieldTest
	memberFields  []string
	where         *expression
	order         []key
	countBy       *key
}

// Parse reads an Input. Its errors are 400 Statuses.
func Parse(in Input) (*Query, error) {
	q := &Query{}
	if in.Only != nil {
		q.clusterLabels, _ = in.Only.Requirements()
	}
	var namespaceCluster, nameCluster string
	q.Namespace, namespaceCluster = in.Names.SplitPlace(in.Namespace)
	q.Name, nameCluster = in.Names.Split(in.Name)
	q.Cluster = namespaceCluster
	if err := q.limitTo(nameCluster); err != nil {
		return nil, err
	}
	qualified := nameCluster != ""
	if in.FieldSelector != "" {
		qualifiedInSelector, err := q.parseFields(in)
		if err != nil {
			return nil, err
		}
		qualified = qualified || qualifiedInSelector
	}
	if in.LabelSelector != "" {
		if err := q.parseLabels(in); err != nil {
			return nil, err
		}
	}
	if in.Where != "" {
		var err error
		if q.where, err = in.Compiler.compile(in.Where, in.Limits); err != nil {
			return nil, err
		}
	}
	if in.OrderBy != "" || in.CountBy != "" {
		if err := q.parseKeys(in); err != nil {
			return nil, err
		}
	}
	switch {
	case in.Names.Plain:
		q.Naming = in.Naming
	case namespaceCluster != "" && qualified:
		q.Naming = object.InNamespaceQualified
	case namespaceCluster != "":
		q.Naming = object.InNamespace
	case q.Name != "" && !qualified:
		q.Naming = object.Bare
	}
	return q, nil
}

func (q *Query) limitTo(cluster string) error {
	if cluster == "" {
		return nil
	}
	if q.Cluster != "" && q.Cluster != cluster {
		return badRequest("the request names two clusters, %.100q and %.100q; send one request for each", q.Cluster, cluster)
	}
	q.Cluster = cluster
	return nil
}

// SelectsClusters reports whether the query can leave a cluster out.
func (q *Query) SelectsClusters() bool {
	return q.Cluster != "" || len(q.clusterLabels)+len(q.clusterNames) > 0
}

// ReadsClusterLabels reports whether relabelling a cluster can change what the query holds.
func (q *Query) ReadsClusterLabels() bool {
	return len(q.clusterLabels) > 0 || q.where != nil && q.where.readsCluster
}

// Moves reports whether a change of a cluster's labels may have changed what the query holds.
func (q *Query) Moves(cluster string, before, after labels.Set) bool {
	was, is := q.MatchesCluster(cluster, before), q.MatchesCluster(cluster, after)
	return was != is || is && q.where != nil && q.where.readsCluster
}

// MatchesCluster reports whether a cluster is in the query.
func (q *Query) MatchesCluster(name string, set labels.Set) bool {
	return (q.Cluster == "" || q.Cluster == name) &&
		(len(q.clusterNames) == 0 || matchAll(q.clusterNames, nameLabel(name))) &&
		(len(q.clusterLabels) == 0 || matchAll(q.clusterLabels, ClusterLabels(set)))
}

// SelectsLabels reports whether the query tests objects' own labels.
func (q *Query) SelectsLabels() bool { return len(q.labels) > 0 }

// MatchesLabels reports whether an object's own labels are in the query.
func (q *Query) MatchesLabels(set object.Labels) bool { return matchAll(q.labels, set) }

// SelectsContent reports whether MatchesContent can be false.
func (q *Query) SelectsContent() bool { return len(q.fields) > 0 || q.where != nil }

// HasExpression reports whether the query has a where.
func (q *Query) HasExpression() bool { return q.where != nil }

// MatchesContent applies the tests that go beyond namespace, name and labels. It unpacks the
// object into u if it has to. The error is a 400 for an expression that costs too much.
func (q *Query) MatchesContent(row Row, u *object.Unpacked) (bool, error) {
	if matches := q.matchesFields(row.Object, u); !matches || q.where == nil {
		return matches, nil
	}
	matches, err := q.where.matches(row, u)
	if _, failed := errors.AsType[failedError](err); failed {
		return false, nil
	}
	return matches, err
}

func (q *Query) matchesFields(o *object.Object, u *object.Unpacked) bool {
	for i := range q.fields {
		if !q.fields[i].matches(o, u) {
			return false
		}
	}
	return true
}

// RequiredField returns a field, by name, in which every match has a certain value, if there is one.
func (q *Query) RequiredField() (name string, field Field, value string, ok bool) {
	for _, test := range q.fields {
		if !test.negated {
			return test.name, test.Field, test.value, true
		}
	}
	return "", Field{}, "", false
}

// MemberLabelSelector returns the label selector without the fleet's names.
func (q *Query) MemberLabelSelector() string { return labels.NewSelector().Add(q.labels...).String() }

// MemberFieldSelector returns the field selector without the fleet's names.
func (q *Query) MemberFieldSelector() string { return strings.Join(q.memberFields, ",") }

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
		return badRequest("the %s has %d bytes, and the limit is %d (--max-selector-bytes); shorten it", what, len(text), l.Bytes)
	}
	return nil
}

func (l Limits) checkTerms(what string, terms int) error {
	if terms > l.Terms {
		return badRequest("the %s has %d terms, and the limit is %d (--max-selector-terms); split the request", what, terms, l.Terms)
	}
	return nil
}

func badRequest(format string, args ...any) error {
	return apierrors.NewBadRequest(fmt.Sprintf(format, args...))
}
