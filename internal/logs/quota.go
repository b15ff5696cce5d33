package logs

import (
	"fmt"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

const askForLess = "name one container, some clusters or a narrower selector"

// Limits bound the logs that are read at once: in all, from one cluster, for one user and for one request. Each must be above zero.
type Limits struct{ Streams, ClusterStreams, UserStreams, RequestStreams int }

// quota counts the streams of all requests.
type quota struct {
	Limits

	mu                sync.Mutex
	open              int
	byUser, byCluster map[string]int
}

// take counts one more stream, or returns a 429 that names the limit.
func (q *quota) take(user, cluster string) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case q.byUser[user] >= q.UserStreams:
		return tooMany("user %q may read %d logs at once (--max-user-log-streams); end another command, or %s", user, q.UserStreams, askForLess)
	case q.byCluster[cluster] >= q.ClusterStreams:
		return tooMany("the gateway reads %d logs of cluster %q at once, which is half of --max-member-connections; try again later, or %s", q.ClusterStreams, cluster, askForLess)
	case q.open >= q.Streams:
		return tooMany("the gateway reads %d logs at once (--max-log-streams); try again later, or %s", q.Streams, askForLess)
	}
	q.open++
	q.byUser[user]++
	q.byCluster[cluster]++
	return nil
}

func (q *quota) give(user, cluster string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.open--
	if q.byUser[user]--; q.byUser[user] == 0 {
		delete(q.byUser, user)
	}
	if q.byCluster[cluster]--; q.byCluster[cluster] == 0 {
		delete(q.byCluster, cluster)
	}
}

func tooMany(format string, args ...any) error {
	return apierrors.NewTooManyRequests(fmt.Sprintf(format, args...), 1)
}
