package apidocs

import (
	"container/list"
	"sync"
)

// lru keeps the most recently used values whose costs fit a budget.
type lru[V any] struct {
	mu    sync.Mutex // guards all below
	free  int
	order list.List // of lruEntry[V], most recent first
	index map[string]*list.Element
}

type lruEntry[V any] struct {
	key   string
	value V
	cost  int
}

func newLRU[V any](budget int) *lru[V] {
	return &lru[V]{free: budget, index: map[string]*list.Element{}}
}

func (c *lru[V]) get(key string) (value V, ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e, ok := c.index[key]
	if !ok {
		return value, false
	}
	c.order.MoveToFront(e)
	return e.Value.(lruEntry[V]).value, true
}

func (c *lru[V]) put(key string, value V, cost int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e, ok := c.index[key]; ok {
		c.removeLocked(e)
	}
	c.index[key] = c.order.PushFront(lruEntry[V]{key, value, cost})
	c.free -= cost
	for c.free < 0 {
		c.removeLocked(c.order.Back())
	}
}

func (c *lru[V]) removeLocked(e *list.Element) {
	entry := c.order.Remove(e).(lruEntry[V])
	delete(c.index, entry.key)
	c.free += entry.cost
}
