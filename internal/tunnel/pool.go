package tunnel

import (
	"context"
	"errors"
	"maps"
	"net"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
)

// maxSessions bounds the tunnels of one cluster to one replica. A further one replaces the oldest.
const maxSessions = 8

var errNoAgent = errors.New(`no agent is connected; see its log, or start one with "fleetgate cluster invite"`)

// Pool owns a replica's tunnels. Its zero value is ready for use.
type Pool struct {
	running sync.WaitGroup

	mu       sync.Mutex // guards the rest
	sessions map[types.UID][]*Session
	closed   bool
}

// Run ends all tunnels when ctx ends, and waits for them.
func (b *Pool) Run(ctx context.Context) error {
	<-ctx.Done()
	b.mu.Lock()
	b.closed = true
	open := slices.Concat(slices.Collect(maps.Values(b.sessions))...)
	b.mu.Unlock()
	for _, s := range open {
		_ = s.Close()
	}
	b.running.Wait()
	return nil
}

// Attach takes over an upgraded connection, and sends a Cluster's requests through it until that
// fails or inform returns. inform gets the stream of Notices. ended is told the reason afterwards.
func (b *Pool) Attach(cluster types.UID, conn net.Conn, inform func(context.Context, net.Conn) error, ended func(reason error)) {
	s := newGatewaySession(conn)
	notices, err := s.Open()
	b.mu.Lock()
	if err != nil || b.closed {
		b.mu.Unlock()
		_ = s.Close()
		return
	}
	if b.sessions == nil {
		b.sessions = map[types.UID][]*Session{}
	}
	all := slices.Concat([]*Session{s}, b.sessions[cluster])
	b.sessions[cluster] = all[:min(len(all), maxSessions)]
	b.running.Go(func() {
		ctx, end := context.WithCancelCause(context.Background())
		b.running.Go(func() { end(inform(ctx, notices)) })
		reason := s.Run(ctx)
		end(reason)
		b.detach(cluster, s)
		ended(reason)
	})
	b.mu.Unlock()
	if len(all) > maxSessions {
		_ = all[maxSessions].Close()
	}
}

func (b *Pool) detach(cluster types.UID, s *Session) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.sessions[cluster] = slices.DeleteFunc(b.sessions[cluster], func(other *Session) bool { return other == s })
	if len(b.sessions[cluster]) == 0 {
		delete(b.sessions, cluster)
	}
}

// Count returns the number of tunnels.
func (b *Pool) Count() (n int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, sessions := range b.sessions {
		n += len(sessions)
	}
	return n
}

// Config reaches a Cluster through its agents. It has no credential, since the agent adds its own.
func (b *Pool) Config(cluster types.UID) *rest.Config {
	return &rest.Config{Host: "http://agent", Dial: func(context.Context, string, string) (net.Conn, error) { return b.dial(cluster) }}
}

// dial takes the newest tunnel, and one that has missed a ping only if there is no other.
func (b *Pool) dial(cluster types.UID) (net.Conn, error) {
	var responsive, silent []*Session
	b.mu.Lock()
	for _, s := range b.sessions[cluster] {
		if s.wire.silence.Load() < 2 {
			responsive = append(responsive, s)
		} else {
			silent = append(silent, s)
		}
	}
	b.mu.Unlock()
	for _, s := range append(responsive, silent...) {
		if conn, err := s.Open(); err == nil {
			return conn, nil
		}
	}
	return nil, &net.OpError{Op: "dial", Net: "tunnel", Err: errNoAgent}
}
