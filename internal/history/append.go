package history

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/fleetgate/fleetgate/internal/history/chain"
	"github.com/fleetgate/fleetgate/internal/history/database"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
)

const (
	// A chain is followed by a new one once that costs each of its steps at most startBytesPerStep.
	startBytesPerStep  = 24
	minSteps, maxSteps = 8, 64
	// longChainBytes ends a chain sooner, since each step writes all of it again.
	longChainBytes = 2048

	// An observation may touch a page in each of three trees.
	observationBytes = 3 * 4096
	maxObservations  = 1024
)

// An Observation is a state in which an object has been seen, or its absence.
type Observation struct {
	Stream Stream
	Key    object.Key
	Time   time.Time
	// After is nil if the object is gone. Before, if set, is probably its last recorded state, and saves reading that.
	Before, After *object.Object
	// FinalVersion is the one at which a member has deleted the object, if it told.
	FinalVersion string
	// Silent says that nobody has changed anything: the object has only come into sight, or gone out of it.
	Silent bool
	// AfterGap says that the change was made at some earlier time.
	AfterGap bool
}

// A Head is the last recorded state of an object.
type Head struct {
	Version string
	Gone    bool
	digest  int64
}

// Is reports whether the head is an object's present state. It unpacks that into u.
func (h Head) Is(o *object.Object, u *object.Unpacked) bool {
	if h.Gone || h.Version != o.MemberVersion() {
		return false
	}
	u.Unpack(o)
	return h.digest == digestOf(u.Payload())
}

func digestOf(payload []byte) int64 { return int64(xxhash.Sum64(payload)) }

// Heads returns those of a stream, for the caller to compare with what it sees now.
func (w *Writer) Heads(ctx context.Context, s Stream) (map[object.Key]Head, error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	w.comparing.Insert(s.id())
	heads := map[object.Key]Head{}
	return heads, w.db.Query(ctx, func(rows *sql.Rows) error {
		var name sql.RawBytes
		var h Head
		var gone int64
		err := rows.Scan(&name, &gone, &h.digest, &h.Version)
		_, key, _ := splitName(name)
		h.Gone = gone != 0
		heads[key] = h
		return err
	}, "SELECT name, gone, digest, version FROM history_objects WHERE stream = ?", s.id())
}

// Append records observations, which must be in the order of their times. One that tells nothing new is passed over.
// It returns the number of changes among them.
func (w *Writer) Append(ctx context.Context, observations []Observation) (changes int, _ error) {
	for len(observations) > 0 {
		if err := w.makeRoom(ctx); err != nil {
			return changes, err
		}
		count, size := 0, 0
		for ; count < min(len(observations), maxObservations) && size < w.db.TransactionBytes; count++ {
			if size += observationBytes; observations[count].After != nil {
				size += 2 * observations[count].After.Size()
			}
		}
		b := &batch{Writer: w, objects: map[string]*objectRow{}, blobs: newBlobs()}
		if err := w.update(ctx, func(ctx context.Context, tx database.Runner) (int, error) {
			return b.write(ctx, tx, observations[:count])
		}); err != nil {
			return changes, err
		}
		observations, changes = observations[count:], changes+len(b.log)
	}
	return changes, nil
}

// objectRow is a row of history_objects.
type objectRow struct {
	id, stream, gone, start int64
	name                    []byte
	head                    Head
	chain                   chain.Chain
	changed                 bool
}

// batch is one transaction of Append.
type batch struct {
	*Writer
	tx      database.Runner
	objects map[string]*objectRow
	blobs   *blobs
	changed []*objectRow
	chains  [][]any
	log     []logEntry
	bytes   int

	before, after object.Unpacked
	classifier    classifier
}

func (b *batch) write(ctx context.Context, tx database.Runner, observations []Observation) (int, error) {
	b.tx = tx
	rows, err := b.load(ctx, observations)
	for i := 0; i < len(rows) && err == nil; i++ {
		err = b.observe(ctx, rows[i], observations[i])
	}
	if err != nil {
		return 0, err
	}
	var objects [][]any
	for _, o := range b.changed {
		objects, b.bytes = append(objects, []any{o.id, o.name, o.stream, o.gone, o.head.digest, o.head.Version, o.start, []byte(o.chain)}), b.bytes+len(o.chain)
	}
	log, logBytes := logRows(b.log)
	blobBytes, err := b.blobs.store(ctx, tx, b.encoder.Compressor)
	for _, insert := range []struct {
		text string
		rows [][]any
	}{
		{"INSERT INTO history_objects VALUES " + database.Batch + " ON CONFLICT (id) DO UPDATE SET " +
			"gone = excluded.gone, digest = excluded.digest, version = excluded.version, start = excluded.start, data = excluded.data", objects},
		{"INSERT INTO history_chains VALUES " + database.Batch, b.chains},
		{"INSERT INTO history_log VALUES " + database.Batch, log},
	} {
		if err == nil {
			err = tx.ExecBatch(ctx, insert.text, insert.rows)
		}
	}
	return b.bytes + logBytes + blobBytes, err
}

// load returns the row of each observation's object. One that is not stored yet has no ID.
func (b *batch) load(ctx context.Context, observations []Observation) ([]*objectRow, error) {
	rows, names := make([]*objectRow, len(observations)), [][]any{}
	for i, seen := range observations {
		name := seen.Stream.nameOf(seen.Key)
		if rows[i] = b.objects[string(name)]; rows[i] == nil {
			rows[i] = &objectRow{name: name, stream: seen.Stream.id(), head: Head{Gone: true}}
			b.objects[string(name)], names = rows[i], append(names, []any{name})
		}
	}
	return rows, b.tx.QueryBatch(ctx, func(rows *sql.Rows) error {
		var name sql.RawBytes
		var read objectRow
		if err := rows.Scan(&name, &read.id, &read.gone, &read.head.digest, &read.head.Version, &read.start, (*[]byte)(&read.chain)); err != nil {
			return err
		}
		o := b.objects[string(name)]
		read.name, read.stream, read.head.Gone = o.name, o.stream, read.gone != 0
		*o = read
		return nil
	}, "SELECT name, id, gone, digest, version, start, data FROM history_objects WHERE name IN "+database.Batch, names)
}

// observe adds the steps that lead from an object's last recorded state to the one that was seen.
func (b *batch) observe(ctx context.Context, o *objectRow, seen Observation) error {
	switch {
	case seen.After == nil && o.head.Gone, seen.After != nil && o.head.Is(seen.After, &b.after):
		return nil
	case seen.After == nil:
		b.end(o, seen)
		return nil
	}
	b.after.Unpack(seen.After)
	if o.head.Gone {
		b.begin(o, seen)
		return nil
	}
	before, err := b.lastPayload(ctx, o, seen.Before)
	if errors.Is(err, chain.ErrDamaged) { // the states from here on can still be right
		seen.Silent = true
		b.begin(o, seen)
		return nil
	} else if err != nil {
		return err
	}
	from, to := object.PayloadText(before), b.after.Text()
	if !bytes.Equal(jsonscan.Find(from, "metadata", "uid"), jsonscan.Find(to, "metadata", "uid")) {
		b.end(o, seen)
		b.begin(o, seen)
		return nil
	}
	step := chain.Step{Kind: chain.Updated, Version: seen.After.MemberVersion()}
	switch {
	case seen.Silent, step.Version == o.head.Version && bytes.Equal(from, to): // at most its table row differs
		step.Kind = chain.Found
	case !IsSecret(seen.Stream.Type.Resource) && b.classifier.sameButStatus(from, to):
		if step.StatusOnly = true; isHeartbeat(seen.Stream.Type.Resource, from, to) {
			return nil
		}
	}
	b.extend(o, seen, step, before)
	return nil
}

// lastPayload returns that of an object's head.
func (b *batch) lastPayload(ctx context.Context, o *objectRow, likely *object.Object) ([]byte, error) {
	if likely != nil && o.head.Is(likely, &b.before) {
		return b.before.Payload(), nil
	}
	hash, _, err := o.chain.Blobs()
	if err != nil {
		return nil, err
	}
	base, err := b.blobs.read(ctx, b.tx, b.replay.Compressor, hash)
	if err != nil {
		return nil, err
	}
	b.replay.Start(base)
	for step, err := range o.chain.Steps(o.start) {
		if err == nil {
			err = b.replay.Apply(step)
		}
		if err != nil {
			return nil, err
		}
	}
	return b.replay.Payload()
}

// stamp gives a step its time, and notes it in the log if it is a change.
func (b *batch) stamp(o *objectRow, seen Observation, step *chain.Step) {
	b.newest = (max(seen.Time.UnixNano(), b.newest+1, b.through+1) + 1) &^ 1
	step.Time, step.AfterGap = b.newest, seen.AfterGap
	if o.id == 0 {
		b.serial++
		o.id, b.bytes = b.serial, b.bytes+rowBytes+len(o.name)
	}
	if !o.changed {
		o.changed, b.changed, b.bytes = true, append(b.changed, o), b.bytes-len(o.chain)
	}
	if step.Kind.IsChange() {
		namespace, _, _ := seen.Key.Split()
		b.log = append(b.log, logEntry{time: step.Time, object: o.id, typ: seen.Stream.Type.id, namespace: hashNamespace(namespace), statusOnly: step.StatusOnly})
	}
}

func (b *batch) begin(o *objectRow, seen Observation) {
	step := chain.Step{Kind: chain.Created, Version: seen.After.MemberVersion()}
	if seen.Silent {
		step.Kind = chain.Found
	}
	b.stamp(o, seen, &step)
	b.startChain(o, seen.After, step)
}

func (b *batch) end(o *objectRow, seen Observation) {
	step := chain.Step{Kind: chain.Deleted, Version: o.head.Version}
	if seen.Silent {
		step.Kind = chain.Dropped
	} else if seen.FinalVersion != "" {
		step.Version = seen.FinalVersion
	}
	b.stamp(o, seen, &step)
	last, _, _ := o.measure()
	o.chain, o.gone, o.head = b.encoder.Append(o.chain, step, step.Time-last, nil, nil), step.Time, Head{Version: step.Version, Gone: true}
}

// extend adds a step to the state in b.after, and then starts a new chain if that is due.
func (b *batch) extend(o *objectRow, seen Observation, step chain.Step, before []byte) {
	b.stamp(o, seen, &step)
	last, steps, intact := o.measure()
	after := b.after.Payload()
	o.chain, o.head = b.encoder.Append(o.chain, step, step.Time-last, before, after), Head{Version: step.Version, digest: digestOf(after)}
	startBytes := len(after) / 4 // a base of its own, compressed
	if seen.After.Base() != nil {
		startBytes = seen.After.Size()
	}
	_, layout, _ := o.chain.Blobs()
	if steps >= maxSteps || steps >= minSteps && steps*startBytesPerStep >= startBytes || len(o.chain) > longChainBytes+2*startBytes ||
		!intact || layout != b.blobs.layoutOf(seen.After).hash {
		b.startChain(o, seen.After, chain.Step{Kind: chain.Found, Time: step.Time + 1, Version: step.Version})
	}
}

// measure returns the time of the last step in an object's chain, and the number of steps.
func (o *objectRow) measure() (last int64, steps int, intact bool) {
	for step, err := range o.chain.Steps(o.start) {
		if err != nil {
			return last, steps, false
		}
		last, steps = step.Time, steps+1
	}
	return last, steps, true
}

// startChain ends an object's chain, if it has one, and starts one with the state in b.after. That is stored as the
// cache has it, so the pods of a workload share their base on disk too.
func (b *batch) startChain(o *objectRow, after *object.Object, first chain.Step) {
	if o.chain != nil {
		packed := b.encoder.Pack(o.chain)
		b.chains, b.bytes = append(b.chains, []any{first.Time, o.id, o.start, []byte(packed)}), b.bytes+rowBytes+len(packed)
	}
	payload := b.after.Payload()
	var base chain.Hash
	var delta []byte
	if after.Base() != nil {
		base, delta = b.blobs.use(b.blobs.baseOf(after.Base())), after.Delta()
	} else {
		base = b.blobs.use(b.blobs.add(payload))
	}
	o.chain = b.encoder.AppendDelta(chain.New(base, b.blobs.use(b.blobs.layoutOf(after))), first, 0, delta, payload)
	o.start, o.gone, o.head = first.Time, 0, Head{Version: first.Version, digest: digestOf(payload)}
}
