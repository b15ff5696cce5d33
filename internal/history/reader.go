package history

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/history/chain"
	"github.com/fleetgate/fleetgate/internal/history/database"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

const (
	// A read waits up to commitWait for the writer to reach its time, unless that has been silent for SilentAfter.
	commitWait  = 2 * time.Second
	commitPoll  = 10 * time.Millisecond
	SilentAfter = 5 * time.Second

	// A reader takes so many rows, or bytes of them, at a time.
	chunkRows, chunkBytes = 256, 1 << 20
	// It fetches so many blobs at once, and keeps so many bytes of them.
	blobsAhead, keptBlobBytes = 32, 2 << 20
	// All readers share so many blobs of up to so many bytes.
	sharedBlobs, sharedBlobBytes = 1024, 16 << 10

	// ReaderBytes is about what a reader holds while it yields objects.
	ReaderBytes = chunkBytes + 2*keptBlobBytes
)

// reader is what a Moment and a Window share. It belongs to one goroutine. Its errors are Statuses.
//
// It needs no transaction, since nothing that lies before the last commit ever changes. It may only be pruned.
type reader struct {
	*catalog
	store *Store
	db    *database.DB
	meta  meta
	// earliest is the first time that the reader needs.
	earliest int64

	replay    chain.Replay
	blobs     map[chain.Hash][]byte
	blobBytes int
	origins   map[originKey]origin
}

type originKey struct {
	typ    *Type
	layout chain.Hash
}

type origin struct {
	*object.Origin
	importer *object.Importer
}

// newReader waits for the writer to reach a time.
func (s *Store) newReader(ctx context.Context, through int64) (_ *reader, err error) {
	r := &reader{store: s, replay: chain.Replay{Compressor: s.compressor}, blobs: map[chain.Hash][]byte{}, origins: map[originKey]origin{}}
	limited, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	r.db, err = s.database()
	for began := time.Now(); err == nil; {
		r.meta, err = readMeta(limited, r.db.Runner)
		isSilent := r.meta.through > 0 && time.Since(timeOf(r.meta.through)) > SilentAfter
		if r.meta.through >= through || isSilent || time.Since(began) > commitWait {
			break
		}
		wakeup.Signal(s.wanted)
		wakeup.Sleep(limited, commitPoll)
	}
	if err == nil {
		r.catalog, err = s.catalogAt(limited, r.db.Runner, r.meta.catalog)
	}
	if err == nil && r.meta.through == 0 {
		return nil, apistatus.Unavailable("nothing has been recorded yet; \"fleetgate status\" tells more")
	}
	return r, r.failed(ctx, err)
}

// failed returns the Status for an error, which may be nil. The cause may name the database, and so is for administrators.
func (r *reader) failed(ctx context.Context, err error) error {
	if err == nil || errors.As(err, new(apierrors.APIStatus)) {
		return err
	} else if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	r.store.readFailure.Store(&failure{err, time.Now()})
	return apistatus.Unavailable("the history cannot be read now; \"fleetgate status\" tells why")
}

// errBeforeSpan refuses a time that the history does not reach.
func (r *reader) errBeforeSpan(at int64) error {
	// The start is rounded up, so that it can be used as it stands.
	return apistatus.BadRequest("the history does not reach back to %s; it spans %s to %s", timeOf(at).Format(time.RFC3339),
		timeOf(r.store.reach(r.meta)).Add(time.Second-1).Format(time.RFC3339), timeOf(max(r.meta.through, r.store.reach(r.meta))).Add(time.Second-1).Format(time.RFC3339))
}

// exchange runs some queries, and fails if what they were after may have been pruned meanwhile.
func (r *reader) exchange(ctx context.Context, queries func(context.Context) error) error {
	limited, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	err := queries(limited)
	if err == nil {
		err = r.db.Query(limited, database.Into(&r.meta.since), "SELECT since FROM history_meta")
	}
	if err == nil && r.meta.since > r.earliest {
		return r.errBeforeSpan(r.earliest)
	}
	return r.failed(ctx, err)
}

// storedChain is one of an object's chains.
type storedChain struct {
	stream Stream
	key    object.Key
	start  int64
	chain  chain.Chain
}

// streamOf returns that of an object's row. Its parts are nil if they are newer than the reader.
func (r *reader) streamOf(name []byte) (Stream, object.Key) {
	typ, key, cluster := splitName(name)
	return Stream{r.types[typ], r.clusters[cluster]}, key
}

// open has the replay start on the first of some chains, and returns how its payloads are read. The others are needed next.
func (r *reader) open(ctx context.Context, chains []storedChain) (origin, error) {
	c := chains[0]
	base, layoutHash, err := c.chain.Blobs()
	if err != nil {
		return origin{}, err
	}
	if r.blobBytes > keptBlobBytes && r.blobs[base] == nil {
		r.blobs, r.blobBytes = map[chain.Hash][]byte{}, 0
	}
	if !r.has(base) || !r.has(layoutHash) {
		if err := r.exchange(ctx, func(ctx context.Context) error { return r.fetchBlobs(ctx, chains) }); err != nil {
			return origin{}, err
		}
	}
	if r.blobs[base] == nil {
		return origin{}, chain.ErrDamaged
	}
	r.replay.Start(r.blobs[base])
	key := originKey{c.stream.Type, layoutHash}
	o, known := r.origins[key]
	if !known {
		var l layout
		if err := json.Unmarshal(r.blobs[layoutHash], &l); err != nil {
			return o, err
		}
		o = origin{&object.Origin{Type: c.stream.Type.objects}, object.NewImporter(c.stream.Type.objects, l.Rules)}
		if o.Columns, err = o.importer.ReadColumns(l.Columns); err != nil {
			return o, err
		}
	}
	if cluster := c.stream.Cluster.Name; o.Cluster != cluster {
		o.Origin = &object.Origin{Type: o.Type, Cluster: cluster, Columns: o.Columns}
	}
	r.origins[key] = o
	return o, nil
}

// has reports whether a blob is at hand, and takes it from the shared ones if need be.
func (r *reader) has(hash chain.Hash) bool {
	if r.blobs[hash] == nil {
		if shared, ok := r.store.blobs.Get(hash); ok {
			r.blobs[hash], r.blobBytes = shared.([]byte), r.blobBytes+len(shared.([]byte))
		}
	}
	return r.blobs[hash] != nil
}

func (r *reader) fetchBlobs(ctx context.Context, chains []storedChain) error {
	var wanted [][]any
	asked := map[chain.Hash]bool{}
	for i := 0; i < len(chains) && len(wanted) < blobsAhead-1; i++ {
		base, layout, _ := chains[i].chain.Blobs()
		for _, hash := range []chain.Hash{base, layout} {
			if !asked[hash] && !r.has(hash) {
				asked[hash], wanted = true, append(wanted, []any{hash[:]})
			}
		}
	}
	base, layout, _ := chains[0].chain.Blobs()
	return r.db.QueryBatch(ctx, func(rows *sql.Rows) error {
		var name, stored sql.RawBytes
		if err := rows.Scan(&name, &stored); err != nil {
			return err
		}
		hash := chain.Hash(name)
		if r.blobBytes > 2*keptBlobBytes && hash != base && hash != layout {
			return nil
		}
		content, err := r.replay.Decompress(stored)
		r.blobs[hash], r.blobBytes = content, r.blobBytes+len(content)
		if err == nil && len(content) <= sharedBlobBytes {
			r.store.blobs.Add(hash, content)
		}
		return err
	}, "SELECT hash, data FROM history_blobs WHERE hash IN "+database.Batch, wanted)
}

// object returns the state that the replay has reached.
func (r *reader) object(o origin, key object.Key, version string) (object.Object, error) {
	payload, err := r.replay.Payload()
	if err != nil {
		return object.Object{}, err
	}
	namespace, name, _ := key.Split()
	return o.importer.ReadPayload(o.Origin, namespace, name, version, payload)
}

// nameRange returns the bounds of the rows of a type in a namespace, or in all for "", that may have a name.
func nameRange(t *Type, namespace, name string) (from, to []byte) {
	var prefix object.Key
	if name != "" && (namespace != "" || !t.Namespaced) {
		prefix = object.NamePrefix(namespace, name)
	} else if namespace != "" {
		prefix = object.NamespacePrefix(namespace)
	}
	return t.prefix(prefix), append(t.prefix(prefix), 0xff) // no UTF-8 has that byte
}
