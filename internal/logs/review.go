package logs

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/apistatus"
)

// review keeps a mistyped name from passing for an empty log. It refuses a request whose first listing has nothing that
// it names, and returns notes on the containers that have no log.
func (s *session) review(ctx context.Context, l *listing) (notes []fleet.LogEvent, _ error) {
	note := func(format string, args ...any) {
		notes = append(notes, fleet.LogEvent{Type: fleet.LogNote, Message: fmt.Sprintf(format, args...)})
	}
	names, readable, waiting := sets.New[string](), 0, map[string][]string{}
	var unrestarted []string
	for key, p := range l.pods {
		for _, c := range p.containers {
			if names.Insert(c.name); s.reads(c) {
				readable++
			} else if name := key.name + fleet.Separator + key.cluster + "/" + c.name; s.Container != "" && s.Container != c.name {
				continue
			} else if c.waiting != "" {
				waiting[c.waiting] = append(waiting[c.waiting], name)
			} else {
				unrestarted = append(unrestarted, name)
			}
		}
	}
	where := "in any namespace"
	if s.Namespace != "" {
		where = fmt.Sprintf("in the namespace %q", s.Namespace)
	}
	switch limit := s.streams.quota.RequestStreams; {
	case readable > limit:
		return nil, apistatus.BadRequest("%d containers match, and one request may read %d (--max-request-log-streams); %s", readable, limit, askForLess)
	case len(l.gaps) > 0 && readable == 0:
	case s.target.cluster != "" && len(l.copies) == 0 && len(l.pods) == 0 && !s.hasClusters(ctx):
		return nil, apistatus.NotFound("the cluster %.100q is not among those in view; choose other clusters, or another context", s.target.cluster)
	case s.target.name != "" && len(l.copies) == 0 && len(l.pods) == 0 && (s.target.selects() || s.LabelSelector == ""):
		return nil, apistatus.NotFound(`none of these clusters has %s %s, as far as you may see; "fleetgate search %s -A" lists what there is`, s.target, where, s.target.resource.Resource)
	case s.target.selects() && l.selecting == 0 && !s.target.isCronJob():
		return nil, apistatus.BadRequest("%s has no selector, and so no pods; name a workload, or give a label selector", s.target)
	case len(l.pods) == 0 && s.Follow:
		note("no pod matches yet %s", where)
	case len(l.pods) == 0 && s.LabelSelector != "" && s.target.name != "":
		return nil, apistatus.NotFound("no pod that you may see %s matches both %s and %.300s; give only one of them", where, s.target, s.LabelSelector)
	case len(l.pods) == 0 && s.LabelSelector != "":
		return nil, apistatus.NotFound(`no pod that you may see %s matches %.300s; "kubectl get pods -A --show-labels" lists their labels`, where, s.LabelSelector)
	case len(l.pods) == 0:
		note("%s has no pods", s.target)
	case s.Container != "" && !names.Has(s.Container):
		return nil, apistatus.BadRequest("none of these pods has a container %q; they have %s", s.Container, fleet.NameSome(sets.List(names)))
	case s.Previous && readable == 0:
		note("none of these containers has restarted, so none has a previous log")
	case len(unrestarted) > 0:
		note("no previous log, since they have not restarted: %s", fleet.NameFirst(slices.Sorted(slices.Values(unrestarted)), 5))
	}
	for _, reason := range slices.Sorted(maps.Keys(waiting)) {
		note("no log yet (%.100s): %s", reason, fleet.NameFirst(slices.Sorted(slices.Values(waiting[reason])), 5))
	}
	return notes, nil
}

func (s *session) hasClusters(ctx context.Context) bool {
	clusters := s.finder.view.Clusters(ctx, s.Caller, s.scope)
	members, _, _ := clusters.Usable(ctx) // the lists have just asked the same
	return len(members) > 0
}

// reads reports whether a container has a log that the request asks for.
func (o *options) reads(c container) bool {
	return (o.Container == "" || o.Container == c.name) && c.waiting == "" && (!o.Previous || c.restarted)
}
