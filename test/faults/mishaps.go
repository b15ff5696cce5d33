package faults

import (
	"context"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/fleetgate/fleetgate/test/faults/history"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

const (
	// storeLatency is added to each piece of data on the way to a slow PostgreSQL, and back.
	storeLatency = 400 * time.Millisecond
	// suspension is the time that a process is given to stop, which it does some time after the signal.
	suspension = 200 * time.Millisecond
)

// mishap is a fault of the replica that records, or of its store.
type mishap struct {
	name   string
	loss   history.Loss
	inject func(a *archive, recorder *replica) (repair, error)
}

// mishaps returns those that a store can have. A light run has one change of leader, and one fault for each way in which
// PostgreSQL can be missing.
func mishaps(store storeKind, light bool) []mishap {
	killed, stopped := mishap{"the recorder is killed", history.Killed, killRecorder}, mishap{"the recorder is stopped", history.Stopped, stopRecorder}
	if store == embeddedStore {
		return append(diskMishaps(), killed, stopped, mishap{"the store's file is deleted", history.StoreDeleted, deleteRecordersFile})
	}
	few := []mishap{
		killed,
		{"PostgreSQL is stopped", history.StoreDown, stopPostgres},
		{"PostgreSQL is silent", history.StoreStalled, func(a *archive, _ *replica) (repair, error) { return silence(a.relays...), nil }},
	}
	if light {
		return few
	}
	return append(few,
		stopped,
		mishap{"the recorder is suspended", history.Suspended, suspendRecorder},
		mishap{"the recorder loses etcd", history.CutOff, func(_ *archive, r *replica) (repair, error) { return silence(r.etcd), nil }},
		mishap{"PostgreSQL is slow", history.StoreStalled, slowPostgres},
		mishap{"the recorder's commits go unanswered", history.StoreDown, cutRecordersConnections},
	)
}

func killRecorder(_ *archive, r *replica) (repair, error) {
	r.gateway.Kill()
	return r.gateway.Start, nil
}

func stopRecorder(_ *archive, r *replica) (repair, error) { return r.gateway.Start, r.gateway.Stop() }

// suspendRecorder leaves a replica that wakes up in the belief that it still leads.
func suspendRecorder(_ *archive, r *replica) (repair, error) {
	pid := r.gateway.PID()
	err := syscall.Kill(pid, syscall.SIGSTOP)
	time.Sleep(suspension)
	return func(context.Context) error { return syscall.Kill(pid, syscall.SIGCONT) }, err
}

func deleteRecordersFile(_ *archive, r *replica) (repair, error) {
	return nil, os.Remove(recordFile(r.gateway))
}

func stopPostgres(a *archive, _ *replica) (repair, error) {
	a.postgres.Stop()
	return a.postgres.Start, nil
}

func slowPostgres(a *archive, _ *replica) (repair, error) {
	slow := func(latency time.Duration) {
		for _, relay := range a.relays {
			relay.Slow(latency)
		}
	}
	slow(storeLatency)
	return simply(func() { slow(0) }), nil
}

// cutRecordersConnections breaks them while they are slow, so that the recorder may not know whether its last commit took effect.
func cutRecordersConnections(a *archive, r *replica) (repair, error) {
	relay := a.relays[slices.Index(a.replicas, r)]
	relay.Slow(storeLatency)
	return simply(func() {
		relay.Cut()
		relay.Slow(0)
	}), nil
}

func silence(relays ...*fleettest.Relay) repair {
	for _, relay := range relays {
		relay.Silence()
	}
	return simply(func() {
		for _, relay := range relays {
			relay.Restore()
		}
	})
}
