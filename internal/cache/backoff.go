package cache

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	// The first pause after a failure and after a 429, and the longest. Each gets up to half more.
	firstPause, firstThrottledPause, longestPause = 100 * time.Millisecond, time.Second, 20 * time.Second
	// unadvisedFactor stretches the pauses after a 429 that has no Retry-After. A client-go informer then
	// waits for 0.8 to 60 seconds, and the gateway must not ask more often.
	unadvisedFactor = 3
	// maxRetryAfter bounds the pause that a member can ask for.
	maxRetryAfter = 2 * time.Minute
)

// backoff spaces the attempts after failures. It counts 429s apart, so that a watch cache which is starting
// does not delay the list that follows. Its zero value is ready for use, and far smaller than a wait.Backoff.
type backoff struct{ failures, throttles uint8 }

// after returns the pause that follows a failure.
func (b *backoff) after(err error) time.Duration {
	asked := retryAfter(err)
	switch {
	case !apierrors.IsTooManyRequests(err):
		return max(asked, nextPause(firstPause, &b.failures))
	case asked > 0:
		return max(asked, nextPause(firstThrottledPause, &b.throttles))
	}
	return b.long()
}

// long returns the next pause for a member that should be left alone, and has not said for how long.
func (b *backoff) long() time.Duration {
	return unadvisedFactor * nextPause(firstThrottledPause, &b.throttles)
}

func nextPause(first time.Duration, steps *uint8) time.Duration {
	pause := min(first<<*steps, longestPause)
	if pause < longestPause {
		*steps++
	}
	return wait.Jitter(pause, 0.5)
}

// retryAfter returns the pause that a member has asked for, or zero.
func retryAfter(err error) time.Duration {
	seconds, _ := apierrors.SuggestsClientDelay(err)
	return min(time.Duration(max(seconds, 0))*time.Second, maxRetryAfter)
}

// isOverload reports whether a member has throttled a request, or has been too slow for it.
func isOverload(err error) bool { return apierrors.IsTooManyRequests(err) || isOverdue(err) }

func isOverdue(err error) bool {
	return errors.Is(err, errNoAnswer) || errors.Is(err, context.DeadlineExceeded)
}
