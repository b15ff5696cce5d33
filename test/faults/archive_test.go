package faults

import (
	"testing"

	"github.com/fleetgate/fleetgate/test/faults/history"
)

func TestPromisesOfThePast(t *testing.T) {
	t.Parallel()
	o := optionsFromFlags(t)
	stores := []storeKind{sharedStore}
	// A light run leaves the embedded store to TestPromises.
	if !o.Light {
		stores = append(stores, embeddedStore)
	}
	for _, store := range stores {
		t.Run(string(store), func(t *testing.T) {
			t.Parallel()
			o := o
			o.Logf = t.Logf
			judgeArchive(t, o, store)
		})
	}
}

func judgeArchive(t *testing.T, o Options, store storeKind) {
	h, err := runArchive(t.Context(), o, store)
	if err != nil {
		t.Error(err)
	}
	if h == nil {
		return
	}
	t.Logf("%d changes in the members, %d reads of the past, %d reports of changes", len(h.Changes), len(h.Recalls), len(h.Accounts))
	var losses []history.Loss
	for _, m := range mishaps(store, o.Light) {
		losses = append(losses, m.loss)
	}
	requireOutages(t, h, losses...)
	requireShown(t, append(history.JudgePast(h), history.JudgePresent(h)))
}
