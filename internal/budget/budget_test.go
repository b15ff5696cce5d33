package budget

import (
	"context"
	"errors"
	"fmt"
	"io"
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
		late := b.Open("u")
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
		if err := late.Admit(t.Context(), 8<<20, time.Now()); !apierrors.IsTooManyRequests(err) || time.Since(start) != Wait {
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

func TestOneObjectFitsBesideLongLists(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(DefaultBytes)
		for i := range 8 {
			fill(t, b, fmt.Sprint("user", i), 32<<20)
		}
		if !b.Open("other").TryReserve(12 << 20) {
			t.Errorf("12 MiB were refused while %d bytes were held", b.held)
		}
	})
}

func TestARequestIsRefusedEarlyOrWaitsForItsTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(DefaultBytes)
		held, early, late, start := fill(t, b, "u", 32<<20), b.Open("u"), b.Open("u"), time.Now()
		learned := make(chan time.Time)
		defer early.IfCrowded(32<<20, func(at time.Time) { learned <- at })()
		defer b.Open("other").IfCrowded(32<<20, func(time.Time) { t.Error("a request that has room was refused") })()
		if err := early.Admit(t.Context(), 32<<20, <-learned); !apierrors.IsTooManyRequests(err) || time.Since(start) != lateAfter {
			t.Errorf("the early one ended after %v: %v", time.Since(start), err)
		}
		time.Sleep(Wait)
		if err := held[1].Admit(t.Context(), 8<<20, time.Now()); !apierrors.IsTooManyRequests(err) || time.Since(start) != lateAfter+Wait {
			t.Errorf("one that others may wait for ended after %v: %v", time.Since(start), err)
		}
		time.AfterFunc(5*time.Second, held[0].Close)
		if err := late.Admit(t.Context(), 32<<20, time.Now()); err != nil {
			t.Errorf("the late one ended after %v: %v", time.Since(start), err)
		}
	})
}

func TestSlowClientsGiveWay(t *testing.T) {
	const piece, list = 32 << 10, 32 << 20
	for name, tc := range map[string]struct {
		perPiece    time.Duration
		user, ended string
	}{
		"stalled":             {time.Hour, "other", "most"},
		"slow":                {47 * time.Millisecond, "other", "most"}, // no piece ends just when the waiter looks
		"fast":                {time.Millisecond, "other", ""},
		"to the same user":    {time.Hour, "most", ""},
		"to one who has more": {time.Hour, "busy", ""},
	} {
		synctest.Test(t, func(t *testing.T) {
			b, ended := New(DefaultBytes), make(chan string, 8)
			for _, user := range []string{"most", "most", "busy", "busy", "a", "b", "c"} {
				a := b.Open(user)
				if !a.TryReserve(list) {
					t.Fatalf("%s: no room for %s", name, user)
				} else if user == "busy" {
					continue
				}
				ctx, cut := context.WithCancel(t.Context())
				go func() {
					defer cut()
					var err error
					for err == nil {
						_, err = a.AwaitClient(piece, cut, func() (int, error) {
							select {
							case <-ctx.Done():
								return 0, io.ErrClosedPipe
							case <-time.After(tc.perPiece):
								return piece, nil
							}
						})
					}
					if apierrors.IsTooManyRequests(err) {
						ended <- user
					}
				}()
			}
			err := b.Open(tc.user).Reserve(t.Context(), list)
			synctest.Wait()
			var got string
			for len(ended) > 0 {
				got += <-ended
			}
			if got != tc.ended || (err == nil) != (got != "") {
				t.Errorf("%s: ended %q, want %q; error: %v", name, got, tc.ended, err)
			}
		})
	}
}
