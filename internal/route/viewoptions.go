package route

import (
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/timespan"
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
	// At is the time of a view of the past, as the caller wrote it. It is empty for the present.
	At string
}

// Time returns that of a view of the past, or zero for the present. Resolving a route does not check it, since client-go
// drops the message of an error in discovery.
func (o ViewOptions) Time() (time.Time, error) {
	if o.At == "" {
		return time.Time{}, nil
	} else if o.Write {
		return time.Time{}, apistatus.BadRequest("the past takes no writes; leave /write out of the address, or use \"fleetgate revert\"")
	}
	at, err := timespan.ParsePast(o.At, time.Now().UTC())
	if err != nil {
		return at, apistatus.BadRequest("after /at/, %v", err)
	}
	return at, nil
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
		case fleet.AtOption:
			earlier := r.View.At
			if r.View.At, rest = cutSegment(rest); r.View.At == "" || earlier != "" {
				return "", apistatus.BadRequest("/at needs one time as its next segment, as in /fleet/at/2h, and can be given only once")
			}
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
