// Package agent runs in a cluster that the gateway cannot dial. It keeps a tunnel to each of the
// gateway's replicas, and serves the cluster's API through them with a credential that stays here.
//
// Fill in Options and call Run. The agent trades its Token for an identity once, and keeps that in its Store.
package agent

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/fleetgate/fleetgate/internal/tunnel"
)

// Options configure an agent.
type Options struct {
	// Gateway is the URL to dial.
	Gateway *url.URL
	// Proxy chooses the proxy on the way to the gateway.
	Proxy func(*http.Request) (*url.URL, error)
	// Token is an invitation. It may be empty once the Store has an identity.
	Token string
	Store Store

	// Member reaches the cluster's API server.
	Member *rest.Config
	// ImpersonateAdministrators is for a credential that may itself only read. Otherwise the
	// gateway's administrators act as it.
	ImpersonateAdministrators bool
}

type agent struct {
	Options
	member   *api
	memberID string
	// state is what the Store holds, or something newer that it has failed to take.
	state    atomic.Pointer[State]
	renewing sync.Mutex // orders the renewals from several replicas
}

// permanentError marks a failure that no further try can fix.
type permanentError struct{ error }

// Run serves until ctx ends, or until the gateway refuses the agent for good.
func Run(ctx context.Context, o Options) error {
	a := &agent{Options: o}
	var invitation tunnel.Claims
	var err error
	if o.Token != "" {
		if invitation, err = tunnel.Read(tunnel.Invitation, o.Token); err != nil {
			return fmt.Errorf(`%w; copy all that "fleetgate cluster invite -o token" prints`, err)
		}
	}
	if a.member, err = newAPI(o.Member, o.ImpersonateAdministrators); err != nil {
		return err
	}
	defer a.member.close()

	for pause := newBackoff(); err == nil; {
		err = a.prepare(ctx, invitation)
		if err == nil {
			err = a.keepTunnels(ctx)
		} else if !errors.As(err, new(permanentError)) {
			err = pause.after(ctx, err, nil)
		}
	}
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// prepare finds out which cluster this is, and joins the gateway unless the token has been traded already.
func (a *agent) prepare(ctx context.Context, invitation tunnel.Claims) (err error) {
	if a.memberID, err = a.member.clusterID(ctx); err != nil {
		return err
	}
	state, err := a.Store.Update(ctx, func(s *State) { s.Claim = cmp.Or(s.Claim, rand.Text()) })
	if err != nil {
		return err
	}
	used := fmt.Sprintf("%x", sha256.Sum256([]byte(a.Token)))
	switch {
	case a.Token == "" && state.Identity == "":
		return permanentError{errors.New(`the agent has not joined a gateway yet; give it a --token from "fleetgate cluster invite"`)}
	case a.Token != "" && state.Invitation != used:
		notice, err := a.join(ctx, invitation, state.Claim)
		if err != nil {
			return err
		}
		if state, err = a.Store.Update(ctx, func(s *State) { s.Invitation, s.Identity, s.Trust = used, notice.Identity, notice.Trust }); err != nil {
			return err
		}
		klog.FromContext(ctx).Info("Joined the gateway", "cluster", invitation.Cluster)
	}
	a.state.Store(&state)
	identity, err := tunnel.Read(tunnel.Identity, state.Identity)
	if err != nil {
		return permanentError{fmt.Errorf(`the stored identity is unusable: %w; give the agent a new --token from "fleetgate cluster invite"`, err)}
	}
	return a.member.connectAs(identity.Cluster)
}

// renew takes a new identity or trust into use. What cannot be stored still serves until the agent ends.
func (a *agent) renew(ctx context.Context, notice tunnel.Notice) {
	a.renewing.Lock()
	defer a.renewing.Unlock()
	state := *a.state.Load()
	state.Identity, state.Trust = cmp.Or(notice.Identity, state.Identity), cmp.Or(notice.Trust, state.Trust)
	if state == *a.state.Load() {
		return
	}
	a.state.Store(&state)
	_, err := a.Store.Update(ctx, func(s *State) {
		if s.Invitation == state.Invitation { // or an agent that shares the store has joined anew
			*s = state
		}
	})
	if err != nil && ctx.Err() == nil {
		klog.FromContext(ctx).Error(err, "Cannot store the renewed identity")
	}
}

// backoff spaces tries further and further, at random, so that a fleet's agents do not come back at once.
type backoff struct {
	pauses wait.Backoff
	logged string
}

// newBackoff returns a backoff whose first pause is at most 250 ms, and whose longest is at most 15 s.
func newBackoff() *backoff {
	return &backoff{pauses: wait.Backoff{Duration: 125 * time.Millisecond, Factor: 2, Jitter: 1, Steps: math.MaxInt, Cap: 7500 * time.Millisecond}}
}

// after logs a failure unless it repeats the last one, and waits. A value on wake, which may be nil, ends the wait.
func (b *backoff) after(ctx context.Context, failure error, wake <-chan struct{}) error {
	if failure != nil && failure.Error() != b.logged && ctx.Err() == nil {
		b.logged = failure.Error()
		klog.FromContext(ctx).Error(failure, "Trying again")
	}
	select {
	case <-ctx.Done():
	case <-wake:
	case <-time.After(b.pauses.Step()):
	}
	return ctx.Err()
}
