package member

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync/atomic"
)

// errOtherCluster means that the member's address shows another UID than Spec.ClusterUID.
var errOtherCluster = errors.New("its address now leads to another cluster, or to a rebuilt one")

// unconfirmedError holds back a request before any of it is sent, or a read's reply.
type unconfirmedError struct{ error }

func (e unconfirmedError) Unwrap() error { return e.error }

// confirmation keeps a Conn to one cluster. A tunnel, a DNS name or a load balancer can come to lead
// to another without an outage, but not without a new network connection.
type confirmation struct {
	uid  atomic.Pointer[string] // nil if any cluster will do
	last atomic.Pointer[sighting]
	turn chan struct{} // held while the cluster is asked
}

// sighting is the outcome of one question for the UID.
type sighting struct {
	// want is the confirmation's uid, and dialled the count of network connections, when it was asked.
	want    *string
	dialled uint64
	err     error
}

// separateKey marks the context of a request that gets a network connection of its own, which needs no confirmation.
type separateKey struct{}

func isSeparate(ctx context.Context) bool { return ctx.Value(separateKey{}) != nil }

// expect sets the UID that c must lead to. c may be nil.
func (c *Conn) expect(uid string) {
	if c == nil {
		return
	}
	switch old := c.confirmation.uid.Load(); {
	case uid == "":
		c.confirmation.uid.Store(nil)
	case old == nil || *old != uid:
		c.confirmation.uid.Store(&uid)
	}
}

// confirm asks for the UID if a network connection has been made since it last did. A cluster that
// hides its UID passes. With again, a question that did not pass is repeated.
func (c *Conn) confirm(ctx context.Context, again bool) error {
	state := &c.confirmation
	want, dialled, before := state.uid.Load(), c.sockets.dialled.Load(), state.last.Load()
	covers := func(s *sighting) bool { return s != nil && s.want == want && s.dialled >= dialled }
	switch {
	case want == nil:
		return nil
	case covers(before) && (before.err == nil || !again):
		return before.err
	}

	select {
	case state.turn <- struct{}{}:
		defer func() { <-state.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if last := state.last.Load(); last != before && covers(last) {
		return last.err
	}
	// The question must not inherit the hooks of the request that waits for it.
	asking, cancel := context.WithCancel(c.life)
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()
	s := &sighting{want: want, dialled: c.sockets.dialled.Load()}
	if c.sockets.count() > 1 {
		// An older connection may still lead where the address used to.
		asking = context.WithValue(asking, separateKey{}, true)
	}
	uid, err := c.askUID(asking)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if s.err = err; uid != "" && uid != *want {
		s.err = fmt.Errorf("%w: kube-system has the UID %s, not %s", errOtherCluster, uid, *want)
		if isSeparate(asking) {
			c.sockets.closeAll() // so that ClusterUID sees the same
		}
	}
	state.last.Store(s)
	return s.err
}

// sendConfirmed lets no write or upgrade go to a cluster that has not passed confirm. A read is sent,
// and its reply dropped if the cluster is known to be another.
func (c *Conn) sendConfirmed(req *http.Request, send func(*http.Request) (*http.Response, error)) (*http.Response, error) {
	ctx := req.Context()
	if changesNothing(req) {
		resp, err := send(req)
		if err != nil {
			return nil, err
		}
		if err := c.confirm(ctx, false); errors.Is(err, errOtherCluster) {
			_ = resp.Body.Close()
			c.hint()
			return nil, unconfirmedError{err}
		}
		return resp, nil
	}

	refusal := c.confirm(ctx, true)
	if refusal != nil {
		closeBody(req)
		return nil, unconfirmedError{refusal}
	}
	// The request may make a network connection itself. net/http calls this before it writes there.
	trace := &httptrace.ClientTrace{GotConn: func(got httptrace.GotConnInfo) {
		if refusal = c.confirm(ctx, false); refusal != nil {
			_ = got.Conn.Close()
		}
	}}
	resp, err := send(req.WithContext(httptrace.WithClientTrace(ctx, trace)))
	if err != nil && refusal != nil {
		return nil, unconfirmedError{refusal}
	}
	return resp, err
}

// changesNothing reports whether req is a read, or a review of someone's rights.
func changesNothing(req *http.Request) bool {
	return isRead(req.Method) && upgradeProtocol(req.Header) == "" || strings.HasPrefix(req.URL.Path, "/apis/authorization.k8s.io/")
}
