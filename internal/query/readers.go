package query

import (
	"context"
	"iter"
	"sync"
	"time"

	"github.com/fleetgate/fleetgate/internal/object"
)

const (
	// A reader gets this many neighbouring rows at a time, so that it meets siblings one after another.
	blockRows = 1024
	// It fetches this many from memory at once, and looks at the clock after them.
	stepRows = 16
)

// A Reader takes in some of the rows of a scan. It belongs to one goroutine.
type Reader interface {
	// Read may unpack the row's object into u, which it must not keep.
	Read(row Row, u *object.Unpacked) error
	// Flush is called after its last row.
	Flush() error
}

// Scan gives each row to one of several Readers, which take turns on the cores with all other scans. It holds few rows
// at a time, however many there are. The first error, or the end of ctx, stops it.
func (c *Compiler) Scan(ctx context.Context, rows iter.Seq[Row], newReader func() Reader) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	// One block is being filled, and each reader may have one in hand and one waiting.
	full, spare := make(chan []Row, cap(c.cores)), make(chan []Row, 2*cap(c.cores)+1)
	var readers sync.WaitGroup
	started := 0
	send := func(block []Row) {
		if started < cap(c.cores) {
			started++
			reader := newReader()
			readers.Go(func() {
				for block := range full {
					c.cores.read(ctx, stop, block, reader)
					spare <- block[:0]
				}
				if err := reader.Flush(); err != nil {
					stop(err)
				}
			})
		}
		full <- block
	}
	var block []Row
	for row := range rows {
		if block = append(block, row); len(block) < blockRows {
			continue
		}
		send(block)
		select {
		case block = <-spare:
		default:
			block = make([]Row, 0, blockRows)
		}
		if ctx.Err() != nil {
			break
		}
	}
	send(block)
	close(full)
	readers.Wait()
	return context.Cause(ctx)
}

// read gives rows to a reader, in turns on a core.
func (c cores) read(ctx context.Context, stop context.CancelCauseFunc, rows []Row, reader Reader) {
	for len(rows) > 0 && ctx.Err() == nil {
		select {
		case u := <-c:
			for start := time.Now(); len(rows) > 0 && time.Since(start) < scanTurn; rows = rows[min(stepRows, len(rows)):] {
				if err := readStep(rows[:min(stepRows, len(rows))], reader, u); err != nil {
					stop(err)
					break
				}
			}
			c <- u
		case <-ctx.Done():
		}
	}
}

func readStep(rows []Row, reader Reader, u *object.Unpacked) error {
	for _, row := range rows {
		u.Prefetch(row.Object)
	}
	for _, row := range rows {
		if err := reader.Read(row, u); err != nil {
			return err
		}
	}
	return nil
}
