// Package capacity adds up each member's nodes, by polling in the background.
// Run a Collector, and ask it for the latest Sample of a member.
package capacity

import (
	"cmp"
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/klog/v2"

	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

const (
	parallelReads = 8
	readTimeout   = 30 * time.Second
	// spacing is the least time between two reads, on average, however large the fleet.
	spacing = 50 * time.Millisecond
	// scanInterval is how soon a member that has become Ready is read.
	scanInterval = time.Second
)

// Collector keeps the latest Sample of each member.
type Collector struct {
	Members  *member.Set
	Interval time.Duration // between two reads of a Ready member; zero means never

	mu    sync.Mutex // guards polls and their fields
	polls map[*member.Member]*poll
}

// poll is the state of the reads of one member.
type poll struct {
	conn    *member.Conn // of the last read
	ended   time.Time
	running bool
	sample  *Sample
}

// Sample returns the latest sample of m, or nil. The pointer stays the same while the values do.
func (c *Collector) Sample(m *member.Member) *Sample {
	c.mu.Lock()
	defer c.mu.Unlock()
	if p := c.polls[m]; p != nil {
		return p.sample
	}
	return nil
}

// Run reads the members until ctx ends, and calls changed after each new sample.
func (c *Collector) Run(ctx context.Context, changed func()) {
	if c.Interval <= 0 {
		return
	}
	var reads errgroup.Group
	reads.SetLimit(parallelReads)
	defer func() { _ = reads.Wait() }()
	for wakeup.Sleep(ctx, min(scanInterval, c.Interval)) {
		for m, p := range c.due() {
			reads.Go(func() error {
				isNew := c.refresh(ctx, m, p)
				if isNew {
					changed()
				}
				return nil
			})
		}
	}
}

// due forgets the members that have gone, and marks those that need a read as running.
func (c *Collector) due() map[*member.Member]*poll {
	members := c.Members.List()
	interval := max(c.Interval, time.Duration(len(members))*spacing)
	polls, due := make(map[*member.Member]*poll, len(members)), map[*member.Member]*poll{}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, m := range members {
		p := cmp.Or(c.polls[m], &poll{})
		polls[m] = p
		if state := m.State(); state.Health.Ready && !p.running && (p.conn != state.Conn || time.Since(p.ended) >= interval) {
			p.running, due[m] = true, p
		}
	}
	c.polls = polls
	return due
}

// refresh reads m, and reports whether it has a new sample. A temporary failure keeps the old one.
func (c *Collector) refresh(ctx context.Context, m *member.Member, p *poll) bool {
	state := m.State()
	var sample *Sample
	if state.Conn != nil && ctx.Err() == nil {
		ctx, cancel := context.WithTimeout(ctx, readTimeout)
		defer cancel()
		var err error
		if sample, err = read(ctx, state); err != nil {
			klog.FromContext(ctx).V(2).Info("Cannot read a cluster's metrics", "cluster", m.Name(), "err", err)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	p.conn, p.ended, p.running = state.Conn, time.Now(), false
	if sample == nil || equality.Semantic.DeepEqual(sample, p.sample) {
		return false
	}
	p.sample = sample
	return true
}
