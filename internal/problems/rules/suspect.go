package rules

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	fleetv1 "github.com/fleetgate/fleetgate/api/fleet/v1"
)

// A Suspect is what is kept of an object with findings. It belongs to one goroutine.
type Suspect struct {
	object     fleetv1.ProblemObject
	resource   string
	uid        types.UID
	controller *metav1.OwnerReference
	findings   []*Finding

	// These are what the rules of other objects ask.
	deleting bool
	// rolling is for a Deployment that is replacing its pods. That makes a Suspect without any finding.
	rolling bool
	// node and claims are a pod's, service is an APIService's, and template has the labels of the pods that a workload lacks.
	node     string
	claims   []inNamespace
	service  inNamespace
	template labels.Set
	// written is when the object was last changed, if it tells.
	written time.Time

	// Initial says that the object was like this when the gateway first looked.
	Initial bool
	// KnownUntil is set while the cache does not follow the object. No time passes for it from then on.
	KnownUntil time.Time
	// shown says that it was a part of the last judgement's problems.
	shown bool
}

// Follow notes when the object was first seen in this state. earlier is the Suspect of its last state, or nil.
func (s *Suspect) Follow(earlier *Suspect, seen time.Time) {
	if earlier == nil {
		earlier = &Suspect{}
	}
	s.shown = earlier.shown
	for _, f := range s.findings {
		if f.found = seen; s.Initial && f.passing && !s.written.IsZero() && s.written.Before(seen) { // a restart must not begin the patience anew
			f.found = s.written
		}
		if i := slices.IndexFunc(earlier.findings, f.continues); i >= 0 {
			e := earlier.findings[i]
			f.found, f.excused, f.excusedUntil, f.counted = e.found, e.excused, e.excusedUntil, e.counted
			s.Initial = s.Initial || earlier.Initial
			if end := seen.Add(f.recovery); f.recovery > 0 && e.recovery == 0 && end.After(f.until) {
				f.until = end
			} else if f.recovery > 0 && e.until.After(f.until) {
				f.until = e.until
			}
		}
	}
}

// Over reports whether no finding can count any more, unless the object changes.
func (s *Suspect) Over(now time.Time) bool {
	return s.KnownUntil.IsZero() && !s.rolling && !slices.ContainsFunc(s.findings, func(f *Finding) bool { return f.until.IsZero() || f.until.After(now) })
}

func (s *Suspect) has(reason fleetv1.ProblemReason) bool {
	return slices.ContainsFunc(s.findings, func(f *Finding) bool { return f.reason == reason })
}

func (s *Suspect) isPod() bool { return s.resource == "pods" }

func (s *Suspect) subject() subject { return subject{ProblemObject: s.object, resource: s.resource} }
