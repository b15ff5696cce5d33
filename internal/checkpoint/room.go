package checkpoint

import (
	"context"
	"io"

	"github.com/fleetgate/fleetgate/internal/datadir"
)

// checkRoom returns an error unless the reserve is still free after that many more bytes.
func (k *Keeper) checkRoom(bytes int64) error {
	free, err := k.freeBytes(k.folder)
	if err != nil {
		return err
	}
	return datadir.CheckRoom(free, bytes)
}

// writerFunc lets a function stand before each write.
type writerFunc func([]byte) (int, error)

func (w writerFunc) Write(p []byte) (int, error) { return w(p) }

// guarded returns a writer that fails once ctx has ended, and before it would use up the reserve.
func (k *Keeper) guarded(ctx context.Context, out io.Writer) io.Writer {
	return writerFunc(func(p []byte) (int, error) {
		if err := ctx.Err(); err != nil {
			return 0, err
		}
		if err := k.checkRoom(int64(len(p))); err != nil {
			return 0, err
		}
		return out.Write(p)
	})
}
