package etcd

import (
	"context"
	"fmt"
	"syscall"
	"time"
)

const (
	// defragmentationRetry is the pause after a defragmentation that failed or had no room.
	defragmentationRetry = time.Minute
	// diskReserve is what a defragmentation leaves free: the next file of etcd's log, and the steps in which
	// both databases grow. etcd ends the process if it cannot write to its log.
	diskReserve = 128 << 20
)

// fragmented reports whether a defragmentation is worth its cost. It blocks every read and write while it
// copies the pages in use, and new writes fill the free pages without it.
func (q *Quota) fragmented() bool {
	size := q.database.Size()
	free := size - q.database.SizeInUse()
	return size >= q.highMark() && free >= size/2 || size > q.limit && free >= size/4
}

// defragment shrinks the database's file. etcd writes a copy, and renames it only once it is whole.
func (q *Quota) defragment(ctx context.Context) error {
	room, err := q.diskRoom()
	if err != nil {
		return fmt.Errorf("measure the disk of the embedded etcd: %w", err)
	}
	before, start := q.database.Size(), time.Now()
	if needed := q.database.SizeInUse() + diskReserve; room < needed {
		return fmt.Errorf("defragmenting the embedded etcd needs %s on its disk, which has %s free; make room there", inUnits(needed), inUnits(room))
	}
	if _, err := q.client.Defragment(ctx, q.server.Endpoint()); err != nil {
		return fmt.Errorf("defragment the embedded etcd: %w", err)
	}
	q.log.Info("Defragmented the embedded etcd", "before", inUnits(before), "after", inUnits(q.database.Size()), "took", time.Since(start).Round(time.Millisecond))
	return nil
}

func (s *Server) diskRoom() (int64, error) {
	var disk syscall.Statfs_t
	err := syscall.Statfs(s.etcd.Server.Cfg.DataDir, &disk)
	return int64(disk.Bavail * uint64(disk.Bsize)), err
}
