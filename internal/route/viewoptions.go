package route

import (
	"k8s.io/apimachinery/pkg/labels"

	"github.com/fleetgate/fleetgate/internal/apistatus"
)

// ViewOptions are the segments that follow "/fleet".
type ViewOptions struct {
	// Write allows changes to members' objects.
	Write bool
	// Strict asks for an error in place of an incomplete answer.
	Strict bool
	// LastKnown asks for a cluster's last known objects, even where the request is about no other.
	LastKnown bool
	// Only selects clusters by their labels, with keys as the caller wrote them:
	// a key's "/" may appear as "_". Nil means all clusters.
	Only labels.Selector
}

// ResolveViewOptions is the Route.Resolve of a fleet view. It moves the options at the start of
// path into r.View.
func ResolveViewOptions(r *Request, path string) (string, error) {
	var only []labels.Requirement
	for {
		option, rest := cutSegment(path)
		switch option {
		case "write":
			r.View.Write = true
		case "strict":
			r.View.Strict = true
		case "last-known":
			r.View.LastKnown = true
		case "only":
			var selector string
			selector, rest = cutSegment(rest)
			terms, err := labels.ParseToRequirements(selector)
			if err != nil {
				return "", apistatus.BadRequest("the cluster selector %.200q after /only/ is not a label selector: %.400v", selector, err)
			}
			if len(terms) == 0 {
				return "", apistatus.BadRequest("/only needs a label selector as its next segment, as in /fleet/only/env=staging")
			}
			only = append(only, terms...)
		default:
			if only != nil {
				r.View.Only = labels.NewSelector().Add(only...)
			}
			return path, nil
		}
		path = rest
	}
}
