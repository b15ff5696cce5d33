package credential

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/apistatus"
)

// Admit returns a Status unless a caller's credential counts now. It notes the use.
func (s *Store) Admit(c *Caller) error {
	now := time.Now()
	if err := s.check(c, now); err != nil {
		return err
	}
	s.noteUse(c, now)
	return nil
}

func (s *Store) check(c *Caller, now time.Time) error {
	s.mu.RLock()
	r := s.revocations.of(c.Credential.ID, c.Name, c.Issued)
	s.mu.RUnlock()
	switch end := s.end(&c.Credential, c.Expires); {
	case r != nil:
		return apierrors.NewUnauthorized(describe(r))
	case !end.IsZero() && !now.Before(end) && !end.Equal(c.Expires):
		return apierrors.NewUnauthorized("your certificate is from an authority that the gateway has replaced; ask an administrator for a new kubeconfig")
	case !end.IsZero() && !now.Before(end):
		return apierrors.NewUnauthorized(fmt.Sprintf("your credential expired at %s; get a new one", end.UTC().Format(time.RFC3339)))
	case s.opts.Isolated():
		return apistatus.Retry("this replica of the gateway has lost its etcd, and may have missed a revocation or a guard; try again, or use another replica")
	}
	return nil
}

// end returns the earlier of an expiry and the end of a credential's authority. Either may be zero.
func (s *Store) end(c *fleet.Credential, expires time.Time) time.Time {
	if c.Authority != "" {
		if end := s.opts.AuthorityEnd(c.Authority); !end.IsZero() && end.Before(expires) {
			return end
		}
	}
	return expires
}

// describe leaves out who revoked a credential and why, since a thief may be the one who reads it.
func describe(r *fleet.Revocation) string {
	at := r.At.UTC().Format(time.RFC3339)
	switch {
	case !r.Reinstated.IsZero():
		return fmt.Sprintf("the credentials that %.200q had were revoked at %s; get a new one", r.User, at)
	case r.ID == "":
		return fmt.Sprintf("the user %.200q was revoked at %s; ask an administrator of the gateway", r.User, at)
	}
	return fmt.Sprintf("your credential %s was revoked at %s; ask an administrator of the gateway", r.ID, at)
}

// streams are the open requests that have no end of their own.
type streams struct {
	mu   sync.Mutex // guards open
	open map[*context.CancelCauseFunc]*Caller
}

// WhileAdmitted returns a context that also ends when a caller's credential no longer counts. Call release once the request is over.
func (s *Store) WhileAdmitted(ctx context.Context, c *Caller) (_ context.Context, release func()) {
	// With a deadline, handlers would take the end for a member's timeout.
	ctx, cancel := context.WithCancelCause(ctx)
	s.streams.mu.Lock()
	defer s.streams.mu.Unlock()
	if s.streams.open == nil {
		s.streams.open = map[*context.CancelCauseFunc]*Caller{}
	}
	s.streams.open[&cancel] = c
	return ctx, func() {
		cancel(nil)
		s.streams.mu.Lock()
		defer s.streams.mu.Unlock()
		delete(s.streams.open, &cancel)
	}
}

// endStreams ends the streams whose credentials no longer count. The others are in use.
func (s *Store) endStreams() {
	s.streams.mu.Lock()
	open := maps.Clone(s.streams.open)
	s.streams.mu.Unlock()
	for cancel, c := range open {
		if c.Withdrawn != nil && c.Withdrawn() {
			(*cancel)(apierrors.NewUnauthorized("your token, or its issuer, was taken out of the gateway's configuration"))
		} else if err := s.Admit(c); err != nil {
			(*cancel)(err)
		}
	}
}
