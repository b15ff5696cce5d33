package replicas

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"k8s.io/klog/v2"

	"github.com/fleetgate/fleetgate/internal/wakeup"
)

// SilencePath is where a replica tells the others how long it has not heard from etcd.
const SilencePath = "/fleetgate/replica"

// These add up to less than the 10 s in which a revocation holds on every replica.
const (
	// askAfter is the silence after which a replica asks the others.
	askAfter = 4 * time.Second
	// margin is by how much two silences differ that began with the same outage.
	margin = 2500 * time.Millisecond
	// doubtFor lets a replica find etcd again that the others have found just before it.
	doubtFor    = 2 * time.Second
	askInterval = 250 * time.Millisecond
	askTimeout  = 1500 * time.Millisecond
)

// Isolation finds out whether this replica has lost etcd while others may still change what is stored there.
// It would then miss their revocations and guards. If all have lost etcd, nothing can change, and all go on serving.
type Isolation struct {
	Group *Group
	// Silence returns how long ago etcd last confirmed what this replica knows.
	Silence func() time.Duration
	// Peers reaches the other replicas.
	Peers http.RoundTripper

	isolated atomic.Bool
}

// SilenceReport is the answer at SilencePath.
type SilenceReport struct {
	Silence time.Duration `json:"silenceNanoseconds"`
}

// Report returns what this replica answers at SilencePath.
func (i *Isolation) Report() SilenceReport { return SilenceReport{i.Silence()} }

// Isolated reports whether this replica may have missed a change.
func (i *Isolation) Isolated() bool { return i.isolated.Load() }

// Run keeps Isolated current until ctx ends.
func (i *Isolation) Run(ctx context.Context) error {
	var doubted time.Time
	var behind bool // stays true even if the replica that said so goes away
	for wakeup.Sleep(ctx, askInterval) {
		asked, unknown := time.Now(), false
		if i.Silence() < askAfter {
			behind = false
		} else if !behind {
			behind, unknown = i.askAll(ctx)
		}
		if !behind && !unknown {
			doubted = time.Time{}
		} else if doubted.IsZero() {
			doubted = asked
		}
		now := !doubted.IsZero() && time.Since(doubted) >= doubtFor
		if i.isolated.Swap(now) != now {
			klog.FromContext(ctx).Info("Whether this replica refuses callers, for lack of etcd, has changed", "refuses", now)
		}
	}
	return nil
}

// askAll reports whether another replica has heard from etcd since this one has, and whether one that may be running has not said.
func (i *Isolation) askAll(ctx context.Context) (behind, unknown bool) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	var later, unanswered atomic.Bool
	var asking sync.WaitGroup
	for _, peer := range i.Group.State().Replicas {
		if peer == i.Group.Self {
			continue
		}
		asking.Go(func() {
			own := i.Silence()
			switch silence, err := i.ask(ctx, peer); {
			case errors.Is(err, syscall.ECONNREFUSED): // it has ended
			case err != nil:
				unanswered.Store(true)
			case silence+margin < own:
				later.Store(true)
			}
		})
	}
	asking.Wait()
	return later.Load(), unanswered.Load()
}

func (i *Isolation) ask(ctx context.Context, peer Replica) (time.Duration, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+peer.Address+SilencePath, nil)
	if err != nil {
		return 0, err
	}
	resp, err := i.Peers.RoundTrip(req)
	if err != nil {
		return 0, err
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode != http.StatusOK {
		return 0, errors.New(resp.Status)
	}
	var reply SilenceReport
	err = json.NewDecoder(io.LimitReader(resp.Body, 1<<10)).Decode(&reply)
	return reply.Silence, err
}
