package checkpoint

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"time"

	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/object"
)

// typeReader reads one type's file.
type typeReader struct {
	frames   *frameReader
	importer *object.Importer

	clusters map[string]*readCluster // by the member's ID
	demand   cache.Demand
	columns  *object.Columns // nil unless a save has named some
	// savedAt is the time of the last save that is whole, or else that of the file.
	savedAt time.Time

	// open is the cluster whose changes are being read, or nil. They count once its positions follow.
	open    *savedCluster
	deleted []object.Key
	added   []object.Object
}

// readCluster is a cluster's objects as the file has them so far.
type readCluster struct {
	positions cache.Positions
	objects   []object.Object
	// deleted says how many objects had been read when a key was last deleted. Those of them that have the key are gone.
	deleted map[object.Key]int
}

// read returns each member's objects and positions, by its ID.
func (r *typeReader) read(ctx context.Context) (map[string]cache.Saved, error) {
	r.clusters = map[string]*readCluster{}
	for {
		kind, content, err := r.frames.next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err == nil {
			err = r.take(kind, content)
		}
		if err := errors.Join(err, context.Cause(ctx)); err != nil {
			return nil, err
		}
	}
	saved := make(map[string]cache.Saved, len(r.clusters))
	for id, c := range r.clusters {
		c.dropDeleted()
		for i := range c.objects {
			if err := errors.Join(r.importer.Finish(&c.objects[i]), context.Cause(ctx)); err != nil {
				return nil, err
			}
		}
		saved[id] = cache.Saved{Positions: c.positions, Objects: c.objects, Columns: r.columns, At: r.savedAt}
	}
	return saved, nil
}

func (r *typeReader) take(kind frameKind, content []byte) (err error) {
	switch inCluster := r.open != nil; {
	case kind == frameDictionary && !inCluster:
		return r.importer.AddDictionary(content)
	case kind == frameSave && !inCluster:
		var moment savedMoment
		if err = json.Unmarshal(content, &moment); err == nil && moment.Columns != nil {
			r.columns, err = r.importer.ReadColumns(moment.Columns)
		}
		r.savedAt, r.demand = moment.Time, moment.Demand
	case kind == frameCluster && !inCluster:
		r.open = &savedCluster{}
		err = json.Unmarshal(content, r.open)
	case kind == frameDeleted && inCluster:
		r.deleted = append(r.deleted, object.Key(content))
	case kind == frameObjects && inCluster:
		r.added, err = r.importer.Read(r.added, r.open.Name, content)
	case kind == framePositions && inCluster:
		var positions cache.Positions
		err = json.Unmarshal(content, &positions)
		r.commit(positions)
	default:
		err = errDamaged
	}
	return err
}

func (r *typeReader) commit(positions cache.Positions) {
	id := r.open.Member
	c := r.clusters[id]
	if c == nil {
		c = &readCluster{deleted: map[object.Key]int{}}
		r.clusters[id] = c
	}
	for _, key := range r.deleted {
		c.deleted[key] = len(c.objects)
	}
	c.positions, c.objects = positions, append(c.objects, r.added...)
	if len(positions) == 0 {
		delete(r.clusters, id)
	} else if len(c.deleted)*8 > len(c.objects) {
		c.dropDeleted()
	}
	r.open, r.deleted, r.added = nil, r.deleted[:0], r.added[:0]
}

func (c *readCluster) dropDeleted() {
	if len(c.deleted) == 0 {
		return
	}
	kept := c.objects[:0]
	for i := range c.objects {
		if i >= c.deleted[c.objects[i].Key()] {
			kept = append(kept, c.objects[i])
		}
	}
	clear(c.objects[len(kept):])
	clear(c.deleted)
	c.objects = kept
}
