package cache

import (
	"context"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/fleetgate/fleetgate/internal/object"
)

// maxFetches bounds the objects that one reflector fetches at once.
const maxFetches = 8

// atLeast reports whether a member's version is known to be no older than another.
func atLeast(version, other string) bool {
	order, err := resourceversion.CompareResourceVersion(version, other)
	return err == nil && order >= 0 || version == other
}

// older reports whether a member's version is known to be older than another.
func older(version, other string) bool { return version != other && atLeast(other, version) }

// orderable reports whether a version can be compared with others. Those of an aggregated API need not be numbers.
func orderable(version string) bool {
	_, err := resourceversion.CompareResourceVersion(version, version)
	return err == nil
}

// apply stores an event, unless the store has a later state of its object.
func (r *reflector) apply(event object.Event, decoder *object.Decoder) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if event.Type != watch.Bookmark {
		r.applyChangeLocked(event, decoder)
	}
	if event.Version != "" {
		r.position.advance(event.Version)
	}
}

func (r *reflector) applyChangeLocked(event object.Event, decoder *object.Decoder) {
	key := event.Object.Key()
	if _, ok := r.fetching[key]; ok {
		r.fetching[key] = true
	}
	switch {
	case r.position.isAhead(key, event.Version), r.listedLaterLocked(event):
	case event.Type == watch.Deleted:
		if r.overflow.any() && r.typ.entry(r.member, event.Object.Namespace(), event.Object.Name()) == nil {
			r.overflow.shrunk.Store(true)
		}
		r.typ.Store.DeleteAs(decoder.Pack())
	default:
		if origin := event.Object.Origin(); origin.Tabular() {
			r.owner.columns.Store(origin.Columns) // a reflector that has resumed may not have listed
		}
		r.putLocked(decoder.Pack())
	}
}

// listedLaterLocked reports whether a page from after the position has shown a later state of an event's object.
func (r *reflector) listedLaterLocked(event object.Event) bool {
	if r.position.ListedThrough == "" || !atLeast(r.position.ListedThrough, event.Version) {
		return false
	}
	if held := r.typ.entry(r.member, event.Object.Namespace(), event.Object.Name()); held != nil {
		return atLeast(held.MemberVersion(), event.Version)
	}
	// The object existed before this event, so only a page from after its deletion can have left it out.
	return event.Type == watch.Modified
}

// skip counts an object that cannot be stored.
func (r *reflector) skip(why error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.skipped.add(why)
	if r.skipped.count == 1 || r.skipped.count%pageSize == 0 {
		r.owner.update(r.describeLocked)
	}
}

// putLocked stores one object, or makes the cluster a gap if it does not fit.
func (r *reflector) putLocked(o object.Object) {
	stored := r.typ.Store.Put(r.member.Cluster, o)
	if stored {
		return
	}
	first := r.overflow.add(r.member.Cluster)
	if first {
		r.owner.update(r.publishLocked)
	}
}

// storeAhead stores the result of fetch, unless the watch has reached that version. It returns
// errBehind if the reflector does not follow changes, or cannot order the member's versions.
func (r *reflector) storeAhead(n objectName, current *object.Object, version string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.current {
		return errBehind
	}
	return r.storeFetchedLocked(n, current, version, true)
}

// storeFetchedLocked is storeAhead. watched says that the store is right about the object as of the position.
func (r *reflector) storeFetchedLocked(n objectName, current *object.Object, version string, watched bool) error {
	if !orderable(version) || !orderable(r.position.Version) {
		return errBehind
	}
	key, reached := n.key(r.member), atLeast(r.position.Version, version)
	if watched && reached || r.position.isAhead(key, version) {
		return nil
	}
	if !reached {
		r.position.setAhead(key, version)
	}
	if current == nil {
		r.typ.Store.Delete(key)
	} else {
		r.putLocked(*current)
	}
	return nil
}

// refresh fetches objects while the watch runs, and stores them. It is also right for one whose change the watch
// will never bring. It returns at the first error, and the names that it is done with.
func (r *reflector) refresh(ctx context.Context, names []objectName) (done []objectName, _ error) {
	var (
		fetches errgroup.Group
		failed  atomic.Bool
	)
	fetches.SetLimit(maxFetches)
	succeeded := make([]bool, len(names))
	for i, n := range names {
		if failed.Load() {
			break
		}
		fetches.Go(func() error {
			err := r.refreshOne(ctx, n)
			succeeded[i] = err == nil
			failed.CompareAndSwap(false, err != nil)
			return err
		})
	}
	err := fetches.Wait()
	for i, n := range names {
		if succeeded[i] {
			done = append(done, n)
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.fetching = nil
	return done, err
}

func (r *reflector) refreshOne(ctx context.Context, n objectName) error {
	key := n.key(r.member)
	r.mu.Lock()
	if r.fetching == nil {
		r.fetching = map[object.Key]bool{}
	}
	r.fetching[key] = false
	r.mu.Unlock()
	current, version, err := r.fetch(ctx, n)
	if object.Skipped(err) {
		r.skip(err)
		return nil
	}
	if err != nil {
		return err
	}
	// Without an event during the fetch, the object is still as it was fetched, even if the watch has passed that version.
	r.mu.Lock()
	defer r.mu.Unlock()
	defer delete(r.fetching, key)
	return r.storeFetchedLocked(n, current, version, r.fetching[key])
}
