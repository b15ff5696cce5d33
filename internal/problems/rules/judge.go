package rules

import (
	"cmp"
	"iter"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	fleetv1 "github.com/fleetgate/fleetgate/api/fleet/v1"
	"github.com/fleetgate/fleetgate/internal/member"
)

// Cluster is what a judgement knows beside its suspects. No method waits.
type Cluster interface {
	// Cached returns the JSON of an object of a checked type, which is valid until the next call. Nil means that there is none only if known is true.
	Cached(resource schema.GroupResource, namespace, name string) (text []byte, known bool)
	// Ask returns what the member has said of an object that is not cached.
	Ask(Question) Answer
	// Resource returns the type that holds a kind.
	Resource(kind schema.GroupKind) (member.Resource, bool)
}

// A Question is about one object's metadata.
type Question struct {
	Resource        schema.GroupVersionResource
	Namespace, Name string
	// UID, if it is known, keeps the answer about an earlier object of that name from being used.
	UID types.UID
}

// An Answer is what a member has said of one object. The zero value means that it has refused or failed.
type Answer struct {
	// Pending means that it has yet to answer, and Missing that it has no such object.
	Pending, Missing bool
	// Metadata has the UID and the controller.
	Metadata metav1.ObjectMeta
}

// A Verdict is what is wrong in one cluster at one time.
type Verdict struct {
	// Problems lack only what their cluster's name goes into. The most telling come first.
	Problems []*fleetv1.Problem
	// Pending means that some may be missing until the member has answered.
	Pending bool
	// Next is when time alone can change the verdict, or zero.
	Next time.Time
}

// judgement is one call of Judge.
type judgement struct {
	Cluster
	now      time.Time
	patience time.Duration
	verdict  Verdict
	owners   map[ownerKey]subject

	relations
}

// Judge returns the problems that all suspects of a cluster make. patience is how long a state that healthy objects go through may last.
func Judge(c Cluster, suspects iter.Seq[*Suspect], now time.Time, patience time.Duration) Verdict {
	j := &judgement{Cluster: c, now: now, patience: patience, owners: map[ownerKey]subject{}, relations: newRelations()}
	for s := range suspects {
		j.note(s)
	}
	for s := range suspects {
		j.notePodElsewhere(s)
	}
	causes := map[subject]*cause{}
	for s := range suspects {
		f := j.gravest(s)
		if s.shown = f != nil; f == nil {
			continue
		}
		if about, known := j.subjectOf(s); known {
			causes[about] = causes[about].with(s, f)
		}
	}
	for about, c := range causes {
		j.verdict.Problems = append(j.verdict.Problems, c.problem(about))
	}
	slices.SortFunc(j.verdict.Problems, func(a, b *fleetv1.Problem) int {
		return cmp.Or(cmp.Compare(rank(a.Spec.Reason), rank(b.Spec.Reason)), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return j.verdict
}

func (j *judgement) ask(q Question) Answer {
	answer := j.Ask(q)
	j.verdict.Pending = j.verdict.Pending || answer.Pending
	return answer
}

func (j *judgement) lookAgain(at time.Time) {
	if at.After(j.now) && (j.verdict.Next.IsZero() || at.Before(j.verdict.Next)) {
		j.verdict.Next = at
	}
}

// gravest returns the most telling of a suspect's findings that count now, or nil.
func (j *judgement) gravest(s *Suspect) (gravest *Finding) {
	for _, f := range s.findings {
		if f.counted = j.counts(s, f); f.counted && (gravest == nil || compareFindings(f, gravest) < 0) {
			gravest = f
		}
	}
	return gravest
}

func (j *judgement) counts(s *Suspect, f *Finding) bool {
	wasExcused := f.excused
	f.excused = j.downNodes.Has(s.node) || !s.deleting && j.endingNamespaces.Has(s.object.Namespace) || f.belongsElsewhere != nil && f.belongsElsewhere(j)
	if f.excused {
		return false
	} else if wasExcused {
		f.excusedUntil = j.now.Add(catchUp)
	}
	from := f.excusedUntil
	later := func(t time.Time) {
		if t.After(from) {
			from = t
		}
	}
	if !s.Initial && !s.shown && !f.final {
		later(f.found.Add(Settle))
	}
	if f.passing && !f.counted {
		later(f.began().Add(j.patience + f.allowance))
	}
	now := cmp.Or(s.KnownUntil, j.now)
	j.lookAgain(from)
	j.lookAgain(f.until)
	return !now.Before(from) && (f.until.IsZero() || now.Before(f.until)) && (f.confirmed == nil || f.confirmed(j))
}
