package cache

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/fleetgate/fleetgate/internal/member"
)

const (
	// serverTimeout bounds the question which server answers, for which a member's first list waits.
	serverTimeout = 3 * time.Second
	// serverReuse is how long even an answer that is in doubt serves, so that a member's reflectors share it.
	serverReuse = time.Second
	// failedServerReuse is the same for a failure.
	failedServerReuse = 10 * time.Second
	// maxServers bounds the processes that are remembered of one member.
	maxServers = 8
)

// apiServers knows which API server processes a member has had. It tells them apart by the time of their start.
//
// Their Leases in kube-system would not do: a server that restarts on the same host keeps the old holderIdentity, and renews it.
type apiServers struct {
	doubted atomic.Bool // a watch has broken since the last question

	turn    *semaphore.Weighted // held while the member is asked; guards the fields below
	seen    []string            // the latest is last; replaced, never changed
	askedAt time.Time
	err     error
}

func (a *apiServers) doubt() { a.doubted.Store(true) }

// known returns processes that have answered before now. One that has ended since does no harm, as it answers no more.
func (a *apiServers) known(ctx context.Context, conn *member.Conn) []string {
	if a.turn.Acquire(ctx, 1) != nil {
		return nil
	}
	defer a.turn.Release(1)
	reuse := serverReuse
	if a.err != nil {
		reuse = max(failedServerReuse, retryAfter(a.err))
	}
	if (a.doubted.Load() || len(a.seen) == 0) && time.Since(a.askedAt) >= reuse {
		_ = a.askInTurn(ctx, conn) // with no server known, the next break is cause for a comparison
	}
	return a.seen
}

// ask is known for a caller that needs the process which answers now. That is the last in the result.
func (a *apiServers) ask(ctx context.Context, conn *member.Conn) ([]string, error) {
	if err := a.turn.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer a.turn.Release(1)
	err := a.askInTurn(ctx, conn)
	return a.seen, err
}

func (a *apiServers) askInTurn(ctx context.Context, conn *member.Conn) error {
	a.doubted.Store(false)
	started, err := readStartTime(ctx, conn)
	if ctx.Err() == nil {
		a.askedAt, a.err = time.Now(), err
	}
	if err != nil {
		a.doubt()
		return err
	}
	others := slices.DeleteFunc(slices.Clone(a.seen), func(seen string) bool { return seen == started })
	a.seen = append(others[max(0, len(others)+1-maxServers):], started)
	return nil
}

// readStartTime returns when the API server that answers has started. It is among the few metrics about the server's health.
func readStartTime(ctx context.Context, conn *member.Conn) (started string, err error) {
	request := member.Request{AsGateway: true, Budgeted: true, Path: "/metrics/slis", Accept: "text/plain"}
	err = exchange(ctx, conn, request, serverTimeout, func(resp *http.Response, _ *time.Timer) error {
		text, err := io.ReadAll(io.LimitReader(resp.Body, maxSmallReply))
		if err != nil {
			return err
		}
		_, rest, _ := bytes.Cut(text, []byte("\nprocess_start_time_seconds "))
		value, _, whole := bytes.Cut(rest, []byte("\n"))
		seconds, err := strconv.ParseFloat(string(value), 64)
		if err != nil || !whole || seconds <= 0 {
			return errors.New("the API server does not say when it has started")
		}
		started = strconv.FormatFloat(seconds, 'g', -1, 64)
		return nil
	})
	return started, err
}
