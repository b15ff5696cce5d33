package faults

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync/atomic"

	clientv3 "go.etcd.io/etcd/client/v3"
	clientsnapshot "go.etcd.io/etcd/client/v3/snapshot"
	"go.etcd.io/etcd/etcdutl/v3/snapshot"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"

	"github.com/fleetgate/fleetgate/test/faults/history"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

const registryPrefix = "/registry/"

// storage is a member's etcd. It records every change there, so that the truth depends on neither
// the gateway nor the API server.
type storage struct {
	journal *journal
	cluster string
	etcd    *fleettest.Etcd

	// These belong to one period of reading.
	client   *clientv3.Client
	done     chan error
	revision atomic.Int64
	// states is used by the reading goroutine while there is one.
	states map[history.Key]state
}

// state is an object in etcd. The zero value is none.
type state struct {
	uid     string
	stamp   history.Stamp
	version int64
}

func (s *storage) config() clientv3.Config {
	return clientv3.Config{Endpoints: []string{s.etcd.URL}, Logger: zap.NewNop()}
}

// startReading records how the content differs from what was read last, and then follows it.
func (s *storage) startReading(ctx context.Context) (err error) {
	if s.client, err = clientv3.New(s.config()); err != nil {
		return err
	}
	all, err := s.client.Get(ctx, registryPrefix, clientv3.WithPrefix())
	if err != nil {
		return err
	}
	found := map[history.Key]state{}
	for _, kv := range all.Kvs {
		if k, now, ok := s.decode(kv.Key, kv.Value, kv.ModRevision); ok {
			found[k] = now
		}
	}
	// An object that was deleted and made again since a snapshot is another one.
	for k, old := range s.states {
		if old.uid != "" && old.uid != found[k].uid {
			s.note(k, state{}, true)
		}
	}
	for k, now := range found {
		if now != s.states[k] {
			s.note(k, now, true)
		}
	}
	s.revision.Store(all.Header.Revision)
	changes := s.client.Watch(context.WithoutCancel(ctx), "", clientv3.WithPrefix(), clientv3.WithRev(all.Header.Revision+1))
	s.done = make(chan error, 1)
	go func() { s.done <- s.read(changes) }()
	return nil
}

func (s *storage) read(changes clientv3.WatchChan) error {
	for batch := range changes {
		if batch.CompactRevision != 0 {
			return fmt.Errorf("read the etcd of %s: %w", s.cluster, batch.Err())
		}
		for _, e := range batch.Events {
			if k, now, ok := s.decode(e.Kv.Key, e.Kv.Value, e.Kv.ModRevision); ok {
				s.note(k, now, false)
			}
			s.revision.Store(e.Kv.ModRevision)
		}
	}
	return nil
}

// decode returns the object that an etcd key holds, if it is one of the workload's.
func (s *storage) decode(key, value []byte, revision int64) (history.Key, state, bool) {
	parts := strings.Split(strings.TrimPrefix(strings.TrimPrefix(string(key), registryPrefix), widgetGroup+"/"), "/")
	if len(parts) != 3 || parts[1] != shop && parts[1] != depot && parts[1] != vault {
		return history.Key{}, state{}, false
	}
	var d document
	_ = json.Unmarshal(value, &d) // a deletion has no value, and so no stamp
	return history.Key{Resource: parts[0], Cluster: s.cluster, Namespace: parts[1], Name: parts[2]}, state{d.Metadata.UID, d.Metadata.Annotations.Stamp, revision}, true
}

func (s *storage) note(k history.Key, now state, imposed bool) {
	uid := cmp.Or(now.uid, s.states[k].uid)
	s.states[k] = now
	s.journal.record(func(h *history.History) {
		h.Changes = append(h.Changes, history.Change{Key: k, Stamp: now.stamp, UID: uid, Version: now.version, At: s.journal.now(), Imposed: imposed})
	})
}

// catchUp waits until every change so far is recorded, and returns the last one's revision.
func (s *storage) catchUp(ctx context.Context) (int64, error) {
	current, err := s.client.Get(ctx, registryPrefix)
	if err != nil {
		return 0, err
	}
	return current.Header.Revision, fleettest.Await(ctx, recoveryTimeout, func() error {
		if s.revision.Load() < current.Header.Revision {
			return fmt.Errorf("the changes in %s are read up to revision %d of %d", s.cluster, s.revision.Load(), current.Header.Revision)
		}
		return nil
	})
}

func (s *storage) stopReading(ctx context.Context) error {
	if s.done == nil {
		return nil
	}
	_, err := s.catchUp(ctx)
	_ = s.client.Close()
	err = errors.Join(err, <-s.done)
	s.done = nil
	return err
}

func (s *storage) compact(ctx context.Context) error {
	revision, err := s.catchUp(ctx)
	if err == nil {
		_, err = s.client.Compact(ctx, revision)
	}
	return err
}

// save writes a snapshot, and returns its path.
func (s *storage) save(ctx context.Context) (string, error) {
	path := s.etcd.Dir + ".snapshot"
	_, err := clientsnapshot.SaveWithVersion(ctx, zap.NewNop(), s.config(), path)
	return path, err
}

// replace starts the etcd anew from a snapshot, or empty for "". Its API server must be down.
func (s *storage) replace(ctx context.Context, from string) error {
	if err := s.stopReading(ctx); err != nil {
		return err
	}
	s.etcd.Stop()
	if err := os.RemoveAll(s.etcd.Dir); err != nil {
		return err
	}
	if usual := embed.NewConfig(); from != "" {
		err := snapshot.NewV3(zap.NewNop()).Restore(snapshot.RestoreConfig{
			SnapshotPath: from, OutputDataDir: s.etcd.Dir, Name: usual.Name, PeerURLs: []string{embed.DefaultInitialAdvertisePeerURLs},
			InitialCluster: usual.InitialCluster, InitialClusterToken: usual.InitialClusterToken,
		})
		if err != nil {
			return err
		}
	}
	if err := s.etcd.Start(ctx); err != nil {
		return err
	}
	return s.startReading(ctx)
}
