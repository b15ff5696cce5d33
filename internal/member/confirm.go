package member

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"time"
)

// A tunnel, a DNS name or a load balancer can come to lead elsewhere without an outage. So what a Conn
// relies on is confirmed after each new network connection, and again when that has grown old.

const (
	// confirmedFor is how long requests rely on a confirmation while no connection is made.
	confirmedFor = 15 * time.Second
	// refutedFor is how long they are refused without a new question.
	refutedFor = 2 * time.Second
)

// unconfirmedError holds back a request before any of it is sent, or a read's reply.
type unconfirmedError struct{ error }

func (e unconfirmedError) Unwrap() error { return e.error }

// refutation is a member's clear answer that something does not hold. Any other error is no answer.
type refutation struct{ error }

func (e refutation) Unwrap() error { return e.error }

func isRefutation(err error) bool { return errors.As(err, new(refutation)) }

// confirmation is the state of one question about where a link leads.
type confirmation struct {
	last atomic.Pointer[outcome]
	turn chan struct{} // held while the member is asked
}

func newConfirmation() *confirmation { return &confirmation{turn: make(chan struct{}, 1)} }

// outcome is the result of asking once.
type outcome struct {
	occasion
	at  time.Time
	err error
}

// occasion holds all that makes an outcome void when it changes.
type occasion struct {
	want            *expectation
	dialled, doubts uint64
}

func (o *outcome) covers(now occasion) bool {
	return o != nil && o.want == now.want && o.dialled >= now.dialled && o.doubts >= now.doubts
}

// separateKey marks the context of a request that gets a network connection of its own, which needs no confirmation.
type separateKey struct{}

func isSeparate(ctx context.Context) bool { return ctx.Value(separateKey{}) != nil }

// Doubt has c confirm again where it leads before the next request. It is for a stream that broke off,
// which is all that shows when a proxy changes servers behind an open connection.
func (c *Conn) Doubt() { c.doubts.Add(1) }

func (c *Conn) occasion(want *expectation) occasion {
	now := occasion{want: want, doubts: c.doubts.Load()}
	if !c.tunnelled { // an agent looks after its own network connections
		now.dialled = c.sockets.dialled.Load()
	}
	return now
}

// settle returns the outcome of ask, which it calls only if the last one no longer stands. With
// recent, age alone can bring that about.
func (c *Conn) settle(ctx context.Context, state *confirmation, want *expectation, recent bool, ask func(context.Context) error) error {
	now, before := c.occasion(want), state.last.Load()
	if before.covers(now) {
		if before.err == nil && (!recent || time.Since(before.at) < confirmedFor) || before.err != nil && isRefutation(before.err) && time.Since(before.at) < refutedFor {
			return before.err
		}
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
	asking, cancel := context.WithTimeout(c.life, c.opts.ProbeTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()
	next := &outcome{occasion: c.occasion(want)}
	if c.sockets.count() > 1 && (last == nil || last.err != nil || last.dialled != next.dialled) {
		// An older connection may still lead where the address used to.
		asking = context.WithValue(asking, separateKey{}, true)
	}
	if next.err = ask(asking); ctx.Err() != nil {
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
	trace := &httptrace.ClientTrace{GotConn: func(got httptrace.GotConnInfo) {
		if refusal = confirm(ctx, false); refusal != nil {
			_ = got.Conn.Close()
		}
	}}
	resp, err := l.send(httptrace.WithClientTrace(ctx, trace), m)
	if err != nil && refusal != nil {
		return nil, unconfirmedError{refusal}
	}
	return resp, err
}
