package server

import (
	"maps"
	"net"
	"slices"
	"sync"
	"time"
)

// listener adds what the API server library's HTTP server lacks. It closes a connection
// whose peer reads nothing: over HTTP/2 a stream's write deadline cannot fire while the
// socket itself is full. And it can close all connections, upgraded ones included.
type listener struct {
	net.Listener
	stall time.Duration

	mu    sync.Mutex // guards conns
	conns map[*conn]struct{}
}

func newListener(inner net.Listener, stall time.Duration) *listener {
	return &listener{Listener: inner, stall: stall, conns: map[*conn]struct{}{}}
}

func (l *listener) Accept() (net.Conn, error) {
	inner, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := &conn{Conn: inner, listener: l}
	c.stalled = time.AfterFunc(l.stall, func() { _ = inner.Close() })
	c.stalled.Stop()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.conns[c] = struct{}{}
	return c, nil
}

func (l *listener) closeConnections() {
	l.mu.Lock()
	open := slices.Collect(maps.Keys(l.conns))
	l.mu.Unlock()
	for _, c := range open {
		_ = c.Close()
	}
}

type conn struct {
	net.Conn
	listener *listener
	// stalled runs during a Write. It is a timer because the write deadline is the handlers' to set.
	stalled *time.Timer
}

// Write is called by TLS with one record at a time, and never concurrently.
func (c *conn) Write(p []byte) (int, error) {
	c.stalled.Reset(c.listener.stall)
	defer c.stalled.Stop()
	return c.Conn.Write(p)
}

func (c *conn) Close() error {
	c.listener.mu.Lock()
	delete(c.listener.conns, c)
	c.listener.mu.Unlock()
	return c.Conn.Close()
}
