package member

import (
	"context"
	"errors"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const dialTimeout = 5 * time.Second

var errTooManyConnections = errors.New("the limit of connections to the cluster is reached")

// sockets bounds and tracks the network connections to one member. Closing them is what ends a
// retired Conn's requests, at no cost to each request.
type sockets struct {
	life  context.Context
	limit int
	// dialled counts the connections that were ever made, but for the separate ones.
	dialled atomic.Uint64

	mu      sync.Mutex
	dialing int
	open    map[*socket]struct{}
}

func (s *sockets) dial(ctx context.Context, connect func(context.Context) (net.Conn, error), count func(delta int32)) (net.Conn, error) {
	if s.life.Err() != nil {
		return nil, errClosed
	}
	s.mu.Lock()
	if len(s.open)+s.dialing >= s.limit {
		s.mu.Unlock()
		return nil, errTooManyConnections
	}
	s.dialing++
	s.mu.Unlock()

	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	defer context.AfterFunc(s.life, cancel)()
	raw, err := connect(ctx)

	conn := &socket{Conn: raw, owner: s, count: count}
	s.mu.Lock()
	s.dialing--
	if err == nil {
		s.open[conn] = struct{}{}
		if !isSeparate(ctx) {
			s.dialled.Add(1)
		}
		count(1)
	}
	s.mu.Unlock()
	if err != nil {
		return nil, err
	}
	// life ends before closeAll looks, so one of the two closes this connection.
	if s.life.Err() != nil {
		_ = conn.Close()
		return nil, errClosed
	}
	return conn, nil
}

func (s *sockets) count() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.open)
}

func (s *sockets) closeAll() {
	s.mu.Lock()
	open := slices.Collect(maps.Keys(s.open))
	s.mu.Unlock()
	for _, conn := range open {
		_ = conn.Close()
	}
}

type socket struct {
	net.Conn
	owner *sockets
	count func(delta int32)
}

func (c *socket) Close() error {
	c.owner.mu.Lock()
	if _, open := c.owner.open[c]; open {
		delete(c.owner.open, c)
		c.count(-1)
	}
	c.owner.mu.Unlock()
	return c.Conn.Close()
}

// CloseWrite lets an upgraded stream without TLS end one direction.
func (c *socket) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}
