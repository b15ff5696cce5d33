package view

import (
	"fmt"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// quota bounds the open watches, in all and for each user.
type quota struct {
	total, each int

	mu     sync.Mutex
	open   int
	byUser map[string]int
}

// take counts one more for a user, or returns a 429 that names the limit.
func (q *quota) take(user string) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case q.byUser[user] >= q.each:
		return apierrors.NewTooManyRequests(fmt.Sprintf("user %q has the limit of %d open watches (--max-user-watches); finish some first", user, q.each), 1)
	case q.open >= q.total:
		return apierrors.NewTooManyRequests(fmt.Sprintf("the gateway has its limit of %d open watches (--max-watches); try again later", q.total), 1)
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
