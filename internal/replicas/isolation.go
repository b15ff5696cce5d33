package replicas

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/klog/v2"

	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/etcd"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

// PositionsPath is where a replica tells the others its Positions.
const PositionsPath = "/fleetgate/replica"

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

// Positions say how current a replica is, for each kind of thing that it must not miss.
type Positions map[string]etcd.Position

// Isolation finds out whether this replica has lost etcd while others could change what is stored there. It may then
// have missed a revocation or a guard. If all have lost etcd and know the same, nothing can change, and all go on serving.
type Isolation struct {
	Group     *Group
	Positions func() Positions
	// Peers reaches the other replicas.
	Peers http.RoundTripper

	isolated atomic.Bool
}

// Isolated reports whether this replica may have missed a change.
func (i *Isolation) Isolated() bool { return i.isolated.Load() }

// Run keeps Isolated current until ctx ends.
func (i *Isolation) Run(ctx context.Context) error {
	var doubted time.Time
	for wakeup.Sleep(ctx, askInterval) {
		if asked := time.Now(); !i.mayBeBehind(ctx) {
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

// mayBeBehind is false while etcd answers, or all other replicas say that they know no more. One that has ended may have made a change before.
func (i *Isolation) mayBeBehind(ctx context.Context) bool {
	own := i.Positions()
	if !slices.ContainsFunc(slices.Collect(maps.Values(own)), func(p etcd.Position) bool { return p.Silence >= askAfter }) {
		return false
	}
	return len(i.askAll(ctx, func(theirs Positions, err error) bool {
		for kind, position := range own {
			if err != nil || position.Silence >= askAfter && (theirs[kind].Silence+margin < position.Silence || theirs[kind].LastChange > position.Applied) {
				return true
			}
		}
		return false
	})) > 0
}

// CheckEnforced returns a Status if a replica runs a release that knows no revocations and guards.
func (i *Isolation) CheckEnforced(ctx context.Context) error {
	if old := i.askAll(ctx, func(_ Positions, err error) bool { return errors.Is(err, errNoPositions) }); len(old) > 0 {
		return apistatus.Unavailable("this is stored, but the replica at %s runs an earlier release, which ignores it; upgrade or stop that replica", old[0].Address)
	}
	return nil
}

var errNoPositions = errors.New("the replica does not serve " + PositionsPath)

// askAll returns the other replicas whose answers match.
func (i *Isolation) askAll(ctx context.Context, matches func(Positions, error) bool) []Replica {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	peers := slices.Clone(i.Group.State().Replicas)
	var asking sync.WaitGroup
	for n, peer := range peers {
		asking.Go(func() {
			if peer == i.Group.Self || !matches(i.ask(ctx, peer)) {
				peers[n] = Replica{}
			}
		})
	}
	asking.Wait()
	return slices.DeleteFunc(peers, func(r Replica) bool { return r == Replica{} })
}

func (i *Isolation) ask(ctx context.Context, peer Replica) (theirs Positions, _ error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+peer.Address+PositionsPath, nil)
	if err != nil {
		return nil, err
	}
	resp, err := i.Peers.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode != http.StatusOK {
		return nil, errNoPositions
	}
	err = json.NewDecoder(io.LimitReader(resp.Body, 4<<10)).Decode(&theirs)
	return theirs, err
}
