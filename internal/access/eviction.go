package access

import (
	"maps"
	"slices"
	"time"

	"github.com/fleetgate/fleetgate/internal/wakeup"
)

const (
	// keptIdle is how long unused answers and decisions are kept, unless the grace is longer.
	keptIdle       = 10 * time.Minute
	evictionPeriod = time.Minute
	// maxIdleWeight bounds the memory of the answers and decisions that no open watch needs. Past it, those that
	// have been unused for longest are evicted.
	maxIdleWeight = 1 << 19
	// A decision or an answer weighs 1, which is about bytesPerWeight. So do this many namespaces.
	bytesPerWeight, namespacesPerWeight = 256, 16
	setWeight, memberWeight             = 4, 2
)

func (q question) bytes() int { return len(q.name) + len(q.labels) + len(q.fields) }

func (a *answer) weight() int {
	text := len(a.namespace)
	if !a.asksForRules() {
		text += a.question.Value().bytes()
	}
	return 1 + text/bytesPerWeight
}

func (s *decisionSet) weight() int {
	weight := setWeight + (len(s.attrs.Namespace)+s.attrs.question(List).bytes())/bytesPerWeight
	for _, p := range s.entries {
		weight += 1 + len(p.read.Namespaces)/namespacesPerWeight
	}
	return weight
}

// grow counts new answers and decisions, and has them weighed early if there are many.
func (c *Checker) grow(weight int) {
	if c.grown.Add(int64(weight)) > maxIdleWeight/4 {
		wakeup.Signal(c.weigh)
	}
}

// evict drops what has been idle for too long, and then for ever shorter times until the rest is within the bound.
func (c *Checker) evict() {
	c.grown.Store(0)
	now, idle := c.clock.now(), max(keptIdle, c.opts.Grace)
	for bound := maxIdleWeight; c.evictUnusedSince(now-idle) > bound && idle >= 0; bound = maxIdleWeight * 3 / 4 {
		idle = idle/2 - time.Second/10
	}
	if c.hub != nil {
		c.hub.evict()
	}
}

// evictUnusedSince returns the weight of what is left and could be evicted.
func (c *Checker) evictUnusedSince(cutoff instant) (weight int) {
	c.mu.Lock()
	callers := slices.Collect(maps.Values(c.callers))
	c.mu.Unlock()
	for _, who := range callers {
		weight += who.evict(cutoff)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.callers, func(_ Identity, who *caller) bool {
		if who.checks > 0 {
			return false
		}
		who.mu.Lock()
		defer who.mu.Unlock()
		return len(who.members)+len(who.sets) == 0
	})
	c.rbac.setNeeded(len(c.callers) > 0)
	return weight
}

func (c *caller) evict(cutoff instant) (weight int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	weight = setWeight + 2*len(c.identity)/bytesPerWeight
	for key, set := range c.sets {
		if len(set.checks) > 0 {
			continue
		} else if set.lastUsed < cutoff {
			delete(c.sets, key)
		} else {
			weight += set.weight()
		}
	}
	for _, m := range c.members {
		m.dropOldDemandsLocked()
		m.searches = slices.DeleteFunc(m.searches, func(s *search) bool { return !m.usedSince(s.usage, cutoff) })
		for key, a := range m.answers {
			if !m.usedSince(a.usage, cutoff) {
				delete(m.answers, key)
			} else if a.watchedIn != m.generation {
				weight += a.weight()
			}
		}
		if len(c.watched) > 0 {
			continue
		} else if len(m.answers)+len(m.demands) == 0 {
			m.retireLocked()
		} else {
			weight += memberWeight
		}
	}
	return weight
}
