// Package checkpoint keeps a copy of the cache in a folder, so that a restarted gateway need not list its members
// again, and still has the objects of one that does not answer. Secrets and callers' rights are never written.
//
// Call Open before the set of members gets its first one, and Load before the cache runs. Run then saves the changes
// now and then, and once more at its end. None of them fails: what cannot be read is listed from the members, and
// what cannot be written is deleted, so that no start finds an old copy.
//
// The folder has one file that describes the members, and one for each cached type.
package checkpoint

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/datadir"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

const (
	// loadTimeout bounds how long a slow disk keeps the cache from starting.
	loadTimeout = time.Minute
	// lastSaveTimeout bounds how long the last save delays the end of the process.
	lastSaveTimeout = 10 * time.Second
)

// Options configure a Keeper. All are required.
type Options struct {
	// Folder belongs to the Keeper, which deletes all else in it.
	Folder string
	// Interval is the time between saves. Zero means that there is no checkpoint, and deletes the folder.
	Interval time.Duration
	Members  *member.Set
	Cache    *cache.Cache
}

// Keeper loads and saves one gateway's checkpoint.
type Keeper struct {
	folder    string
	interval  time.Duration
	members   *member.Set
	cache     *cache.Cache
	freeBytes func(folder string) (int64, error)

	// unread are the files that Open has found, and Load reads.
	unread []unreadFile

	// Only the goroutine of Run uses these.
	savedMembers []member.Record
	logs         map[string]*typeLog // by the file's name
	failing      bool
}

type unreadFile struct {
	path   string
	frames *frameReader
	rules  uint64
	into   *cache.Type
}

// Open gives the members their records, and tells the cache which types are about to be loaded.
func Open(ctx context.Context, o Options) *Keeper {
	k := &Keeper{folder: o.Folder, interval: o.Interval, members: o.Members, cache: o.Cache, freeBytes: datadir.FreeBytes}
	if k.interval == 0 {
		k.removeExcept(ctx, nil)
		return k
	}
	path := filepath.Join(k.folder, membersFile)
	records, err := readMembers(path)
	if err != nil {
		// Without the members, no object can be told to be theirs.
		if !errors.Is(err, fs.ErrNotExist) {
			discard(ctx, path, err)
		}
		k.removeExcept(ctx, nil)
		return k
	}
	k.members.Restore(records)
	files, _ := os.ReadDir(k.folder) // a failure is a cold start, and the first save names its cause
	for _, file := range files {
		if path := filepath.Join(k.folder, file.Name()); strings.HasSuffix(path, typeFileSuffix) {
			if err := k.openType(path); err != nil {
				discard(ctx, path, err)
			}
		}
	}
	return k
}

func (k *Keeper) openType(path string) error {
	frames, err := openFrames(path)
	if err != nil {
		return err
	}
	var header savedType
	var into *cache.Type
	if err = frames.nextJSON(frameType, &header); err == nil && filepath.Base(path) != fileName(header.resource()) {
		err = errors.New("the file has another name than its type's")
	}
	if err == nil {
		into, err = k.cache.ExpectSaved(header.resource())
	}
	if err != nil {
		frames.close()
		return err
	}
	k.unread = append(k.unread, unreadFile{path: path, frames: frames, rules: header.Rules, into: into})
	return nil
}

func discard(ctx context.Context, path string, cause error) {
	klog.FromContext(ctx).Info("Ignoring a part of the checkpoint; its objects are listed from the clusters", "file", path, "err", cause)
	_ = os.Remove(path) // the next save replaces it too
}

// Load hands the saved objects to the cache.
func (k *Keeper) Load(ctx context.Context) {
	loading, cancel := context.WithTimeoutCause(ctx, loadTimeout, errors.New("reading the checkpoint takes too long"))
	defer cancel()
	began, objects := time.Now(), 0
	for _, file := range k.unread {
		r := typeReader{frames: file.frames, importer: object.NewImporter(file.into.Objects, file.rules), savedAt: file.frames.modified}
		saved, err := r.read(loading)
		file.frames.close()
		if ctx.Err() != nil {
			continue // the type stays expected, so the last save leaves its file alone
		}
		if err != nil {
			discard(ctx, file.path, err)
		}
		for _, cluster := range saved {
			objects += len(cluster.Objects)
		}
		file.into.Restore(r.demand, saved)
	}
	if len(k.unread) > 0 && ctx.Err() == nil {
		klog.FromContext(ctx).Info("Read the checkpoint", "types", len(k.unread), "objects", objects, "took", time.Since(began).Round(time.Millisecond))
	}
	k.unread = nil
}

// Run saves the cache at each interval, and once more when ctx has ended. The cache must run for longer.
func (k *Keeper) Run(ctx context.Context) error {
	if k.interval == 0 {
		return nil
	}
	// A save that is under way goes on, since starting over would take longer.
	saving, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() {
		wakeup.Sleep(saving, lastSaveTimeout)
		cancel()
	})()
	for more := true; more; {
		more = wakeup.Sleep(ctx, k.interval)
		err := k.save(saving)
		if err != nil && !k.failing {
			klog.FromContext(ctx).Error(err, "Cannot write the checkpoint, so a restart may list the clusters again", "folder", k.folder)
		} else if err == nil && k.failing {
			klog.FromContext(ctx).Info("Writing the checkpoint again", "folder", k.folder)
		}
		k.failing = err != nil
	}
	return nil
}

// save brings the folder up to date, and returns the first failure. One type's failure does not keep the others from being saved.
func (k *Keeper) save(ctx context.Context) (failure error) {
	if !k.cache.Members().Synced {
		return nil // the files may still hold members that are about to be known
	}
	logs := k.logs
	k.logs = map[string]*typeLog{}
	if failure = errors.Join(os.MkdirAll(k.folder, 0o700), k.checkRoom(0)); failure == nil {
		failure = k.saveMembers(ctx)
	}
	if failure != nil {
		k.removeExcept(ctx, nil)
		return failure
	}
	kept := sets.New(membersFile)
	for _, t := range k.cache.Types() {
		name := fileName(t.Resource)
		path, l := filepath.Join(k.folder, name), logs[name]
		var err error
		switch {
		case isSecret(t.Resource):
			continue
		case t.Restoring():
			l = nil
		case l != nil && l.typ == t && l.canAppend(path):
			err = k.appendTo(ctx, l, path)
		default:
			l, err = k.rewrite(ctx, t, path)
		}
		if err == nil {
			k.logs[name] = l
		} else if failure == nil {
			failure = err
		}
		if err == nil || ctx.Err() != nil { // a file that the end of the process has cut short is still of use
			kept.Insert(name)
		}
	}
	k.removeExcept(ctx, kept)
	return failure
}

// removeExcept deletes all in the folder but some files, or with none the folder itself.
func (k *Keeper) removeExcept(ctx context.Context, kept sets.Set[string]) {
	var err error
	if len(kept) == 0 {
		err = os.RemoveAll(k.folder)
	}
	files, _ := os.ReadDir(k.folder)
	for _, file := range files {
		if !kept.Has(file.Name()) {
			err = errors.Join(err, os.RemoveAll(filepath.Join(k.folder, file.Name())))
		}
	}
	if err != nil && !k.failing {
		klog.FromContext(ctx).Error(err, "Cannot delete the outdated parts of the checkpoint", "folder", k.folder)
	}
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
