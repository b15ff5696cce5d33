package fleettest

import (
	"net"
	"sync"
	"testing"
	"time"
)

// Relay passes TCP connections on to a server, or to several in turn, and fails as a network does.
type Relay struct {
	// Address is the host and port on which it listens.
	Address string

	listener net.Listener
	wg       sync.WaitGroup

	mu       sync.Mutex // guards the fields below
	changed  *sync.Cond // signals a change of mode or conns
	targets  []string
	mode     relayMode
	conns    map[net.Conn]struct{}
	accepted int
	sticky   bool
	latency  time.Duration
}

type relayMode int

const (
	passing relayMode = iota
	refusing
	silent
)

// StartRelay starts a relay to TCP addresses, of which it skips those that refuse. It runs until Close.
func StartRelay(targets ...string) (*Relay, error) {
	l, err := net.Listen("tcp", net.JoinHostPort(loopback, "0"))
	if err != nil {
		return nil, err
	}
	r := &Relay{Address: l.Addr().String(), targets: targets, listener: l, conns: map[net.Conn]struct{}{}}
	r.changed = sync.NewCond(&r.mu)
	r.wg.Go(func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			r.wg.Go(func() { r.serve(conn) })
		}
	})
	return r, nil
}

// NewRelay starts a relay to the member for a test. The context returned reaches the member through it.
func (m *Member) NewRelay(t testing.TB) (*Relay, Context) {
	t.Helper()
	r, err := StartRelay(m.Address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(r.Close)
	c := m.Context()
	c.Cluster.Server = "https://" + r.Address
	return r, c
}

// Cut closes the open connections. New ones are treated as before.
func (r *Relay) Cut() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for conn := range r.conns {
		_ = conn.Close()
	}
	clear(r.conns)
	r.changed.Broadcast()
}

// Redirect closes the open connections, and passes new ones to another address.
func (r *Relay) Redirect(target string) {
	r.mu.Lock()
	r.targets = []string{target}
	r.mu.Unlock()
	r.Cut()
}

// Refuse closes the open connections, and each new one at once, until Restore.
func (r *Relay) Refuse() {
	r.setMode(refusing)
	r.Cut()
}

// Silence keeps connections open and accepts new ones, but holds back every byte until Restore.
func (r *Relay) Silence() { r.setMode(silent) }

// Restore ends Refuse or Silence.
func (r *Relay) Restore() { r.setMode(passing) }

// Slow holds back each piece of data for a time. Zero ends that.
func (r *Relay) Slow(latency time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.latency = latency
}

// Stick sends every new connection to the first target that takes it, as a balancer with affinity does.
func (r *Relay) Stick() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sticky = true
}

// Accepted returns the number of connections that clients have made.
func (r *Relay) Accepted() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.accepted
}

// Close ends the relay and its connections.
func (r *Relay) Close() {
	_ = r.listener.Close()
	r.Refuse()
	r.wg.Wait()
}

func (r *Relay) setMode(mode relayMode) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.mode = mode
	r.changed.Broadcast()
}

func (r *Relay) serve(client net.Conn) {
	defer r.drop(client)
	r.mu.Lock()
	r.accepted++
	first, targets := r.accepted, r.targets
	if r.sticky {
		first = 0
	}
	r.mu.Unlock()
	if !r.admit(client) {
		return
	}
	var server net.Conn
	for i := 0; server == nil && i < len(targets); i++ {
		server, _ = net.Dial("tcp", targets[(first+i)%len(targets)])
	}
	if server == nil {
		return
	}
	defer r.drop(server)
	if r.admit(server) {
		r.wg.Go(func() { r.pump(server, client) })
		r.pump(client, server)
	}
}

func (r *Relay) admit(conn net.Conn) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.mode == refusing {
		return false
	}
	r.conns[conn] = struct{}{}
	return true
}

func (r *Relay) drop(conn net.Conn) {
	_ = conn.Close()
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.conns, conn)
	r.changed.Broadcast()
}

// pump copies until either side ends. Silence holds back the end of the stream too.
func (r *Relay) pump(to, from net.Conn) {
	defer r.drop(to)
	buf := make([]byte, 32<<10)
	for {
		n, readErr := from.Read(buf)
		r.mu.Lock()
		for _, open := r.conns[to]; open && r.mode == silent; _, open = r.conns[to] {
			r.changed.Wait()
		}
		latency := r.latency
		r.mu.Unlock()
		time.Sleep(latency)
		if _, err := to.Write(buf[:n]); err != nil || readErr != nil {
			return
		}
	}
}
