package backup

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/storage/storagebackend"

	"github.com/fleetgate/fleetgate/internal/datadir"
	"github.com/fleetgate/fleetgate/internal/etcd"
)

const (
	// restoredRunFile holds the run number that the last restore set, for the next one to stay clear of
	// without opening a database that may be damaged.
	restoredRunFile = "restored-run"
	retryPause      = 100 * time.Millisecond
)

// Place says where a gateway keeps its state: in a data folder, or in an outside etcd.
type Place struct {
	// DataDir holds the embedded etcd. It is not used if Etcd names servers.
	DataDir string
	Etcd    storagebackend.TransportConfig
	Prefix  string
}

// Take returns a backup of the place, whether or not a gateway is running on it.
func (p Place) Take(ctx context.Context) (b *Backup, err error) {
	read := func(client *clientv3.Client) (err error) {
		b, err = take(ctx, client, p.Prefix)
		return err
	}
	if len(p.Etcd.ServerList) > 0 {
		err = useOutside(p.Etcd, read)
	} else {
		err = p.useEmbedded(ctx, read)
	}
	return b, err
}

// RestoreOptions say what becomes of a state that is there.
type RestoreOptions struct {
	// Force replaces it.
	Force bool
	// TakeReplaced does what Take does, on a data folder that may be damaged. It is required with Force.
	TakeReplaced func(context.Context, Place) (*Backup, error)
}

var errNoState = errors.New("there was no state to replace")

// Restore gives the place the state in b, less the agents that the state there has removed. It refuses a
// place that is in use and, without Force, one that has a state.
func (p Place) Restore(ctx context.Context, b *Backup, o RestoreOptions) (outcome Outcome, err error) {
	if err := b.checkPrefix(p.Prefix); err != nil {
		return Outcome{}, err
	}
	if len(p.Etcd.ServerList) == 0 {
		return p.restoreEmbedded(ctx, b, o)
	}
	err = useOutside(p.Etcd, func(client *clientv3.Client) (err error) {
		outcome, err = b.restoreShared(ctx, client, p.Prefix, o.Force)
		return err
	})
	return outcome, err
}

func (p Place) restoreEmbedded(ctx context.Context, b *Backup, o RestoreOptions) (Outcome, error) {
	dir, taken, err := p.lockForRestore(o.Force)
	if err != nil {
		return Outcome{}, err
	}
	old, unchecked := &Backup{}, errNoState
	if taken {
		_ = dir.Close() // whoever reads the folder locks it
		if found, err := o.TakeReplaced(ctx, p); err == nil {
			old, unchecked = found, nil
		} else if ctx.Err() != nil {
			return Outcome{}, context.Cause(ctx)
		} else {
			unchecked = fmt.Errorf("the replaced state could not be read (%w)", err)
		}
		if dir, _, err = p.lockForRestore(o.Force); err != nil {
			return Outcome{}, err
		}
	}
	defer func() { _ = dir.Close() }()

	if err := dir.Upgrade(); err != nil {
		return Outcome{}, err
	}
	values, outcome := b.replacing(old)
	outcome.Unchecked = unchecked
	last, _ := os.ReadFile(dir.Path(restoredRunFile)) // only a folder that was restored before has it
	values[etcd.RunKey] = b.nextRun(last)
	// The gateway's own objects have etcd's revisions as their versions. No etcd makes a million a second,
	// so the time is above all that were issued after the backup.
	revision := max(b.Revision, time.Now().UnixMicro()) + 1
	err = etcd.Replace(ctx, dir.Path(datadir.EtcdFolder), revision, func(client *clientv3.Client) error {
		k := keyspace{client, rootOf(p.Prefix)}
		if err := k.inBatches(ctx, nil, k.puts("", values)); err != nil {
			return err
		}
		return datadir.WriteFile(dir.Path(restoredRunFile), values[etcd.RunKey])
	})
	if err != nil {
		return Outcome{}, fmt.Errorf("restore into %s: %w; it holds its old state or the backup's, whole, and the command can be run again", p.DataDir, err)
	}
	return outcome, nil
}

// lockForRestore opens the data folder, and reports whether it has a state.
func (p Place) lockForRestore(force bool) (_ *datadir.Dir, taken bool, _ error) {
	dir, err := p.lock()
	if errors.Is(err, datadir.ErrLocked) {
		return nil, false, fmt.Errorf("a gateway is running on the data folder %s; stop it first, or choose another --data-dir", p.DataDir)
	} else if err != nil {
		return nil, false, err
	}
	taken, err = etcd.Exists(dir.Path(datadir.EtcdFolder))
	if taken && !force {
		err = fmt.Errorf("data folder %s already holds a gateway's state; add --force to replace it, or choose another --data-dir", p.DataDir)
	}
	if err != nil {
		_ = dir.Close()
		return nil, false, err
	}
	return dir, taken, nil
}

// lock opens the data folder, unless root would leave files in it that its owner cannot use.
func (p Place) lock() (*datadir.Dir, error) {
	dir, err := datadir.Open(p.DataDir)
	if err != nil {
		return nil, err
	}
	if info, err := os.Stat(dir.Path()); err == nil && os.Geteuid() == 0 {
		if owner, ok := info.Sys().(*syscall.Stat_t); ok && owner.Uid != 0 {
			_ = dir.Close()
			return nil, fmt.Errorf("data folder %s belongs to user %d, who could not use files that root writes there; run the command as that user", p.DataDir, owner.Uid)
		}
	}
	return dir, nil
}

// useEmbedded reaches the etcd of the gateway that holds the data folder, or else starts it.
func (p Place) useEmbedded(ctx context.Context, call func(*clientv3.Client) error) error {
	if _, err := datadir.CheckFormat(p.DataDir); err != nil {
		return err
	}
	folder := filepath.Join(p.DataDir, datadir.EtcdFolder)
	if found, err := etcd.Exists(folder); err != nil {
		return err
	} else if !found {
		return fmt.Errorf("data folder %s holds no gateway's state; give the --data-dir or the --etcd-servers that the gateway has", p.DataDir)
	}
	// A gateway that is starting or stopping holds the folder and does not listen.
	var dir *datadir.Dir
	var endpoint string
	var findErr error
	err := wait.PollUntilContextTimeout(ctx, retryPause, callTimeout, true, func(context.Context) (_ bool, err error) {
		dir, err = p.lock()
		if !errors.Is(err, datadir.ErrLocked) {
			return true, err
		}
		endpoint, findErr = etcd.Find(ctx, folder)
		return findErr == nil, nil
	})
	switch {
	case dir != nil:
		defer func() { _ = dir.Close() }()
		return etcd.Use(ctx, folder, call)
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case wait.Interrupted(err):
		return fmt.Errorf("the gateway on %s has no etcd that answers here: %w; run the command where it runs, or give its --etcd-servers", p.DataDir, findErr)
	case err != nil:
		return err
	}
	return etcd.WithClient(storagebackend.TransportConfig{ServerList: []string{endpoint}}, call)
}

func useOutside(servers storagebackend.TransportConfig, call func(*clientv3.Client) error) error {
	err := etcd.WithClient(servers, call)
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("etcd at %s did not answer in %v; check --etcd-servers and its certificate flags: %w", strings.Join(servers.ServerList, ","), callTimeout, err)
	}
	return err
}
