package view

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/budget"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
	"github.com/fleetgate/fleetgate/internal/query"
)

// IsMetrics reports whether a group is that of custom or external metrics. Their lists hold values, and no objects.
func IsMetrics(group string) bool {
	return group == "custom.metrics.k8s.io" || group == "external.metrics.k8s.io"
}

// metricsReply is one member's list of values, or its word that it has no such metric.
type metricsReply struct {
	cluster  string
	list     []byte
	notFound error
}

// Metrics asks the members for a custom or external metric, as the caller, and returns their values as one list in
// JSON. A value names its object as NAME@CLUSTER, or else has the cluster among its labels.
func (r *Request) Metrics(ctx context.Context, opts MemberOptions) ([]byte, error) {
	if err := r.clusters.Check(ctx); err != nil {
		return nil, err
	}
	if q := r.asked; q.FieldSelector != "" || q.Search != (query.Search{}) {
		return nil, apistatus.BadRequest("metrics are no objects, and cannot be searched; select them with labelSelector or metricLabelSelector")
	}
	members, err := r.clusters.usable(ctx, "get", r.clusters.selected())
	if err != nil {
		return nil, err
	}
	answers, missing, err := gather(ctx, r, members, r.Scope.needsWhole(), func(ctx context.Context, m *memberReader) (metricsReply, error) {
		list, err := m.readMetrics(ctx, opts)
		if apierrors.IsNotFound(err) {
			return metricsReply{cluster: m.member.Name, notFound: err}, nil
		}
		// An adapter's failure leaves its cluster healthy, so the gateway's status would not explain the gap.
		if _, told := errors.AsType[*apierrors.StatusError](err); told && len(members) > 1 && ctx.Err() == nil && !apierrors.IsForbidden(err) {
			m.warnings = append(m.warnings, fmt.Sprintf("cluster %q: %.300v", m.member.Name, err))
		}
		return metricsReply{cluster: m.member.Name, list: list}, err
	})
	if err != nil {
		return nil, err
	}
	slices.SortFunc(answers, func(a, b metricsReply) int { return strings.Compare(a.cluster, b.cluster) })
	lists := slices.DeleteFunc(slices.Clone(answers), func(a metricsReply) bool { return a.list == nil })
	gaps := r.clusters.gaps(onePerCluster(missing))
	switch {
	case !gaps.Empty() && (len(lists) == 0 || r.Scope.needsWhole()):
		return nil, r.refuse("", gaps)
	case len(lists) == 0 && len(answers) > 0:
		return nil, answers[0].notFound
	case len(lists) == 0 && r.query.Cluster != "" && len(members) == 0:
		return nil, apistatus.NotFound("%s", noSuchCluster(r.query.Cluster))
	case len(lists) == 0:
		return nil, errNoSuchPath()
	}
	r.gaps = gaps
	return mergeMetrics(lists, r.query.Naming), nil
}

func (r *memberReader) readMetrics(ctx context.Context, opts MemberOptions) ([]byte, error) {
	q, verb := r.request.query, "get"
	if q.Name == "" {
		verb = "list"
	}
	params := url.Values{}
	maps.Copy(params, foreignParameters(opts.Parameters))
	if selector := q.MemberLabelSelector(); selector != "" {
		params.Set("labelSelector", selector)
	}
	resp, err := r.conn.Open(ctx, member.Request{
		Caller: r.request.caller, Verb: verb, Resource: r.request.resource.GVR, Namespace: q.Namespace, Name: q.Name,
		Subresource: opts.Subresource, Subpath: opts.Subpath, Query: params,
	})
	if err != nil {
		return nil, err
	}
	defer func() { _ = resp.Body.Close() }()
	r.warnings = member.AppendWarnings(r.warnings, resp.Header)
	// The merged list and the reply's buffer each hold it again.
	metered := budget.From(ctx).Meter(ctx, countedBody{resp.Body, r.bytes}, replyFactor+2)
	list, err := r.decoder.ReadReply(metered)
	if refusal := metered.Refusal(); refusal != nil {
		return nil, requestError{refusal}
	}
	if err == nil && !strings.HasSuffix(jsonscan.FindString(list, "kind"), "MetricValueList") {
		err = errors.New("it is no list of metrics")
	}
	if err != nil {
		return nil, errBadReply(r.member.Name, err)
	}
	return list, nil
}

func mergeMetrics(lists []metricsReply, naming object.Naming) []byte {
	first := lists[0].list
	if len(lists) == 1 && naming == object.InNamespace {
		return first
	}
	merged := jsonscan.AppendString([]byte(`{"kind":`), jsonscan.FindString(first, "kind"))
	merged = jsonscan.AppendString(append(merged, `,"apiVersion":`...), jsonscan.FindString(first, "apiVersion"))
	merged = append(merged, `,"metadata":{},"items":[`...)
	for _, reply := range lists {
		for value := range jsonscan.Elements(jsonscan.Find(reply.list, "items")) {
			start := len(merged)
			merged = append(merged, value...)
			if naming == object.Qualified || naming == object.Bare {
				merged = markMetric(merged, start, reply.cluster)
			}
			merged = append(merged, ',')
		}
	}
	return append(bytes.TrimSuffix(merged, []byte{','}), "]}"...)
}

// markMetric adds the cluster to the value that text has from start on.
func markMetric(text []byte, start int, cluster string) []byte {
	if c := (jsonscan.Cursor{Text: text, Pos: start}); c.Seek("describedObject", "name") && c.Peek() == '"' {
		c.Skip()
		return slices.Insert(text, c.Pos-1, []byte(fleet.Separator+cluster)...)
	}
	label := jsonscan.AppendString(append(jsonscan.AppendString(nil, fleet.ClusterLabel), ':'), cluster)
	return jsonscan.AddEntries(text, start, label, "metricLabels")
}
