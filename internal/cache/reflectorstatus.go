package cache

import (
	"cmp"
	"fmt"
	"maps"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/fleetgate/fleetgate/api/fleet"
)

// reflectorStatus is what a reflector tells readers. Type.mu guards it.
type reflectorStatus struct {
	status Status // zero until the reflector has an outcome
	// restored is when the objects were last known to be current, if they are from a checkpoint and nothing has happened since.
	restored time.Time
	// follower is not nil while the list is stored and changes are followed.
	follower follower

	// These qualify the status while there is a follower.
	leftOut    string // describes the skipped objects
	overdue    error  // why it is in doubt whether the member can still read the type
	unverified error  // why a comparison that has cause cannot be made
}

// follower is a stream, or a poller.
type follower interface {
	// wake has it resolve the pending writes. It never blocks.
	wake()
}

// markSynced records that the list is stored and that changes are followed.
func (r *reflector) markSynced(by follower) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.current = r.position.Version != ""
	s := r.owner
	s.update(func() {
		s.notFound, r.follower, r.restored, r.overdue = false, by, time.Time{}, nil
		maps.DeleteFunc(s.refusals, func(namespace string, _ bool) bool { return r.namespace == "" || namespace == r.namespace })
		s.pending.resolve(r.namespace, r.shownWrites)
		r.describeLocked()
	})
}

// describeLocked shows the warnings and the skipped objects. The caller holds both r.mu and typ.mu.
func (r *reflector) describeLocked() {
	r.typ.setWarningsLocked(r.owner, r.position.Warnings)
	r.leftOut = ""
	if r.skipped.count > 0 {
		r.leftOut = fmt.Sprintf("%d left out: %v", r.skipped.count, r.skipped.last)
	}
	r.publishLocked()
}

// markUnfollowed undoes markSynced, so that CatchUp stores nothing more. The status stays for markFailed or the owner to set.
func (r *reflector) markUnfollowed() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.current = false
	r.typ.mu.Lock()
	defer r.typ.mu.Unlock()
	r.follower, r.overdue, r.unverified = nil, nil, nil
}

// markInDoubt sets r.overdue or r.unverified. A cause makes the status Stale although the reflector goes on.
func (r *reflector) markInDoubt(doubt *error, cause error) {
	r.typ.mu.Lock()
	defer r.typ.mu.Unlock()
	if r.follower != nil && (cause != nil || *doubt != nil) {
		*doubt = cause
		r.publishLocked()
		r.typ.statusChangedLocked(r.owner)
	}
}

// markOverdueAfter makes the status Stale unless stop is called within listInterval.
func (r *reflector) markOverdueAfter(cause error) (stop func()) {
	marked := make(chan struct{})
	timer := time.AfterFunc(listInterval, func() {
		defer close(marked)
		r.markInDoubt(&r.overdue, cause)
	})
	return func() {
		if inTime := timer.Stop(); !inTime {
			<-marked
		}
	}
}

// markFailed records why nothing is followed.
func (r *reflector) markFailed(err error, refused bool) {
	s, stored := r.owner, r.version() != ""
	s.update(func() {
		status := Status{State: fleet.Unsynced, Message: err.Error()}
		switch {
		case refused:
			status.State = fleet.Refused
			s.refuseLocked(r.namespace)
		case !r.restored.IsZero():
			r.status = Status{State: fleet.Stale, Since: r.restored}
			fallthrough
		case stored || r.status.HasData():
			status.State = fleet.Stale
		}
		r.restored = time.Time{}
		r.setStatusLocked(status)
		s.pending.resolve(r.namespace, r.shownWrites)
		s.notFound = apierrors.IsNotFound(err)
		s.wakeLocked()
	})
}

// isSyncing reports whether readers still wait for the reflector's first outcome.
func (r *reflector) isSyncing() bool {
	r.typ.mu.Lock()
	defer r.typ.mu.Unlock()
	return r.status.State == ""
}

// publishLocked sets the status of a reflector that follows changes. The caller holds typ.mu.
func (r *reflector) publishLocked() {
	switch doubt := cmp.Or(r.overdue, r.unverified); {
	case r.follower == nil:
	case doubt != nil:
		r.setStatusLocked(Status{State: fleet.Stale, Message: doubt.Error()})
	case r.overflow.any():
		r.setStatusLocked(Status{State: fleet.Partial, OverLimit: true, Message: fmt.Sprintf(
			"some are left out: the cluster's objects of all types may take %d bytes (--max-cluster-bytes)", r.member.MaxBytes)})
	case r.leftOut != "":
		r.setStatusLocked(Status{State: fleet.Partial, Message: r.leftOut})
	default:
		r.setStatusLocked(Status{State: fleet.Synced})
	}
}

// setStatusLocked records a status, and fills in Since.
func (r *reflectorStatus) setStatusLocked(status Status) {
	status.Since = time.Now()
	if r.status.State == status.State {
		status.Since = r.status.Since
	}
	r.status = status
}
