package member

import (
	"context"
	"math"
	"net/http"
	"sync"
	"time"
)

// maxThrottlePause is short, because requests are refused for as long as a confirmation's question is not asked.
const maxThrottlePause = 4 * time.Second

// throttle keeps a question that many requests wait for from being repeated at a member that has answered 429.
type throttle struct {
	mu    sync.Mutex // not held while the member is asked
	until time.Time
	pause time.Duration
}

// ask is link.ask. After a 429 it gives that answer itself, for as long as the member has asked and for longer each time.
func (t *throttle) ask(ctx context.Context, l *link, r Request) (reply, error) {
	t.mu.Lock()
	left := time.Until(t.until)
	t.mu.Unlock()
	if left > 0 {
		return reply{code: http.StatusTooManyRequests, retryAfter: int(math.Ceil(left.Seconds()))}, nil
	}
	answer, err := l.ask(ctx, r)
	t.mu.Lock()
	defer t.mu.Unlock()
	if answer.code != http.StatusTooManyRequests {
		t.pause = 0
		return answer, err
	}
	t.pause = min(max(2*t.pause, minPause), maxThrottlePause)
	t.until = time.Now().Add(max(t.pause, min(time.Duration(answer.retryAfter)*time.Second, maxRetryAfter)))
	return answer, err
}
