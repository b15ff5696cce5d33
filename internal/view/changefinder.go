package view

import (
	"context"
	"iter"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/history"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/object"
)

// An ObjectID is one object, in its cluster's own names. One of the gateway's Clusters is in the cluster of its name.
type ObjectID struct {
	Resource                 schema.GroupResource
	Cluster, Namespace, Name string
}

// FindOptions configure FindChanges.
type FindOptions struct {
	// Through is the latest time that will be asked about.
	Through time.Time
	// ByName asks the member whether the caller may get each object. Otherwise all members are asked once for each type
	// whether the caller may list it in Namespace, which is cheaper for many objects.
	ByName    bool
	Namespace string
	// MayReadClusters is that of a ChangeQuery.
	MayReadClusters func(context.Context) error
}

// A ChangeFinder reads the last changes of single objects, by the rules of Changes. It belongs to one goroutine.
type ChangeFinder struct {
	history  *history.Finder
	options  FindOptions
	clusters Clusters
	// types has the recorded versions of each, the latest first.
	types  map[schema.GroupResource][]*history.Type
	judged map[ObjectID]judgement
}

type judgement struct {
	read *read
	err  error
}

// FindChanges returns a ChangeFinder. All its questions about the caller's rights share one first wait.
func (v *View) FindChanges(ctx context.Context, caller user.Info, scope Scope, o FindOptions) (*ChangeFinder, error) {
	store, err := v.recorded()
	if err != nil {
		return nil, err
	}
	f := &ChangeFinder{options: o, types: map[schema.GroupResource][]*history.Type{}, judged: map[ObjectID]judgement{}}
	if f.history, err = store.Finder(ctx, o.Through); err != nil {
		return nil, err
	}
	for _, t := range slices.Backward(f.history.Types()) {
		f.types[t.GVR.GroupResource()] = append(f.types[t.GVR.GroupResource()], t)
	}
	f.clusters = v.Clusters(ctx, caller, scope)
	return f, nil
}

// Since returns where the history begins.
func (f *ChangeFinder) Since() time.Time { return f.history.Since }

// Records reports whether a type has a history. The other methods need one that has.
func (f *ChangeFinder) Records(resource schema.GroupResource) bool { return len(f.types[resource]) > 0 }

// Backward yields an object's changes after one time and up to another, the newest first, without those to nothing but
// its status. An error is the last thing yielded. It is a 403 if the caller may not see the object's past.
func (f *ChangeFinder) Backward(ctx context.Context, id ObjectID, after, until time.Time) iter.Seq2[history.Change, error] {
	return func(yield func(history.Change, error) bool) {
		s, err := f.streamOf(ctx, id)
		if err != nil {
			yield(history.Change{}, err)
		}
		for i := 0; err == nil && s.Cluster != nil && i < len(f.types[id.Resource]); i++ {
			s.Type = f.types[id.Resource][i]
			for change, err := range f.history.Backward(ctx, s, id.Namespace, id.Name, after, until) {
				if until = change.Time.Add(-1); !yield(change, err) || err != nil {
					return
				}
			}
		}
	}
}

// Gap says when changes to an object may be missing between a time and Through, or else returns "".
func (f *ChangeFinder) Gap(ctx context.Context, id ObjectID, since time.Time) (string, error) {
	s, err := f.streamOf(ctx, id)
	if err != nil {
		return "", err
	}
	found, err := f.history.Interruptions(ctx, s, since, f.options.Through)
	if len(found) == 0 {
		return "", err
	}
	return describeInterruptions(found, f.options.Through), nil
}

// streamOf returns the latest stream of an object that the caller may see. It has no Cluster if that was never recorded.
func (f *ChangeFinder) streamOf(ctx context.Context, id ObjectID) (history.Stream, error) {
	s, m := history.Stream{Type: f.types[id.Resource][0]}, f.clusters.all.Get(id.Cluster)
	rd, err := f.judge(ctx, id, s.Type)
	switch {
	case err != nil:
		return s, err
	case m == nil || rd.judged != nil && rd.judged.Get(m.Name) != m || !rd.clusters.selects(m.Cluster):
		return s, apistatus.BadRequest("%s", noSuchCluster(id.Cluster))
	case isClusters(s.Type):
		s.Cluster = f.history.Cluster(member.Identity{})
		return s, nil
	}
	if gap, refuses := rd.refusesNow(m); refuses {
		return s, apistatus.Unavailable("%s", gap.Cause())
	} else if !rd.mayShowPast(m, id.Namespace) {
		return s, rd.errNotShown(id)
	}
	s.Cluster = f.history.Cluster(m.Link.Identity())
	return s, nil
}

// errNotShown tells a cluster that has refused the caller from one that has not said.
func (rd *read) errNotShown(id ObjectID) error {
	for _, u := range rd.permissions.Unknown() {
		if u.Cluster.Name == id.Cluster {
			return apistatus.Unavailable("cluster %s has not said what you may see", id.Cluster)
		}
	}
	return apistatus.Errorf(403, "Forbidden", "you may not %s %s in cluster %s", rd.verb, id.Resource, id.Cluster)
}

// judge asks about the caller's rights once for all objects that share the answer.
func (f *ChangeFinder) judge(ctx context.Context, id ObjectID, t *history.Type) (*read, error) {
	if !f.options.ByName {
		if id = (ObjectID{Resource: id.Resource}); t.Namespaced {
			id.Namespace = f.options.Namespace
		}
	}
	j, known := f.judged[id]
	if !known {
		c := &f.clusters
		r := &Request{
			Scope: Scope{Naming: object.Unchanged, At: f.options.Through}, view: c.view, caller: c.caller, clusters: *c,
			asked: Query{Resource: t.GVR, Cluster: id.Cluster, Namespace: id.Namespace, Name: id.Name},
		}
		j.read, j.err = (&Changes{query: ChangeQuery{MayReadClusters: f.options.MayReadClusters}}).authorize(ctx, r, t)
		f.judged[id] = j
	}
	return j.read, j.err
}
