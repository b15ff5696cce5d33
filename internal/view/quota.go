package view

import (
	"fmt"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// quota bounds how many of something are open, in all and for each user.
type quota struct {
	what        string // as in the flags --max-WHAT and --max-user-WHAT
	total, each int

	mu     sync.Mutex
	open   int
	byUser map[string]int
}

func newQuota(what string, total, each int) *quota {
	return &quota{what: what, total: total, each: each, byUser: map[string]int{}}
}

// take counts one more for a user, or returns a 429 that names the limit.
func (q *quota) take(user string) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case q.byUser[user] >= q.each:
		return apierrors.NewTooManyRequests(fmt.Sprintf("user %q has the limit of %d open %s (--max-user-%[3]s); finish some first", user, q.each, q.what), 1)
	case q.open >= q.total:
		return apierrors.NewTooManyRequests(fmt.Sprintf("the gateway has its limit of %d open %s (--max-%[2]s); try again later", q.total, q.what), 1)
	}
	q.open++
	q.byUser[user]++
	return nil
}

func (q *quota) give(user string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.open--
	q.byUser[user]--
	if q.byUser[user] == 0 {
		delete(q.byUser, user)
	}
}
