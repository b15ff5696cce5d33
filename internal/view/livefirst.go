package view

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// All members together are first asked for firstObjects, and each for at least minFirstChunk.
	firstObjects, minFirstChunk = 2 * maxChunk, 4
	// Helm's Secrets have up to a megabyte each, and a member encodes a whole page before it sends any.
	firstSecrets = 8
	// In a fleet of more than manyMembers, leadingMembers are asked up to a headStart before the others.
	manyMembers, leadingMembers, headStart = 32, 4, 250 * time.Millisecond
)

// firstRound asks every member without knowing the size of its objects. Members send what they were
// asked for whether it is read or not, so in a large fleet a few go first. Their objects size the
// others' chunks, and a list that has no room is refused before those have sent anything.
type firstRound struct {
	*round
	members         int
	begun, finished atomic.Int64
	// released ends when the others may be asked.
	released context.Context
	release  context.CancelFunc
	// fitting is how many objects those are asked for at most.
	fitting func() int

	objects, bytes atomic.Int64 // of the leading members
}

func newFirstRound(ro *round, members int) *firstRound {
	f := &firstRound{round: ro, members: members}
	f.released, f.release = context.WithTimeout(ro.starved, headStart)
	f.fitting = sync.OnceValue(func() int {
		if f.finished.Load() == 0 {
			return minFirstChunk
		} else if objects := f.objects.Load(); objects > 0 {
			return int(min(max(ro.share*objects/max(f.bytes.Load(), 1), 1), maxChunk))
		}
		return maxChunk
	})
	return f
}

func (f *firstRound) read(ctx context.Context, r *memberReader, from *cursor, limit int) (*chunk, error) {
	limit = min(limit, max(firstObjects/f.members, minFirstChunk))
	if r.request.is("secrets") {
		limit = min(limit, firstSecrets)
	}
	turn := f.begun.Add(1)
	if f.members > manyMembers && turn > leadingMembers {
		<-f.released.Done()
		return f.round.read(ctx, r, from, min(limit, f.fitting()))
	}
	ch, err := f.round.read(ctx, r, from, limit)
	f.objects.Add(int64(ch.seen))
	f.bytes.Add(ch.received)
	if f.finished.Add(1) == leadingMembers {
		f.release()
	}
	return ch, err
}
