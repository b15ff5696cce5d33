package faults

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/fleetgate/fleetgate/test/faults/history"
)

func TestPromisesOfRevocationsAndFreezes(t *testing.T) {
	t.Parallel()
	o := optionsFromFlags(t)
	judgeOrders(t, o, singleActs(o.Light), history.Killed, history.CutOff, history.AllCutOff)
}

// A replica whose peer has no etcd or no process now cannot conclude that the peer has confirmed nothing since the cut.
func TestOrdersHoldOnAStrandedReplica(t *testing.T) {
	t.Parallel()
	o := optionsFromFlags(t)
	o.Duration = 0
	judgeOrders(t, o, strandingActs(), history.Stranded, history.Killed)
}

func judgeOrders(t *testing.T, o Options, acts []act, losses ...history.Loss) {
	h, err := runOrders(t.Context(), o, acts)
	if err != nil {
		t.Error(err)
	}
	if h == nil {
		return
	}
	t.Logf("%d revocations, %d freezes, %d requests, %d watches, %d changes in the members", len(h.Revocations), len(h.Freezes), len(h.Attempts), len(h.Watches), len(h.Changes))
	requireOutages(t, h, losses...)
	requireShown(t, history.JudgeOrders(h))
}

func TestActsFollowTheirSeed(t *testing.T) {
	names := func(seed uint64, light bool) (all []string) {
		for _, a := range deal(rand.New(rand.NewPCG(seed, 0)), singleActs(light), light) {
			all = append(all, a.name)
		}
		return all
	}
	if first := names(7, false); len(first) != len(singleActs(false)) || !slices.Equal(first, names(7, false)) || slices.Equal(first, names(8, false)) {
		t.Errorf("the seeds 7, 7 and 8 gave\n%q\n%q\n%q", first, names(7, false), names(8, false))
	}
	light := deal(rand.New(rand.NewPCG(7, 0)), singleActs(true), true)
	if i := slices.IndexFunc(light, func(a act) bool { return a.long }); len(light) != 4 || i != 3 {
		t.Errorf("a light run has %q, want three short acts and then a long one", names(7, true))
	}
}
