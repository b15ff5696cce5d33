package checkpoint

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"time"

	"github.com/cespare/xxhash/v2"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/datadir"
	"github.com/fleetgate/fleetgate/internal/object"
)

const (
	// batchBytes is when a batch of objects becomes a frame, which a reader holds in memory.
	batchBytes = 1 << 20
	// A file is written anew once it has grown by half of its first size, and by this much more.
	leastGrowth = 256 << 10
)

// typeLog is what one type's file holds, so that a save need only append the differences.
type typeLog struct {
	typ          *cache.Type
	clusters     map[*cache.Member]loggedCluster
	dictionaries int
	// file is the file as the last save left it, and firstBytes its size when it was written anew.
	file       os.FileInfo
	firstBytes int64

	exporter object.Exporter
}

type loggedCluster struct {
	// entries keep states that the cache has replaced in memory until the next save. They are at most as many as it holds.
	entries   []*store.Entry
	positions uint64 // a hash of their JSON
}

// canAppend reports whether the file at a path is as the last save left it, and has not grown too long.
func (l *typeLog) canAppend(path string) bool {
	now, err := os.Stat(path)
	return err == nil && os.SameFile(now, l.file) && now.Size() == l.file.Size() && now.Size() < l.firstBytes*3/2+leastGrowth
}

// rewrite replaces a type's file by one that holds just its current objects.
func (k *Keeper) rewrite(ctx context.Context, t *cache.Type, path string) (*typeLog, error) {
	if needed := t.Store.Bytes(); k.checkRoom(needed) != nil {
		_ = os.Remove(path) // there may be room for the new file in its place
		if err := k.checkRoom(needed); err != nil {
			return nil, err
		}
	}
	l, r := &typeLog{typ: t, clusters: map[*cache.Member]loggedCluster{}}, t.Resource
	err := datadir.Replace(path, func(out io.Writer) error {
		w := newFrameWriter(k.guarded(ctx, out))
		w.begin()
		return errors.Join(w.writeJSON(frameType, savedType{
			Group: r.GVR.Group, Version: r.GVR.Version, Resource: r.GVR.Resource, Kind: r.Kind, Namespaced: r.Namespaced, Verbs: r.Verbs, Rules: t.Objects.Rules(),
		}), l.writeChanges(w, k.cache.Members()))
	})
	if err == nil {
		l.file, err = os.Stat(path)
	}
	if err != nil {
		return nil, err
	}
	l.firstBytes = l.file.Size()
	return l, nil
}

// appendTo adds the changes since the last save to a type's file. It does not wait for the disk: if the
// machine fails, the file is shorter or damaged, and neither can give a wrong object.
func (k *Keeper) appendTo(ctx context.Context, l *typeLog, path string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	if err = l.writeChanges(newFrameWriter(k.guarded(ctx, file)), k.cache.Members()); err == nil {
		l.file, err = file.Stat()
	}
	return errors.Join(err, file.Close())
}

func (l *typeLog) writeChanges(w *frameWriter, members *cache.MemberList) error {
	moment := savedMoment{Time: time.Now(), Demand: l.typ.Demand(), Columns: l.typ.Columns(func(*store.Cluster) bool { return true })[0].Export()}
	for m := range l.clusters {
		if members.Get(m.Name) != m {
			if err := l.writeCluster(w, m, nil, nil); err != nil {
				return err
			}
		}
	}
	for _, m := range members.Items {
		positions, entries := l.typ.Contents(m)
		if err := l.writeCluster(w, m, positions, entries); err != nil {
			return err
		}
	}
	l.exporter = object.Exporter{}
	return errors.Join(w.writeJSON(frameSave, moment), w.flush())
}

// writeCluster writes how a cluster's contents differ from those in the file, if they do.
func (l *typeLog) writeCluster(w *frameWriter, m *cache.Member, positions cache.Positions, entries []*store.Entry) error {
	logged, isLogged := l.clusters[m]
	if len(positions) == 0 {
		if !isLogged {
			return nil
		}
		delete(l.clusters, m)
		return errors.Join(w.writeJSON(frameCluster, savedCluster{Name: m.Name, Member: m.Link.ID()}), w.writeJSON(framePositions, positions))
	}
	text, err := json.Marshal(positions)
	if err != nil {
		return err
	}
	hash := xxhash.Sum64(text)
	gone, added := sets.New(logged.entries...), entries[:0:0]
	for _, e := range entries {
		if gone.Has(e) {
			gone.Delete(e)
		} else {
			added = append(added, e)
		}
	}
	if len(gone) == 0 && len(added) == 0 && hash == logged.positions {
		return nil
	}
	l.clusters[m] = loggedCluster{entries: entries, positions: hash}

	// The dictionaries are read after the entries, and so include all that those use.
	if len(added) > 0 {
		for _, dictionary := range l.typ.Objects.DictionariesAfter(l.dictionaries) {
			w.write(frameDictionary, dictionary)
			l.dictionaries++
		}
	}
	err = w.writeJSON(frameCluster, savedCluster{Name: m.Name, Member: m.Link.ID()})
	for e := range gone {
		w.write(frameDeleted, []byte(e.Key()))
	}
	for i, e := range added {
		l.exporter.Add(&e.Object)
		if batch := l.exporter.Batch(); len(batch) >= batchBytes || i == len(added)-1 {
			w.write(frameObjects, batch)
			l.exporter.Reset()
		}
	}
	w.write(framePositions, text)
	return errors.Join(err, w.err)
}
