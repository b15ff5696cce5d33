package faults

import (
	"context"
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"

	"github.com/fleetgate/fleetgate/internal/datadir"
)

// damageCheckpoint stops the gateway, which writes its checkpoint, and spoils each file of that.
func damageCheckpoint(_ context.Context, t target) (repair, error) {
	if err := t.gateway.Stop(); err != nil {
		return nil, err
	}
	folder, turn := filepath.Join(t.gateway.DataDir, datadir.CheckpointFolder), t.random.IntN(3)
	spoiled := 0
	err := filepath.WalkDir(folder, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		spoiled++
		return spoil(path, turn+spoiled, t.random)
	})
	if err == nil && spoiled == 0 {
		err = errors.New("the gateway has left no checkpoint")
	}
	return t.gateway.Start, err
}

// spoil deletes a file, truncates it or changes one of its bits, by turns.
func spoil(path string, turn int, random *rand.Rand) error {
	content, err := os.ReadFile(path)
	if err != nil || len(content) == 0 || turn%3 == 0 {
		return errors.Join(err, os.Remove(path))
	}
	if at := random.IntN(len(content)); turn%3 == 1 {
		content = content[:at]
	} else {
		content[at] ^= 1 << random.IntN(8)
	}
	return os.WriteFile(path, content, 0o600)
}
