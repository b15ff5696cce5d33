package member

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// A tunnel, a DNS name or a load balancer can come to lead elsewhere without an outage. So what a Conn
// relies on is confirmed after each new network connection, and again when that has grown old.

const (
	// confirmedFor is how long requests rely on a confirmation while no connection is made.
	confirmedFor = 15 * time.Second
	// refutedFor is how long they are refused without a new question.
	refutedFor = 2 * time.Second
	// failedFor is the same once the question has twice in a row got no answer, so that callers do not set its pace.
	failedFor = 500 * time.Millisecond
)

// unconfirmedError holds back a request before any of it is sent, or a read's reply.
type unconfirmedError struct{ error }

func (e unconfirmedError) Unwrap() error { return e.error }

// refutedError is a member's clear answer that something does not hold. Any other error is no answer.
type refutedError struct{ error }

func (e refutedError) Unwrap() error { return e.error }

func isRefuted(err error) bool { return errors.As(err, new(refutedError)) }

// confirmation is the state of one question about where a link leads.
type confirmation struct {
	last atomic.Pointer[outcome]
	turn chan struct{} // held while the member is asked
}

func newConfirmation() *confirmation { return &confirmation{turn: make(chan struct{}, 1)} }

// refuted reports whether the last answer was a clear no.
func (c *confirmation) refuted() bool {
	last := c.last.Load()
	return last != nil && isRefuted(last.err)
}

type outcome struct {
	generation
	at  time.Time
	err error
	// failedBefore means that the outcome before this one was an error too.
	failedBefore bool
}

// stands reports whether the outcome spares a new question. If recent is set, a success does so only for confirmedFor.
func (o *outcome) stands(recent bool) bool {
	switch age := time.Since(o.at); {
	case o.err == nil:
		return !recent || age < confirmedFor
	case isRefuted(o.err):
		return age < refutedFor
	case apierrors.IsTooManyRequests(o.err):
		return false // the pause that the member asked for sets the pace
	default:
		return o.failedBefore && age < failedFor
	}
}

// generation holds the counters and the expectation under which a question was asked. The outcome
// no longer stands once one of them has changed.
type generation struct {
	want            *expectation
	dialled, resets uint64
}

// covers reports whether o, which may be nil, was found in the generation given or a later one.
func (o *outcome) covers(now generation) bool {
	return o != nil && o.want == now.want && o.dialled >= now.dialled && o.resets >= now.resets
}

// separateKey marks the context of a request that gets a network connection of its own, which needs no confirmation.
type separateKey struct{}

func isSeparate(ctx context.Context) bool { return ctx.Value(separateKey{}) != nil }

// Reconfirm has c confirm again where it leads before the next request. It is for a stream that broke off,
// which is all that shows when a proxy changes servers behind an open connection.
func (c *Conn) Reconfirm() { c.resets.Add(1) }

func (c *Conn) generation(want *expectation) generation {
	now := generation{want: want, resets: c.resets.Load()}
	if !c.tunnelled { // an agent looks after its own network connections
		now.dialled = c.sockets.dialled.Load()
	}
	return now
}

// confirm returns the last outcome of ask while that stands, and otherwise calls ask again. Concurrent
// callers share one call.
func (c *Conn) confirm(ctx context.Context, state *confirmation, want *expectation, recent bool, ask func(context.Context) error) error {
	now, before := c.generation(want), state.last.Load()
	if before.covers(now) && before.stands(recent) {
		return before.err
	}

	select {
	case state.turn <- struct{}{}:
		defer func() { <-state.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	last := state.last.Load()
	if last != before && last.covers(now) {
		return last.err
	}
	// The question must not inherit the hooks of the request that waits for it.
	asking, cancel := c.opts.lag.withTimeout(c.life, c.opts.ProbeTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()
	next := &outcome{generation: c.generation(want), failedBefore: last != nil && last.err != nil}
	if c.sockets.count() > 1 && (last == nil || last.err != nil || last.dialled != next.dialled) {
		// An older connection may still lead where the address used to.
		asking = context.WithValue(asking, separateKey{}, true)
	}
	next.err = ask(asking)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	next.at = time.Now()
	state.last.Store(next)
	return next.err
}

// sendConfirmed sends nothing unless confirm passes. If the request makes a network connection,
// confirm must pass again: before a write or an upgrade goes there, or before a read's reply is used.
func (l *link) sendConfirmed(ctx context.Context, m *message, confirm func(ctx context.Context, recent bool) error) (*http.Response, error) {
	if err := confirm(ctx, true); err != nil {
		m.discard()
		return nil, unconfirmedError{err}
	}
	if m.changesNothing() {
		resp, err := l.send(ctx, m)
		if err != nil {
			return nil, err
		}
		if err := confirm(ctx, false); err != nil {
			_ = resp.Body.Close()
			return nil, unconfirmedError{err}
		}
		return resp, nil
	}

	// net/http calls this before it writes to the connection.
	var refusal error
	sending, refuse := context.WithCancel(ctx) // otherwise it ends with ctx, since the reply's body needs it
	trace := &httptrace.ClientTrace{GotConn: func(got httptrace.GotConnInfo) {
		refusal = confirm(ctx, false)
		if refusal != nil {
			refuse() // or HTTP/2 tries each new connection for a minute, and has each of them closed
			_ = got.Conn.Close()
		}
	}}
	resp, err := l.send(httptrace.WithClientTrace(sending, trace), m)
	if err != nil && refusal != nil {
		return nil, unconfirmedError{refusal}
	}
	return resp, err
}
