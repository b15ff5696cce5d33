package etcd

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/storage/backend"
	"golang.org/x/sync/semaphore"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

const (
	// checkInterval is the time between two looks at the database. It is also the history that an
	// early compaction leaves, so that a watcher which keeps up need not list again.
	checkInterval = time.Second
	// compactionAttempts bounds how often a write starts over because others have added history meanwhile.
	compactionAttempts = 3
	// A page counts as free two commits after its last use, if no reader from before is left by then.
	freeingCommits, readerPause = 3, 10 * time.Millisecond
)

// Quota bounds the database of a Server. Call Disarm before the first write, ask Admit before each
// write that can wait for room, and keep Run going.
//
// It takes the place of etcd's own quota. That counts history and free pages as data, and then refuses
// every write, also those without which a gateway can neither start nor remove an agent's Cluster.
type Quota struct {
	server   *Server
	database backend.Backend
	client   *clientv3.Client
	limit    int64
	log      klog.Logger
	// diskRoom returns the free bytes on the database's disk.
	diskRoom func() (int64, error)

	turn *semaphore.Weighted // guards full, and holds further writes back while one makes room
	full finding
}

// finding says when, and at which revision, the objects alone were found to fill the quota. The zero value is none.
type finding struct {
	at       time.Time
	revision int64
}

// NewQuota returns a quota of limit bytes. client must lead to server.
func NewQuota(server *Server, client *clientv3.Client, limit int64, log klog.Logger) *Quota {
	return &Quota{
		server: server, database: server.etcd.Server.Backend(), client: client, limit: limit, log: log,
		diskRoom: server.diskRoom, turn: semaphore.NewWeighted(1),
	}
}

// Disarm clears the NOSPACE alarm, which a database keeps from a run under etcd's own quota. It leaves other alarms alone.
func (q *Quota) Disarm(ctx context.Context) error {
	for _, alarm := range q.server.etcd.Server.Alarms() {
		if alarm.Alarm != etcdserverpb.AlarmType_NOSPACE {
			continue
		}
		if _, err := q.client.AlarmDisarm(ctx, (*clientv3.AlarmMember)(alarm)); err != nil {
			return fmt.Errorf("clear the NOSPACE alarm of the embedded etcd: %w", err)
		}
		q.log.Info("Cleared the NOSPACE alarm of the embedded etcd")
	}
	return nil
}

// Admit returns nil once the database is below its quota, and drops all history if it takes that.
// If the objects alone fill the quota, it returns a Status that says so.
func (q *Quota) Admit(ctx context.Context) error {
	if err := q.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer q.turn.Release(1)
	found := q.full
	for attempt := 0; q.database.SizeInUse() >= q.limit; attempt++ {
		revision := q.revision()
		if attempt == compactionAttempts || revision == found.revision && time.Since(found.at) < checkInterval {
			return q.refuseLocked(found)
		}
		if err := q.compact(ctx, revision); err != nil {
			return err
		}
		found = finding{time.Now(), revision}
	}
	if q.full != (finding{}) {
		q.log.Info("The embedded etcd has room again")
	}
	q.full = finding{}
	return nil
}

func (q *Quota) refuseLocked(found finding) error {
	err := apistatus.Errorf(http.StatusInsufficientStorage, "InsufficientStorage",
		"the gateway's own objects take %s, and fill the %s that its embedded etcd may hold; delete Secrets, Clusters or ResourceRegistries that you do not need, or raise --max-etcd-bytes",
		inUnits(q.database.SizeInUse()), inUnits(q.limit))
	if q.full == (finding{}) {
		q.log.Error(err, "The embedded etcd is full, so callers can only read and delete the gateway's own objects")
	}
	q.full = found
	return err
}

// Run makes room before writes have to wait for it, and gives free space back to the disk, until ctx ends.
func (q *Quota) Run(ctx context.Context) {
	earlier := q.revision()
	var least int64 // the fewest bytes in use since the last compaction
	var nextDefragmentation time.Time
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		err, used := q.Disarm(ctx), q.database.SizeInUse()
		least = min(least, used)
		// Without a tenth of growth there is too little history to be worth the watchers' lists.
		if used >= q.highMark() && used-least >= q.limit/10 {
			err = errors.Join(err, q.compact(ctx, earlier))
			_ = q.Admit(ctx) // for its line in the log
			least = q.database.SizeInUse()
		}
		if q.fragmented() && time.Now().After(nextDefragmentation) {
			if failure := q.defragment(ctx); failure != nil {
				err, nextDefragmentation = errors.Join(err, failure), time.Now().Add(defragmentationRetry)
			}
		}
		if err != nil && ctx.Err() == nil {
			q.log.Error(err, "Maintenance of the embedded etcd failed, and will be repeated")
		}
		earlier = q.revision()
	}, checkInterval)
}

// highMark is the size from which the database is kept small.
func (q *Quota) highMark() int64 { return q.limit / 4 * 3 }

func (q *Quota) revision() int64 { return q.server.etcd.Server.KV().Rev() }

// compact drops the history before a revision, and returns once the size in use shows that.
func (q *Quota) compact(ctx context.Context, revision int64) error {
	if _, err := q.client.Compact(ctx, revision, clientv3.WithCompactPhysical()); err != nil && !errors.Is(err, rpctypes.ErrCompacted) {
		return fmt.Errorf("compact the embedded etcd: %w", err)
	}
	for range freeingCommits {
		if !wakeup.Sleep(ctx, readerPause) {
			return context.Cause(ctx)
		}
		q.database.ForceCommit()
	}
	return nil
}

// inUnits writes a size as the flags take it, rounded up to whole KiB or, if it is large, MiB.
func inUnits(bytes int64) string {
	unit := int64(1 << 10)
	if bytes >= 10<<20 {
		unit = 1 << 20
	}
	return resource.NewQuantity((bytes+unit-1)/unit*unit, resource.BinarySI).String()
}
