package inventory

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/inventory/source"
)

// prodAndDev has the cluster P at the hosts p and p2, and the cluster D at d.
func prodAndDev(t *testing.T) *world {
	w := newWorld(t, map[string]string{"p": "P", "p2": "P", "d": "D"})
	w.list("prod@p", "dev@d")
	w.label("prod", "env=prod")
	w.label("dev", "env=dev")
	return w
}

const devStays = "dev@d env=dev"

func TestAnAbsentClusterReturnsWithItsSettings(t *testing.T) {
	for _, tc := range []struct{ name, entry, server, want string }{
		{"as it was", "prod@p", "p=P", "prod@p env=prod"},
		{"in another file", "other#prod@p", "p=P", "prod@p env=prod"},
		{"at another address", "prod@p2", "p=", "prod@p2 env=prod"},
		{"under a name that is no DNS label", "shop/api@p2", "p=", "prod@p2 env=prod"},
		{"renamed", "shop@p2", "p=", "shop@p2 env=prod"},
		{"rebuilt", "prod@p", "p=NEW", "prod@p env=prod"},
		{"rebuilt and renamed", "shop@p", "p=NEW", "shop@p env=prod"},
		{"hiding its UID", "prod@p", "p=" + hidden, "prod@p env=prod"},
		{"down", "prod@p", "p=", "prod@p? env=prod"},
		{"as a clone", "prod@p+copy", "p=P", "prod@p env=prod"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			w := prodAndDev(t)
			w.list("dev@d")
			w.expect("absent prod@p env=prod", devStays)
			w.set(tc.server)
			w.list("dev@d", tc.entry)
			w.expect(tc.want, devStays)
		})
	}
}

func TestOnlyWhatUsersSetIsKept(t *testing.T) {
	w := prodAndDev(t)
	w.list("dev@d")
	w.list("dev@d", "prod@p")
	w.label("prod", "env-")
	w.list("dev@d")
	w.expect(devStays)
	w.list("dev@d", "prod@p")
	w.expect("prod@p", devStays)

	// An alias and labels from the source are not a user's.
	w.servers["x"] = "X"
	entry := entryOf("Not_A_Label@x")
	entry.Labels = map[string]string{"from": "source"}
	w.entries = []source.Entry{entryOf("dev@d"), entry}
	w.expect("not-a-label-*@x from=source", devStays)
	w.list("dev@d")
	w.expect(devStays)
}

func TestAMirrorStaysWhileNothingMoreCanBeKept(t *testing.T) {
	w := prodAndDev(t)
	w.maxAbsent = 1
	w.list("dev@d")
	w.list()
	w.expect("absent prod@p env=prod", devStays)
	if len(w.last.unsavable) != 1 {
		t.Errorf("%d mirrors are known to be unsavable", len(w.last.unsavable))
	}
	clear(w.absent)
	w.expect("absent dev@d env=dev")
}

func TestABrokenEntryHasNotMoved(t *testing.T) {
	w := prodAndDev(t)
	w.entries = []source.Entry{entryOf("dev@d"), {ID: "file#prod", Name: "prod", Problem: "its cluster is not defined"}}
	w.expect("prod@ env=prod", devStays)
	w.set("x=X")
	w.list("dev@d", "prod@x")
	w.expect("prod@x", "absent prod@ env=prod", devStays)
}

func TestTheClusterInTheFleetKeepsItsPlace(t *testing.T) {
	w := prodAndDev(t)
	w.list("a@p", "b@p2", "other#prod@P:443/", "prod@p", "dev@d")
	const whole = "prod@p env=prod +b +a +other#prod"
	w.expect(whole, devStays)
	for _, outage := range [][]string{{"p=", "p2="}, {"p=" + hidden}, {"p=P", "p2=P", "prod="}, {"prod=" + asked}} {
		w.set(outage...)
		w.expect(whole, devStays)
	}
}

func TestTheChoiceAmongNewEntries(t *testing.T) {
	for _, tc := range []struct {
		name             string
		entries, servers []string
		want             string
	}{
		{"a plain name", []string{"A/b@p", "z@p2"}, nil, "z@p2 +A/b"},
		{"one that works", []string{"a@p", "Z@p"}, []string{"a="}, "z-*@p +a"},
		{"one that reads the UID", []string{"a@p", "z@p"}, []string{"a=" + hidden}, "z@p +a"},
		{"the first name", []string{"b@p", "a@p2"}, nil, "a@p2 +b"},
		{"one name in two files", []string{"x#a@p", "y#a@p2"}, nil, "a@p +y#a"},
		{"by address alone", []string{"a@h", "b@H:443"}, []string{"h=" + hidden, "H:443=" + hidden}, "a@h +b"},
		{"none that works", []string{"a@gone", "b@gone"}, nil, "a@gone? +b"},
		{"by a third entry's answer", []string{"a@p", "b@p2", "c@p2"}, []string{"c=" + hidden}, "a@p +b +c"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			for range 2 {
				w := newWorld(t, map[string]string{"p": "P", "p2": "P"})
				w.set(tc.servers...)
				w.list(tc.entries...)
				w.expect(tc.want)
				slices.Reverse(tc.entries)
			}
		})
	}
}

func TestNothingIsWrittenBeforeTheAnswer(t *testing.T) {
	w := prodAndDev(t)
	w.set("p2="+asked, "x=X")
	w.list("prod@p", "dev@d", "late@p2", "new@x")
	w.expect("prod@p env=prod", devStays)
	// After the grace, it holds up nobody else.
	w.set("p2=" + slow)
	w.expect("prod@p env=prod", devStays, "new@x")

	// One that never answers is listed, but does not serve until it is known to be no duplicate.
	w.set("p2=")
	w.expect("prod@p env=prod", devStays, "new@x", "late@p2?")
	w.label("late", "tier=db")
	w.set("p2=P")
	w.expect("prod@p env=prod,tier=db +late", devStays, "new@x", "absent late@p2 tier=db")
}

func TestADuplicateStandsInUntilTheEntryIsBack(t *testing.T) {
	w := prodAndDev(t)
	inherits := entryOf("prod@p")
	inherits.Labels = map[string]string{"from": "source"}
	w.entries = []source.Entry{inherits, entryOf("spare@p2")}
	w.settle()
	uid := w.clusters["prod"].UID
	w.list("spare@p2")
	w.expect("prod@p2 env=prod,from=source", "absent dev@d env=dev")
	w.list("spare@p2", "prod@p")
	w.expect("prod@p env=prod +spare", "absent dev@d env=dev")
	if got := w.clusters["prod"]; got.UID != uid || got.Annotations[fleet.AliasAnnotation] != "" {
		t.Errorf("the mirror is now %+v", got.ObjectMeta)
	}
}

func TestADuplicateIsAskedAgainBeforeItStandsIn(t *testing.T) {
	w := prodAndDev(t)
	w.list("prod@p", "spare@p2", "dev@d")
	w.entries = w.entries[1:]
	s := w.snapshot()
	s.now = s.now.Add(maxAnswerAge + time.Second)
	if p := newPlan(s, nil); !slices.Equal(p.outdated, []entryKey{{"test", "file#spare"}}) || len(writesOf(p))+len(p.retiring) > 0 {
		t.Errorf("the plan asks %v again, writes %d mirrors and deletes %d", p.outdated, len(writesOf(p)), len(p.retiring))
	}
}

func TestDuplicatesOfAUsersCluster(t *testing.T) {
	w := newWorld(t, map[string]string{"p": "P", "p2": "P"})
	w.register("mine", "p")
	w.list("a@p", "b@p2")
	w.expect("mine@p +b +a")
	w.set("p=")
	w.list("a@p", "b@p2", "c@p2")
	w.expect("mine@p +b +a +c")
	w.set("p=P")
	delete(w.clusters, "mine")
	w.expect("a@p +b +c")
}

func TestALiarGetsNothing(t *testing.T) {
	for _, prod := range []string{"P", down, hidden} {
		w := prodAndDev(t)
		w.set("p="+prod, "d=P")
		w.expect("prod@p env=prod +dev", "absent dev@d env=dev")
		w.register("theirs", "d")
		w.expect("prod@p env=prod +dev", "absent dev@d env=dev", "theirs@d")
		delete(w.clusters, "theirs")

		// Nor does it get the cluster while that moves.
		w.set("p2=" + slow)
		w.list("prod@p2", "dev@d")
		w.expect("prod@p env=prod +dev", "absent dev@d env=dev")
		w.set("p2=P")
		w.expect("prod@p2 env=prod +dev", "absent dev@d env=dev")
		w.set("d=D")
		w.expect("prod@p2 env=prod", devStays)
	}
}

func TestAnEntryReturnsOnlyToTheClusterThatIsNamedAfterIt(t *testing.T) {
	w := prodAndDev(t)
	w.list("prod@p", "spare@p", "dev@d")
	w.set("prod=D")
	w.expect("prod@p env=prod", devStays+" +prod")
}

func TestClones(t *testing.T) {
	w := prodAndDev(t)
	w.list("prod@p", "copy@p2+one", "same@p2+one", "third@p2+two")
	w.expect("prod@p env=prod", "copy@p2 +same", "third@p2", "absent dev@d env=dev")
	w.label("copy", "env=test", "trial=yes")
	w.list("prod@p", "copy@p2")
	w.expect("prod@p env=prod +copy", "absent copy@p2 env=test,trial=yes", "absent dev@d env=dev")

	// It does not matter which of the two is marked.
	clear(w.absent)
	w.list("prod@p+first", "copy@p2")
	w.expect("prod@p env=prod", "copy@p2")
}

func TestARepointedEntry(t *testing.T) {
	for _, tc := range []struct {
		name, server string
		want         []string
	}{
		{"another cluster", "x=X", []string{"prod@x", "absent prod@p env=prod"}},
		{"one that hides its UID", "x=" + hidden, []string{"prod@x", "absent prod@p env=prod"}},
		{"one that is down", "x=", []string{"prod@x?", "absent prod@p env=prod"}},
		{"one that has not answered", "x=" + slow, []string{"prod@p env=prod"}},
		{"the same cluster", "x=P", []string{"prod@x env=prod"}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			w := prodAndDev(t)
			w.set(tc.server)
			w.list("prod@x", "dev@d")
			w.expect(append(tc.want, devStays)...)
			w.list("prod@p", "dev@d")
			w.expect("prod@p env=prod", devStays)
		})
	}
	t.Run("the same cluster, which answers later", func(t *testing.T) {
		for label, want := range map[string][]string{
			"tier=db":  {"prod@x env=prod,tier=db"},
			"env=test": {"prod@x env=prod", "absent prod@x env=test"},
		} {
			w := prodAndDev(t)
			w.list("prod@x", "dev@d")
			w.label("prod", label)
			w.set("x=P")
			w.expect(append(want, devStays)...)
		}
	})
	t.Run("a cluster that is in the fleet", func(t *testing.T) {
		w := prodAndDev(t)
		w.list("prod@d", "dev@d")
		w.expect(devStays+" +prod", "absent prod@p env=prod")
	})
}

func TestSwaps(t *testing.T) {
	for _, answers := range [][]string{nil, {"p=" + hidden, "d=" + hidden}, {"p=", "d="}} {
		w := prodAndDev(t)
		w.set(answers...)
		w.list("prod@d", "dev@p")
		w.expect("prod@p env=prod", devStays)
		if got := w.clusters["prod"].Annotations[fleet.EntryAnnotation]; got != "file#dev" {
			t.Errorf("%q: prod is reached through %s", answers, got)
		}
	}
	t.Run("of the clusters behind two addresses", func(t *testing.T) {
		w := prodAndDev(t)
		w.set("p=D", "d=P")
		w.expect("prod@d env=prod", "dev@p env=dev")
	})
}

func TestARebuildKeepsTheSettings(t *testing.T) {
	w := prodAndDev(t)
	w.list("prod@p", "spare@p2", "dev@d")
	w.set("p=NEW", "p2=")
	w.expect("prod@p env=prod +spare", devStays)

	// The entry's credential does not work in the rebuilt cluster, and the others see it first.
	w.set("p=NEWER", "p2=NEWER", "prod=")
	w.list("prod@p", "spare@p2", "fresh@p", "dev@d")
	w.expect("prod@p env=prod +spare +fresh", devStays)
	w.list("spare@p2", "dev@d")
	w.expect("prod@p2 env=prod", devStays)
}

// Some proxies serve every cluster at one address, and go by the credential.
func TestClustersThatShareAnAddress(t *testing.T) {
	w := newWorld(t, map[string]string{})
	w.list("a@proxy", "b@proxy", "c@proxy")
	w.expect("a@proxy? +b +c")
	w.set("a=A", "b=B", "c=C")
	w.label("a", "env=prod")
	w.set("a=", "c=")
	w.expect("a@proxy env=prod", "b@proxy", "c@proxy")
	w.set("e=E")
	w.list("b@proxy", "e@proxy")
	w.expect("absent a@proxy env=prod", "b@proxy", "e@proxy")
}

func TestTwinsOfFormat1(t *testing.T) {
	twins := func(t *testing.T, first, second []string, host string) *world {
		w := newWorld(t, map[string]string{"p": "P", "p2": "P"})
		w.storeFormat1("east", "east@p", first...)
		w.storeFormat1("shop-api-123456", "shop/api@"+host, second...)
		w.entries = []source.Entry{entryOf("east@p"), entryOf("shop/api@" + host)}
		return w
	}
	prod := []string{"env=prod"}
	t.Run("without labels", func(t *testing.T) { twins(t, nil, nil, "p").expect("east@p +shop/api") })
	t.Run("the labelled one stays", func(t *testing.T) { twins(t, nil, prod, "p2").expect("shop-api-*@p2 env=prod +east") })
	t.Run("the labelled one does not work", func(t *testing.T) {
		w := twins(t, nil, prod, "p")
		w.set("shop/api=")
		w.expect("east@p env=prod +shop/api", "absent shop-api-*@p env=prod")
	})
	t.Run("the labelled one is slow", func(t *testing.T) {
		w := twins(t, prod, nil, "p")
		w.set("east=" + slow)
		w.set("east=P")
		w.expect("east@p env=prod +shop/api")
	})
	t.Run("neither answers yet", func(t *testing.T) {
		w := twins(t, prod, []string{"tier=db"}, "p")
		w.set("p=")
		w.expect("east@p? env=prod", "shop-api-*@p? tier=db")
	})
	t.Run("both are labelled", func(t *testing.T) {
		w := twins(t, prod, []string{"env=old", "tier=db"}, "p")
		const kept = "absent shop-api-*@p env=old,tier=db"
		w.expect("east@p env=prod,tier=db +shop/api", kept)

		// What is kept of the twin brings no removed label back.
		w.label("east", "env-", "tier-")
		w.list()
		w.list("shop/api@p")
		w.expect("east@p", kept)
	})
	t.Run("they are clones", func(t *testing.T) {
		w := twins(t, prod, []string{"env=test", "trial=yes"}, "p2")
		w.expect("east@p env=prod +shop/api", "absent shop-api-*@p2 env=test,trial=yes")
		w.list("east@p", "shop/api@p2+copy")
		w.expect("east@p env=prod", "shop-api-*@p2 env=test,trial=yes")
	})
	t.Run("one is a user's Cluster", func(t *testing.T) {
		w := newWorld(t, map[string]string{"p": "P", "p2": "P"})
		w.storeFormat1("east", "east@p", "env=prod")
		w.register("mine", "p2")
		w.list("east@p")
		w.expect("mine@p2 env=prod +east", "absent east@p env=prod")
	})
}

func TestTheLabelsOfOneCloneNeverPassToAnother(t *testing.T) {
	const prod, copied = "prod@p env=prod", "copy@p2 env=test"
	for _, tc := range []struct {
		name          string
		entries, want []string
	}{
		{"the clone is pointed at the original", []string{"prod@p", "copy@p+one"}, []string{prod + " +copy", "absent " + copied}},
		{"the original is pointed at the clone", []string{"prod@p2", "copy@p2+one"}, []string{"absent " + prod, copied + " +prod"}},
		{"only the clone's entry is left, at the original", []string{"copy@p+one"}, []string{prod, "absent " + copied}},
		{"only the original's entry is left, at the clone", []string{"prod@p2"}, []string{"absent " + prod, copied}},
		{"a further context lacks the clone's name", []string{"prod@p", "copy@p2+one", "shop@p2"}, []string{prod, copied + " +shop"}},
		{"they swap addresses", []string{"prod@p2", "copy@p+one"}, []string{prod, copied}},
		{"the clone moves", []string{"prod@p", "copy@p3+one"}, []string{prod, "copy@p3 env=test"}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			w := newWorld(t, map[string]string{"p": "P", "p2": "P", "p3": "P"})
			w.list("prod@p", "copy@p2+one")
			w.label("prod", "env=prod")
			w.label("copy", "env=test")
			w.list(tc.entries...)
			w.expect(tc.want...)
			w.list("prod@p", "copy@p2+one")
			w.expect(prod, copied)
		})
	}
}

func TestAStandInThatIsNamedACloneGivesTheClusterBack(t *testing.T) {
	for name, steps := range map[string][][]string{
		"as the entry returns":     nil,
		"before the entry returns": {{"copy@p2+one"}},
		"while both are away":      {{}, {"copy@p2+one"}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, map[string]string{"p": "P", "p2": "P"})
			w.list("prod@p")
			w.label("prod", "env=prod")
			w.list("prod@p", "copy@p2")
			w.list("copy@p2")
			for _, entries := range steps {
				w.list(entries...)
			}
			w.list("prod@p", "copy@p2+one")
			w.expect("prod@p env=prod", "copy@p2")
		})
	}
	t.Run("unless it has the entry's own address", func(t *testing.T) {
		w := prodAndDev(t)
		w.list("prod@p", "spare@p", "dev@d")
		w.list("spare@p", "dev@d")
		w.list("spare@p+one", "dev@d")
		w.expect("prod@p env=prod", devStays)
	})
}

func TestAnAbsentClusterReturnsAsAUsersCluster(t *testing.T) {
	w := prodAndDev(t)
	w.list()
	w.register("mine", "p2")
	w.register("other", "d")
	w.label("other", "env=test")
	w.expect("mine@p2 env=prod", "other@d env=test", "absent "+devStays)
	w.label("mine", "env-")
	w.list("prod@p")
	w.expect("mine@p2 +prod", "other@d env=test", "absent "+devStays)
}

func TestAClusterThatReturnsAtAnothersAddressKeepsItsName(t *testing.T) {
	w := prodAndDev(t)
	w.list("dev@d")
	w.set("d=P")
	w.expect("prod@d env=prod", "absent "+devStays)
	w.set("d=D")
	w.list("prod@p", "dev@d")
	w.expect("prod@p env=prod", devStays)
}

func TestAUIDFromBeforeARebuildIsNoOtherClustersRebuild(t *testing.T) {
	w := prodAndDev(t)
	w.set("p=X")
	w.set("d=P")
	w.expect("prod@p env=prod", "dev@d", "absent "+devStays)
	w.set("p=P", "d=D")
	w.expect("prod@p env=prod", devStays)
}

func TestAUsersClusterDoesNotBecomeAnotherOfTheFleet(t *testing.T) {
	w := prodAndDev(t)
	w.servers["m"] = "M"
	w.register("mine", "m")
	expect := func(uid string) {
		t.Helper()
		for range 2 {
			w.settle()
			if got := w.last.candidates[registeredKey(w.clusters["mine"])].expectedUID(); got != uid {
				t.Fatalf("its member must show %q, want %q", got, uid)
			}
			w.restart()
		}
	}
	expect("M")
	w.set("m=P")
	expect("M")
	w.list("dev@d")
	expect("M")
	w.set("m=REBUILT")
	expect("REBUILT")

	// The user means it.
	w.settle()
	w.clusters["mine"].Spec.APIEndpoint = "https://d"
	expect("D")
}

func TestManyEntriesAllGetAMirror(t *testing.T) {
	w := newWorld(t, map[string]string{})
	var entries []string
	for i := range 200 {
		host := fmt.Sprint("host/", i)
		w.servers[host] = hidden
		entries = append(entries, fmt.Sprintf("Cluster_%d@%s", i, host))
	}
	w.list(entries...)
	if complete := mirrored(w.catalog.state(), w.last); !complete || len(w.clusters) != len(entries) {
		t.Errorf("%d of %d entries have a mirror; complete: %t", len(w.clusters), len(entries), complete)
	}
}
