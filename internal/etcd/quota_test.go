package etcd

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	etcdpaths "go.etcd.io/etcd/server/v3/storage/datadir"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2/ktesting"
)

// Sixteen values fill the quota.
const testQuota, valueBytes = 2 << 20, 128 << 10

type quotaRig struct {
	*Quota
	t   *testing.T
	dir string
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openQuota(t *testing.T, dir string) quotaRig {
	t.Helper()
	server, client := open(t, dir)
	log := ktesting.NewLogger(ktesting.NopTL{}, ktesting.NewConfig(ktesting.BufferLogs(true)))
	return quotaRig{NewQuota(server, client, testQuota, log), t, dir}
}

func (r quotaRig) reopen() quotaRig {
	_ = r.client.Close()
	r.server.Close()
	return openQuota(r.t, r.dir)
}

func (r quotaRig) run() {
	var running sync.WaitGroup
	running.Go(func() { r.Run(r.t.Context()) })
	r.t.Cleanup(running.Wait)
}

func (r quotaRig) logged(text string) int {
	return strings.Count(r.log.GetSink().(ktesting.Underlier).GetBuffer().String(), text)
}

func (r quotaRig) await(what string, done func() bool) {
	r.t.Helper()
	if wait.PollUntilContextTimeout(r.t.Context(), 20*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) { return done(), nil }) != nil {
		r.t.Fatalf("%s did not happen; %d of %d bytes are in use", what, r.database.SizeInUse(), r.database.Size())
	}
}

func valueOf(n int) string { return fmt.Sprint(n, strings.Repeat("x", valueBytes)) }

// fill writes the values from 0 to n-1, in turn to some keys, and does not ask for room.
func (r quotaRig) fill(n, keys int) {
	r.t.Helper()
	for i := range n {
		_, err := r.client.Put(r.t.Context(), fmt.Sprint(i%keys), valueOf(i))
		must(r.t, err)
	}
	r.database.ForceCommit()
}

func (r quotaRig) want(key, value int) {
	r.t.Helper()
	found, err := r.client.Get(r.t.Context(), fmt.Sprint(key))
	if err != nil || len(found.Kvs) != 1 || string(found.Kvs[0].Value) != valueOf(value) {
		r.t.Errorf("key %d does not hold value %d (error: %v)", key, value, err)
	}
}

func (r quotaRig) raise(alarm etcdserverpb.AlarmType) {
	r.t.Helper()
	server := r.server.etcd.Server
	_, err := server.Alarm(r.t.Context(), &etcdserverpb.AlarmRequest{Action: etcdserverpb.AlarmRequest_ACTIVATE, MemberID: uint64(server.MemberID()), Alarm: alarm})
	must(r.t, err)
}

func TestHistoryNeverRefusesAWrite(t *testing.T) {
	r := openQuota(t, t.TempDir())
	const writers, writes = 4, 30
	var all sync.WaitGroup
	for key := range writers {
		all.Go(func() {
			for i := range writes {
				err := r.Admit(t.Context())
				if err == nil {
					_, err = r.client.Put(t.Context(), fmt.Sprint(key), valueOf(i))
				}
				if err != nil {
					t.Error(err)
				}
				r.database.ForceCommit() // the size shows only what is committed
			}
		})
	}
	all.Wait()
	if _, err := r.client.Get(t.Context(), "0", clientv3.WithRev(2)); !errors.Is(err, rpctypes.ErrCompacted) {
		t.Errorf("a read of the first revision got %v; want it compacted", err)
	}
	for key := range writers {
		r.want(key, writes-1)
	}
}

func TestObjectsThatFillTheQuotaAreNamedUntilSomeAreDeleted(t *testing.T) {
	r := openQuota(t, t.TempDir())
	r.fill(20, 20)
	r = r.reopen()
	_, err := NextRun(t.Context(), r.client, "registry")
	must(t, err)
	r.run()
	r.await("the line in the log", func() bool { return r.logged("is full") > 0 })
	for range 3 {
		var status *apierrors.StatusError
		if err := r.Admit(t.Context()); !errors.As(err, &status) || status.ErrStatus.Code != 507 || !strings.Contains(err.Error(), "fill the 2Mi") {
			t.Fatalf("got %v; want a 507 that names the quota", err)
		}
	}
	_, err = r.client.Delete(t.Context(), "1", clientv3.WithPrefix())
	must(t, err)
	must(t, r.Admit(t.Context()))
	if full, room := r.logged("is full"), r.logged("has room again"); full != 1 || room != 1 {
		t.Errorf("the log says %d times that etcd is full, and %d times that it has room; want each once", full, room)
	}
	r.want(9, 9)
}

func TestRunClearsAlarmsAndLeavesASmallDatabaseAlone(t *testing.T) {
	r := openQuota(t, t.TempDir())
	r.fill(4, 2)
	r.run()
	// Each cleared alarm shows that a pass has begun, so the second shows that one has ended.
	for pass := 1; pass <= 2; pass++ {
		r.raise(etcdserverpb.AlarmType_NOSPACE)
		r.await("clearing the alarm", func() bool { return r.logged("Cleared") == pass })
	}
	if _, err := r.client.Get(t.Context(), "0", clientv3.WithRev(2)); err != nil || r.logged("Defragmented") > 0 {
		t.Errorf("far from the quota, a read of the first revision got %v, after %d defragmentations", err, r.logged("Defragmented"))
	}
}

func TestRunMakesRoomBeforeTheQuotaIsReached(t *testing.T) {
	r := openQuota(t, t.TempDir())
	r.fill(40, 2)
	r.limit = 52 * valueBytes
	r.run()
	r.await("the defragmentation", func() bool { return r.logged("Defragmented") > 0 && r.database.Size() < testQuota })
	r.want(0, 38)
	r.want(1, 39)
}

func TestDisarmClearsAStoredAlarmAndNoOtherKind(t *testing.T) {
	r := openQuota(t, t.TempDir())
	r.fill(1, 1)
	r.raise(etcdserverpb.AlarmType_NOSPACE)
	r = r.reopen()
	if _, err := NextRun(t.Context(), r.client, "registry"); !errors.Is(err, rpctypes.ErrNoSpace) {
		t.Fatalf("with the alarm set, a write got %v", err)
	}
	must(t, r.Disarm(t.Context()))
	_, err := NextRun(t.Context(), r.client, "registry")
	must(t, err)
	r.want(0, 0)

	r.raise(etcdserverpb.AlarmType_CORRUPT)
	must(t, r.Disarm(t.Context()))
	if left := r.server.etcd.Server.Alarms(); len(left) != 1 {
		t.Errorf("the alarms are %v; want CORRUPT", left)
	}
}

func TestFullDiskCostsOnlyTheDefragmentation(t *testing.T) {
	r := openQuota(t, t.TempDir())
	r.fill(40, 2)
	must(t, r.Admit(t.Context()))

	// The disk fills after it was measured. A limit on the size of files does that without a privilege.
	var usual syscall.Rlimit
	must(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &usual))
	must(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Max: usual.Max}))
	err := r.defragment(t.Context())
	must(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &usual))
	if left, _ := filepath.Glob(etcdpaths.ToBackendFileName(r.dir) + ".*"); err == nil || len(left) > 0 {
		t.Errorf("the defragmentation returned %v, and left %v; want an error and no file", err, left)
	}

	r.diskRoom = func() (int64, error) { return diskReserve, nil }
	if err := r.defragment(t.Context()); err == nil || !strings.Contains(err.Error(), "has 128Mi free") || !r.fragmented() {
		t.Errorf("without room the defragmentation returned %v; want it left undone", err)
	}
	must(t, r.Admit(t.Context()))
	r.fill(1, 1)
	r = r.reopen()
	r.want(0, 0)
	r.want(1, 39)
}
