package etcd

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/storage/backend"
	etcdpaths "go.etcd.io/etcd/server/v3/storage/datadir"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.uber.org/zap"
	"k8s.io/apiserver/pkg/storage/storagebackend"

	"github.com/fleetgate/fleetgate/internal/datadir"
)

// A replacement is built beside the database. The rename from the first suffix to the second commits it.
const partialSuffix, completeSuffix = ".partial", ".complete"

// Exists reports whether Start would find a database in dir.
func Exists(dir string) (bool, error) {
	for _, folder := range []string{dir, dir + completeSuffix} {
		if _, err := os.Stat(etcdpaths.ToMemberDir(folder)); !errors.Is(err, fs.ErrNotExist) {
			return err == nil, err
		}
	}
	return false, nil
}

// Use starts the database in dir for the length of one call.
func Use(ctx context.Context, dir string, call func(*clientv3.Client) error) error {
	server, err := Start(ctx, dir)
	if err != nil {
		return err
	}
	defer server.Close()
	return WithClient(storagebackend.TransportConfig{ServerList: []string{server.Endpoint()}}, call)
}

// Replace puts a new database, which fill writes, in place of any in dir. All revisions before the given
// one count as compacted in it. The old one is never opened, so it may be damaged. However Replace ends,
// the next Start finds the whole of one or the other. The caller must hold dir's parent exclusively.
func Replace(ctx context.Context, dir string, revision int64, fill func(*clientv3.Client) error) error {
	partial := filepath.Clean(dir) + partialSuffix
	if err := errors.Join(finishReplacing(dir), os.RemoveAll(partial)); err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(partial) }()
	empty, err := Start(ctx, partial)
	if err != nil {
		return err
	}
	empty.Close()
	if err := skipTo(partial, revision); err != nil {
		return err
	}
	if err := Use(ctx, partial, fill); err != nil {
		return err
	}
	if err := datadir.Rename(partial, filepath.Clean(dir)+completeSuffix); err != nil {
		return err
	}
	return finishReplacing(dir)
}

// skipTo records a compaction in a stopped database, which then counts on from that revision.
func skipTo(dir string, revision int64) error {
	database := backend.NewDefaultBackend(zap.NewNop(), etcdpaths.ToBackendFileName(dir))
	mvcc.SetScheduledCompact(database.BatchTx(), revision)
	mvcc.SetFinishedCompact(database.BatchTx(), revision)
	database.ForceCommit()
	return database.Close()
}

// finishReplacing moves a committed replacement, if there is one, into place.
func finishReplacing(dir string) error {
	complete := filepath.Clean(dir) + completeSuffix
	if _, err := os.Stat(complete); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	return datadir.Rename(complete, dir)
}
