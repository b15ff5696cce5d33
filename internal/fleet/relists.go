package fleet

import (
	"crypto/sha256"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
)

// A selector that no cluster or object fits is refused as a mistake. But an informer that is refused
// keeps its objects, so one whose last cluster has gone must still get its empty list. It is known
// by the version or token that it carries, or else by having just been told to list again.

const (
	maxRelists = 10000
	// relistWait is well above the longest pause of an informer between two attempts.
	relistWait = 5 * time.Minute
)

type relistKey [sha256.Size]byte

// relists counts, for each user and request, the lists that a 410 has asked for.
type relists struct {
	mu  sync.Mutex // makes a read and a write of due one step
	due *utilcache.LRUExpireCache
}

func newRelists() *relists { return &relists{due: utilcache.NewLRUExpireCache(maxRelists)} }

func (r *relists) add(key relistKey, delta int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	known, _ := r.due.Get(key)
	if count, _ := known.(int); count+delta > 0 {
		r.due.Add(key, count+delta, relistWait)
	} else {
		r.due.Remove(key)
	}
}

func (c *call) relistKey() relistKey {
	return sha256.Sum256([]byte(c.caller.GetName() + "\x00" + c.listKey()))
}

// mayBeRefused reports whether the request has a part that is judged by what the fleet holds.
func (c *call) mayBeRefused() bool {
	return c.query.SelectsClusters() || c.query.UnknownExcluded != "" || len(c.query.OpenPaths()) > 0
}

// resumes reports whether the request carries on a list or a watch.
func (c *call) resumes() bool {
	if verb := c.route.Info.Verb; verb != "list" && verb != "watch" || !c.mayBeRefused() {
		return false
	}
	if version := c.params.Get("resourceVersion"); version != "" && version != "0" || c.params.Get("continue") != "" {
		return true
	}
	_, due := c.relists.due.Get(c.relistKey())
	return due && !c.actsOnWhatItReads()
}

// listPosition is parsePosition for a request that gets all objects. A view without clusters is
// empty at any version, so a client that comes from another run need not ask again without one.
func (c *call) listPosition(version string) (position, error) {
	from, err := c.parsePosition(version)
	if apierrors.IsResourceExpired(err) && c.resuming && c.roster.Synced && len(c.members()) == 0 {
		return position{}, nil
	}
	return from, err
}

// noteListed records that a client which resumes has got its objects.
func (c *call) noteListed() {
	if c.resuming && c.params.Get("continue") == "" {
		c.relists.add(c.relistKey(), -1)
	}
}

// noteExpiry passes the end of a list or a watch on, and expects another list if that is a 410.
func (c *call) noteExpiry(err error) error {
	if (apierrors.IsResourceExpired(err) || apierrors.IsGone(err)) && c.mayBeRefused() {
		c.relists.add(c.relistKey(), 1)
	}
	return err
}
