package budget

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// fill makes requests of one size for a user until one is refused, and returns those that were not.
func fill(t *testing.T, b *Budget, user string, bytes int64) (accounts []*Account) {
	t.Helper()
	for {
		a := b.Open(user)
		if err := a.Reserve(t.Context(), bytes); err != nil {
			if !apierrors.IsTooManyRequests(err) || !strings.Contains(err.Error(), "--max-request-memory") {
				t.Fatalf("the refusal is %v", err)
			}
			return accounts
		}
		accounts = append(accounts, a)
	}
}

func TestNobodyIsStarved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(DefaultBytes)
		if got := len(fill(t, b, "greedy", 4<<20)); got != 32 {
			t.Errorf("one user got %d times 4 MiB, which is not half", got)
		}
		fill(t, b, "greedy", 1<<20)
		if err := b.Open("other").Reserve(t.Context(), 16<<20); err != nil {
			t.Errorf("a large request beside a user who took all: %v", err)
		}

		b = New(DefaultBytes)
		for i := range 20 {
			fill(t, b, fmt.Sprint("user", i), 4<<20)
		}
		for _, user := range []string{"user0", "user19", "other"} {
			if err := b.Open(user).Reserve(t.Context(), SmallBytes); err != nil {
				t.Errorf("a small request of %s beside 20 users with large ones: %v", user, err)
			}
		}
		if b.held > b.total {
			t.Errorf("%d bytes are held of %d", b.held, b.total)
		}
	})
}

func TestWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(DefaultBytes)
		held, a, start := fill(t, b, "u", 32<<20), b.Open("u"), time.Now()
		if a.TryReserve(4 << 20) {
			t.Error("a user got more than half without waiting")
		}
		time.AfterFunc(Wait/2, held[0].Close)
		if err := a.Reserve(t.Context(), 32<<20); err != nil || time.Since(start) != Wait/2 {
			t.Errorf("after %v: %v", time.Since(start), err)
		}
		if err := a.Reserve(t.Context(), 8<<20); !apierrors.IsTooManyRequests(err) || time.Since(start) != Wait {
			t.Errorf("the second reservation ended after %v in all: %v", time.Since(start), err)
		}
		if err := b.Open("u").Reserve(t.Context(), a.Limit()+1); !apierrors.IsRequestEntityTooLargeError(err) || time.Since(start) != Wait {
			t.Errorf("what can never fit ended after %v: %v", time.Since(start), err)
		}
		late := b.Open("u")
		late.CountAsWait(start)
		if err := late.Reserve(t.Context(), 8<<20); !apierrors.IsTooManyRequests(err) || time.Since(start) != Wait {
			t.Errorf("a request that had used up its time ended after %v: %v", time.Since(start), err)
		}
		gone, cancel := context.WithCancel(t.Context())
		cancel()
		if err := b.Open("u").Reserve(gone, 8<<20); !errors.Is(err, context.Canceled) {
			t.Errorf("a client that has left: %v", err)
		}
		a.Release(1 << 40)
		for _, a := range append(held, a) {
			a.Close()
		}
		if a.Reserve(t.Context(), 1) == nil || b.held != 0 || len(b.byUser) != 0 {
			t.Errorf("closed accounts hold %d bytes, of %v", b.held, b.byUser)
		}
	})
}
