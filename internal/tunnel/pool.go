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
func (p *Pool) Run(ctx context.Context) error {
	<-ctx.Done()
	p.mu.Lock()
	p.closed = true
	open := slices.Concat(slices.Collect(maps.Values(p.sessions))...)
	p.mu.Unlock()
	for _, s := range open {
		_ = s.Close()
	}
	p.running.Wait()
	return nil
}

// Attach takes over an upgraded connection, and sends a Cluster's requests through it until that
// fails or inform returns. inform gets the stream of Notices. ended is told the reason afterwards.
func (p *Pool) Attach(cluster types.UID, conn net.Conn, inform func(context.Context, net.Conn) error, ended func(reason error)) {
	s := newGatewaySession(conn)
	notices, err := s.Open()
	p.mu.Lock()
	if err != nil || p.closed {
		p.mu.Unlock()
		_ = s.Close()
		return
	}
	if p.sessions == nil {
		p.sessions = map[types.UID][]*Session{}
	}
	all := slices.Concat([]*Session{s}, p.sessions[cluster])
	p.sessions[cluster] = all[:min(len(all), maxSessions)]
	p.running.Go(func() {
		ctx, end := context.WithCancelCause(context.Background())
		p.running.Go(func() { end(inform(ctx, notices)) })
		reason := s.Run(ctx)
		end(reason)
		p.detach(cluster, s)
		ended(reason)
	})
	p.mu.Unlock()
	if len(all) > maxSessions {
		_ = all[maxSessions].Close()
	}
}

func (p *Pool) detach(cluster types.UID, s *Session) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sessions[cluster] = slices.DeleteFunc(p.sessions[cluster], func(other *Session) bool { return other == s })
	if len(p.sessions[cluster]) == 0 {
		delete(p.sessions, cluster)
	}
}

// Count returns the number of tunnels.
func (p *Pool) Count() (n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, sessions := range p.sessions {
		n += len(sessions)
	}
	return n
}

// Config reaches a Cluster through its agents. It has no credential, since the agent adds its own.
func (p *Pool) Config(cluster types.UID) *rest.Config {
	return &rest.Config{Host: "http://agent", Dial: func(context.Context, string, string) (net.Conn, error) { return p.dial(cluster) }}
}

// dial takes the newest tunnel, and one that has missed a ping only if there is no other.
func (p *Pool) dial(cluster types.UID) (net.Conn, error) {
	var responsive, silent []*Session
	p.mu.Lock()
	for _, s := range p.sessions[cluster] {
		if s.wire.silence.Load() < 2 {
			responsive = append(responsive, s)
		} else {
			silent = append(silent, s)
		}
	}
	p.mu.Unlock()
	for _, s := range append(responsive, silent...) {
		if conn, err := s.Open(); err == nil {
			return conn, nil
		}
	}
	return nil, &net.OpError{Op: "dial", Net: "tunnel", Err: errNoAgent}
}
