package backup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/fleetgate/fleetgate/internal/etcd"
	"github.com/fleetgate/fleetgate/internal/registry"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// stateOf returns a state whose every value is text, with n Secrets from the given number on.
func stateOf(text string, first, n int) *Backup {
	b := &Backup{Prefix: registry.EtcdPrefix, Values: map[string][]byte{
		etcd.AuthorityKey: []byte(text), etcd.RunKey: []byte("7"), etcd.RedeemedKey + "/1/a": []byte("used"),
	}}
	for i := range n {
		b.Values[fmt.Sprint(etcd.SecretsKey, "/team/", first+i)] = []byte(text)
	}
	return b
}

func sameState(a, b *Backup) bool {
	first, second := maps.Clone(a.Values), maps.Clone(b.Values)
	delete(first, etcd.RunKey)
	delete(second, etcd.RunKey)
	return maps.EqualFunc(first, second, bytes.Equal)
}

func TestEveryDamageToAFileIsRefused(t *testing.T) {
	want := stateOf("s3cret", 0, 2)
	data, err := want.Encode()
	must(t, err)
	if got, err := Decode(bytes.NewReader(data), "file"); err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("got %v, %v", got, err)
	}
	for i := range data {
		flipped := bytes.Clone(data)
		flipped[i] ^= 4 // an older format number is no damage, since the rest is read alike
		for _, damaged := range [][]byte{flipped, data[:i]} {
			// A damaged format number can pass for a newer one.
			_, err := Decode(bytes.NewReader(damaged), "file")
			if err == nil || !strings.HasPrefix(err.Error(), "file is ") && (i != len(magic) || !strings.HasPrefix(err.Error(), "file has format")) {
				t.Fatalf("damage at byte %d: got %v", i, err)
			}
		}
	}
}

func TestSaveReplacesOnlyBackups(t *testing.T) {
	dir, b := t.TempDir(), stateOf("a", 0, 1)
	path := filepath.Join(dir, "file")
	must(t, b.Save(path))
	must(t, b.Save(path))
	must(t, os.WriteFile(path, []byte("kind: Config"), 0o600))
	for _, taken := range []string{path, dir} {
		if err := b.Save(taken); err == nil || !strings.Contains(err.Error(), "is not a backup") {
			t.Errorf("%s: got %v", taken, err)
		}
	}
}

// cutOff loses its connection after a number of transactions.
type cutOff struct {
	clientv3.KV
	left int
}

func (c *cutOff) Txn(ctx context.Context) clientv3.Txn {
	c.left--
	if c.left < 0 {
		ended, cancel := context.WithCancel(ctx)
		cancel()
		ctx = ended
	}
	return c.KV.Txn(ctx)
}

func TestAnInterruptedRestoreLeavesOneWholeState(t *testing.T) {
	ctx, old, restored := t.Context(), stateOf("old", 0, 150), stateOf("new", 100, pageKeys+10)
	must(t, etcd.Use(ctx, t.TempDir(), func(client *clientv3.Client) error {
		const neighbour = "/registry/secrets/default/of-another-server"
		_, err := client.Put(ctx, neighbour, "kept")
		must(t, err)
		outcomes := map[bool]int{}
		for allowed, failed := 0, true; failed; allowed++ {
			_, err := old.restoreShared(ctx, client, old.Prefix, true)
			must(t, err)
			before, err := take(ctx, client, old.Prefix)
			must(t, err)
			_, err = restored.restoreShared(ctx, &cutOff{client, allowed}, old.Prefix, true)
			failed = err != nil

			var replicas sync.WaitGroup
			var errs [2]error
			for i := range errs {
				replicas.Go(func() { errs[i] = Finish(ctx, client, old.Prefix) })
			}
			replicas.Wait()
			must(t, errors.Join(errs[:]...))
			after, err := take(ctx, client, old.Prefix)
			must(t, err)
			isNew := sameState(after, restored) && runOf(after.Values[etcd.RunKey]) > runOf(before.Values[etcd.RunKey])
			if !isNew && (!failed || !sameState(after, old)) {
				t.Fatalf("after %d transactions, etcd holds neither state: %s", allowed, after.Summary())
			}
			outcomes[isNew]++
		}
		if outcomes[false] < 2 || outcomes[true] < 2 {
			t.Errorf("the cuts did not fall on both sides of the commit: %v", outcomes)
		}
		all, err := client.Get(ctx, "/", clientv3.WithPrefix(), clientv3.WithCountOnly())
		if err == nil && int(all.Count) != len(restored.Values)+2 {
			t.Errorf("etcd has %d keys, want the backup's %d, its time and %s", all.Count, len(restored.Values), neighbour)
		}
		return err
	}))
}

func TestAFolderHoldsOneWholeState(t *testing.T) {
	// No socket can have this path.
	ctx, place := t.Context(), Place{DataDir: filepath.Join(t.TempDir(), "Application Support"), Prefix: registry.EtcdPrefix}
	folder, lastRun := filepath.Join(place.DataDir, "etcd"), uint32(7)
	expect := func(want *Backup) *Backup {
		t.Helper()
		got, err := place.Take(ctx)
		if err != nil || !sameState(got, want) {
			t.Fatalf("the folder does not hold the state %q: %v", want.Values[etcd.AuthorityKey], err)
		}
		return got
	}
	old, large, tooLarge := stateOf("old", 0, 1), stateOf("large", 0, 0), stateOf("too large", 0, 0)
	for _, name := range []string{"/a/a", "/a/b"} {
		large.Values[etcd.SecretsKey+name] = make([]byte, 1400_000)
	}
	tooLarge.Values[etcd.SecretsKey+"/a/a"] = make([]byte, 4<<20)

	force := RestoreOptions{Force: true, TakeReplaced: func(ctx context.Context, p Place) (*Backup, error) { return p.Take(ctx) }}
	for _, b := range []*Backup{large, old} {
		_, err := place.Restore(ctx, b, force)
		must(t, err)
		run := runOf(expect(b).Values[etcd.RunKey])
		if run < lastRun+1000 {
			t.Errorf("the run number went from %d to %d", lastRun, run)
		}
		lastRun = run
	}
	if _, err := place.Restore(ctx, tooLarge, force); err == nil {
		t.Fatal("etcd took a value above its limit")
	}
	expect(old)

	// A restore that is killed after its commit leaves this.
	must(t, os.Rename(folder, folder+".complete"))
	must(t, os.MkdirAll(filepath.Join(folder, "member"), 0o700))
	expect(old)

	dir, err := place.lock()
	must(t, err)
	defer func() { _ = dir.Close() }()
	must(t, etcd.Use(ctx, folder, func(*clientv3.Client) error {
		expect(old)
		return nil
	}))
}
