package faults

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/faults/history"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

// storeKind is where the gateway of a run keeps its record of changes.
type storeKind string

const (
	// embeddedStore has one gateway. Its etcd is outside it, so that it can outlive a full disk.
	embeddedStore storeKind = "embedded"
	// sharedStore has two replicas.
	sharedStore storeKind = "PostgreSQL"
)

// archive is a run in which the recorder and its store fail, and the members do not.
type archive struct {
	*pair
	// postgres and its relays, one for each replica, are those of sharedStore.
	postgres *fleettest.Postgres
	relays   []*fleettest.Relay

	historian *historian
	scribes   []*scribe
}

// runArchive has each mishap once, or goes on for o.Duration. If the run could not go on, the history ends at that
// point, beside the error.
func runArchive(ctx context.Context, o Options, store storeKind) (*history.History, error) {
	lab, err := fleettest.Start(ctx)
	if err != nil {
		return nil, err
	}
	a := &archive{pair: &pair{journal: newJournal(o), lab: lab}}
	defer a.close()
	a.history.Bounds = history.Bounds{Wait: 2 * time.Second, Notice: 14 * time.Second, Slack: o.Slack}
	if err = a.start(ctx, store); err == nil {
		err = a.play(ctx, mishaps(store, o.Light))
	}
	for _, m := range a.members {
		err = errors.Join(err, m.stopReading(ctx))
	}
	if err != nil {
		err = fmt.Errorf("%w%s", err, a.logTails())
	}
	return &a.history, err
}

func (a *archive) start(ctx context.Context, store storeKind) (err error) {
	flags := [][]string{{"--record=7d"}}
	if store == sharedStore {
		if flags, err = a.startPostgres(ctx); err != nil {
			return err
		}
	}
	if err := a.pair.start(ctx, flags...); err != nil {
		return err
	}
	binding := fmt.Appendf(nil, `{"metadata":{"name":"rivals"},"roleRef":{"kind":"ClusterRole","name":"holder"},
		"subjects":[{"kind":"User","name":%q},{"kind":"User","name":%q}]}`, fleettest.Alice, fleettest.Bob)
	for _, m := range a.members {
		if err := m.direct.ensure(ctx, http.MethodPost, rbacPath+"clusterrolebindings", binding); err != nil {
			return err
		}
	}
	return nil
}

// startPostgres returns the flags of two replicas, each of which reaches the database through a relay of its own.
func (a *archive) startPostgres(ctx context.Context) (flags [][]string, err error) {
	if a.postgres, err = fleettest.StartPostgres(ctx); err != nil {
		return nil, err
	}
	url, err := a.postgres.NewDatabase(ctx)
	if err != nil {
		return nil, err
	}
	for range 2 {
		relay, err := fleettest.StartRelay(a.postgres.Address)
		if err != nil {
			return nil, err
		}
		a.relays = append(a.relays, relay)
		flags = append(flags, []string{"--record=7d", "--history-url=" + strings.Replace(url, a.postgres.Address, relay.Address, 1)})
	}
	return flags, nil
}

func (a *archive) close() {
	a.pair.close()
	for _, relay := range a.relays {
		relay.Close()
	}
	if a.postgres != nil {
		a.postgres.Close()
	}
}

func (a *archive) play(ctx context.Context, all []mishap) error {
	stop, err := a.startClients(ctx)
	defer stop()
	if err != nil {
		return err
	}
	if err := a.historian.begin(ctx); err != nil {
		return err
	}
	random := rand.New(rand.NewPCG(a.Seed, 3))
	for n, start := 1, a.now(); n == 1 || a.now()-start < a.Duration; n++ {
		random.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
		for _, m := range all {
			// A calm stretch lets the outage begin at any point between two commits.
			pause(ctx, between(random, 2*time.Second, 4*time.Second))
			hold := between(random, time.Second, 5*time.Second)
			if !a.Light && random.IntN(3) == 0 {
				hold = longHold
			}
			if err := a.suffer(ctx, m, hold); err != nil {
				return fmt.Errorf("%s: %w", m.name, err)
			}
		}
	}
	return nil
}

// suffer injects a mishap, holds it, heals it, and asks about its time. One of the recorder itself is held until the leader has changed.
func (a *archive) suffer(ctx context.Context, m mishap, hold time.Duration) error {
	recorder, err := a.awaitRecorder(ctx, a.replicas)
	if err != nil {
		return err
	}
	a.Logf("%s: %s for %s or more; %s records", a.now().Round(time.Second), m.name, hold.Round(time.Second), recorder.name)
	o := history.Outage{Replica: recorder.name, Loss: m.loss, Span: a.since(a.now())}
	heal, err := m.inject(a, recorder)
	if err != nil {
		return err
	}
	if m.loss != history.StoreDeleted { // a deletion may show at once, while a process may run until it has ended
		o.Start = a.now()
	}
	pause(ctx, hold)
	others := slices.DeleteFunc(slices.Clone(a.replicas), func(r *replica) bool { return r == recorder })
	if m.loss.OfStore() {
		err = a.awaitPresent(ctx)
	} else if len(others) > 0 {
		if _, err = a.awaitRecorder(ctx, others); err == nil {
			// The old recorder is to come back to a record that has gone on without it.
			pause(ctx, hold)
		}
	}
	o.End = a.now()
	if heal != nil {
		err = errors.Join(err, heal(ctx))
	}
	if err != nil {
		return err
	}
	if err := a.awaitServing(ctx); err != nil {
		return err
	}
	return a.historian.review(ctx, o)
}

// awaitRecorder returns the one of some replicas that says that it records.
func (a *archive) awaitRecorder(ctx context.Context, among []*replica) (recorder *replica, _ error) {
	err := fleettest.Await(ctx, recoveryTimeout, func() error {
		var problems []error
		for _, r := range among {
			var report fleet.Report
			err := r.admin.get(ctx, fleet.ReportPath, &report)
			if h := report.History; err == nil && h != nil && h.Recorder && h.Problem == "" {
				recorder = r
				return nil
			}
			problems = append(problems, err, fmt.Errorf("%s does not record: %+v", r.name, report.History))
		}
		return errors.Join(problems...)
	})
	return recorder, err
}

// awaitPresent waits until each replica has served a write, its reads and its event, and has answered about the past.
// A request that the store holds up must not be rescued by the fault's end.
func (a *archive) awaitPresent(ctx context.Context) error {
	for _, s := range a.scribes {
		if err := s.awaitWrite(ctx); err != nil {
			return err
		}
	}
	var asking sync.WaitGroup
	for _, from := range a.historian.sources {
		asking.Go(func() {
			a.historian.recall(ctx, from, history.Recall{At: a.now(), Scope: history.Scope{Resource: configMaps}}, 0)
		})
	}
	asking.Wait()
	return a.historian.awaitWitnesses(ctx)
}
