// Package listener adds to a TCP listener what the API server library's HTTP server lacks.
//
// It gathers writes: HTTP/2 and TLS make a system call for each frame, and those calls cost more
// than all else in a reply from the cache. It closes a connection whose peer reads nothing: over
// HTTP/2 a stream's write deadline cannot fire while the socket itself is full. And it can close
// all connections, upgraded ones included.
package listener

import (
	"maps"
	"net"
	"slices"
	"sync"
	"time"
)

// flushTimeout is how long CloseConnections lets written bytes go out.
const flushTimeout = time.Second

// Listener is a net.Listener that owns its connections.
type Listener struct {
	net.Listener
	stall   time.Duration
	buffers sync.Pool

	mu    sync.Mutex // guards conns
	conns map[*conn]struct{}
}

// New wraps a listener. A peer may read nothing for as long as stall.
func New(inner net.Listener, stall time.Duration) *Listener {
	return &Listener{Listener: inner, stall: stall, buffers: sync.Pool{New: func() any { return new([]byte) }}, conns: map[*conn]struct{}{}}
}

// Accept implements net.Listener.
func (l *Listener) Accept() (net.Conn, error) {
	inner, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := &conn{Conn: inner, listener: l, changed: make(chan struct{}, 1), gone: make(chan struct{})}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.conns[c] = struct{}{}
	return c, nil
}

// CloseConnections closes every connection, and returns when none is sending any more.
func (l *Listener) CloseConnections() {
	l.mu.Lock()
	open := slices.Collect(maps.Keys(l.conns))
	l.mu.Unlock()
	force := time.AfterFunc(flushTimeout, func() {
		for _, c := range open {
			_ = c.Conn.Close()
		}
	})
	defer force.Stop()
	for _, c := range open {
		_ = c.Close()
	}
	for _, c := range open {
		<-c.gone
	}
}
