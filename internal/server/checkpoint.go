package server

import (
	"context"

	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/checkpoint"
	"github.com/fleetgate/fleetgate/internal/datadir"
	"github.com/fleetgate/fleetgate/internal/member"
)

// withCheckpoint returns the worker that runs the cache, from the data folder's checkpoint if there is one, and
// those that save it, which must end first. dir may be nil.
func withCheckpoint(ctx context.Context, o *Options, dir *datadir.Dir, members *member.Set, c *cache.Cache) (run worker, save []worker) {
	if dir == nil {
		return c.Run, nil
	}
	keeper := checkpoint.Open(ctx, checkpoint.Options{Folder: dir.Path(datadir.CheckpointFolder), Interval: o.CheckpointInterval, Members: members, Cache: c})
	return func(ctx context.Context) error {
		keeper.Load(ctx)
		return c.Run(ctx)
	}, []worker{keeper.Run}
}
