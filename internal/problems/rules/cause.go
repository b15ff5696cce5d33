package rules

import (
	"cmp"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	fleetv1 "github.com/fleetgate/fleetgate/api/fleet/v1"
)

// cause gathers the findings that are shown for one object.
type cause struct {
	// suspect and finding are the most telling. Of equal ones they are a pod's, and the first by name, which keeps the message steady.
	suspect *Suspect
	finding *Finding
	// since is when that reason first showed.
	since      time.Time
	mayBeOlder bool
	pods       int
	madeFrom   []string
}

func rank(reason fleetv1.ProblemReason) int { return slices.Index(fleetv1.ProblemReasons(), reason) }

// compareFindings puts the more telling first. A kill that a container has got over comes after all that goes on.
func compareFindings(a, b *Finding) int {
	over := func(f *Finding) int {
		if f.recovered {
			return 1
		}
		return 0
	}
	return cmp.Or(over(a)-over(b), rank(a.reason)-rank(b.reason))
}

// with adds a finding to c, which may be nil.
func (c *cause) with(s *Suspect, f *Finding) *cause {
	order := -1
	if c == nil {
		c = &cause{}
	} else {
		order = compareFindings(f, c.finding)
	}
	if order < 0 || order == 0 && (s.isPod() && !c.suspect.isPod() || s.isPod() == c.suspect.isPod() && s.object.Name < c.suspect.object.Name) {
		c.suspect, c.finding = s, f
	}
	if order < 0 || order == 0 && f.began().Before(c.since) {
		c.since, c.mayBeOlder = f.began(), s.Initial && (f.since.IsZero() || f.latest)
	}
	if s.isPod() {
		c.pods++
	}
	if !slices.Contains(c.madeFrom, s.resource) {
		c.madeFrom = append(c.madeFrom, s.resource)
	}
	return c
}

func (c *cause) problem(about subject) *fleetv1.Problem {
	if about.gone {
		about = c.suspect.subject()
	}
	madeFrom, message := append(c.madeFrom, about.resource), c.finding.message
	if c.finding.reason == fleetv1.StuckDeleting && about != c.suspect.subject() {
		message = "pod " + c.suspect.object.Name + ": " + message
	}
	if c.finding.alsoFrom != "" {
		madeFrom = append(madeFrom, c.finding.alsoFrom)
	}
	slices.Sort(madeFrom)
	p := NewProblem(about.ProblemObject, c.finding.reason, message, c.since)
	p.Spec.MadeFrom, p.Status = slices.Compact(madeFrom), fleetv1.ProblemStatus{Pods: c.pods, MayBeOlder: c.mayBeOlder}
	if c.suspect.isPod() {
		p.Status.Pod, p.Status.Container = c.suspect.object.Name, c.finding.container
	}
	return p
}

// NewProblem returns one that is made from no type.
func NewProblem(o fleetv1.ProblemObject, reason fleetv1.ProblemReason, message string, since time.Time) *fleetv1.Problem {
	return &fleetv1.Problem{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: cmp.Or(o.Namespace, metav1.NamespaceDefault), Name: fleetv1.ProblemName(o.GroupKind(), o.Name),
			CreationTimestamp: metav1.NewTime(since), Labels: map[string]string{fleetv1.ReasonLabel: string(reason)},
		},
		Spec: fleetv1.ProblemSpec{Object: o, Reason: reason, Message: message},
	}
}
