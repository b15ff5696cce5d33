package tunnel

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
)

// maxSessions bounds the tunnels of one cluster to one replica. A further one replaces the oldest.
const maxSessions = 8

var errNoAgent = errors.New(`no agent is connected; see its log, or start one with "fleetgate cluster invite"`)

// Switchboard holds a replica's tunnels. Its zero value is ready for use.
type Switchboard struct {
	mu       sync.Mutex // guards sessions
	sessions map[types.UID][]*Session
}

// Attach sends a Cluster's connections through s too, until detach is called.
func (b *Switchboard) Attach(cluster types.UID, s *Session) (detach func()) {
	b.mu.Lock()
	if b.sessions == nil {
		b.sessions = map[types.UID][]*Session{}
	}
	all := slices.Concat([]*Session{s}, b.sessions[cluster])
	b.sessions[cluster] = all[:min(len(all), maxSessions)]
	b.mu.Unlock()
	if len(all) > maxSessions {
		_ = all[maxSessions].Close()
	}
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		if b.sessions[cluster] = slices.DeleteFunc(b.sessions[cluster], func(other *Session) bool { return other == s }); len(b.sessions[cluster]) == 0 {
			delete(b.sessions, cluster)
		}
	}
}

// Count returns the number of tunnels.
func (b *Switchboard) Count() (n int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, sessions := range b.sessions {
		n += len(sessions)
	}
	return n
}

// Config reaches a Cluster through its agents. It has no credential, since the agent adds its own.
func (b *Switchboard) Config(cluster types.UID) *rest.Config {
	return &rest.Config{Host: "http://agent", Dial: func(context.Context, string, string) (net.Conn, error) { return b.dial(cluster) }}
}

// dial takes the newest tunnel, and one that has missed a ping only if there is no other.
func (b *Switchboard) dial(cluster types.UID) (net.Conn, error) {
	var lively, quiet []*Session
	b.mu.Lock()
	for _, s := range b.sessions[cluster] {
		if s.wire.silence.Load() < 2 {
			lively = append(lively, s)
		} else {
			quiet = append(quiet, s)
		}
	}
	b.mu.Unlock()
	for _, s := range append(lively, quiet...) {
		if conn, err := s.Open(); err == nil {
			return conn, nil
		}
	}
	return nil, &net.OpError{Op: "dial", Net: "tunnel", Err: errNoAgent}
}
