package history

import (
	"bytes"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
)

// evictionReach is how soon a deletion must be seen after a write whose reply has not said which object it was about.
const evictionReach = 5 * time.Second

// Author returns the write that has made the change, if that is certain. manager is the change's field manager, if that is known.
//
// A write that changes nothing is answered with the version of the last one that did, which may be somebody else's. So a
// version alone proves nothing: the write must also have been sent before the change was seen, name a field that has
// changed, and have no rival.
func (c Change) Author(manager string) (author Write, known bool) {
	if c.AfterGap {
		return Write{}, false
	}
	wasEnding, isEnding := isEnding(c.Before), c.After == nil || isEnding(c.After)
	var candidates []Write
	for _, w := range c.Writes {
		var fits bool
		switch waited := c.Time.Sub(w.Sent); {
		case waited < 0 || waited > writeReach || w.UID != "" && !c.Object().HasUID(types.UID(w.UID)):
		case c.After == nil && wasEnding:
			fits = w.Removed
		case isEnding && !wasEnding:
			fits = w.Deletes && (w.UID != "" || waited < w.Took+evictionReach)
		default:
			fits = !w.Deletes && w.Version == c.Version && (manager == "" || w.Manager == "" || w.Manager == manager) && c.hasFieldOf(w)
		}
		if fits {
			candidates = append(candidates, w)
		}
	}
	if len(candidates) == 0 {
		return Write{}, false
	}
	// One that was sent after another had been answered came too late.
	first := slices.MinFunc(candidates, func(a, b Write) int { return a.Sent.Add(a.Took).Compare(b.Sent.Add(b.Took)) })
	return first, !slices.ContainsFunc(candidates, func(w Write) bool {
		return w.Sent.Before(first.Sent.Add(first.Took)) && (w.User != first.User || w.Impersonator != first.Impersonator)
	})
}

// hasFieldOf reports whether one of the fields that a write names has changed, or may have.
func (c Change) hasFieldOf(w Write) bool {
	if len(w.Fields) == 0 || c.Before == nil || c.After == nil || w.FieldsVersion != c.Stream.Type.GVR.Version {
		return true
	}
	var before, after object.Unpacked
	before.Unpack(c.Before)
	after.Unpack(c.After)
	return slices.ContainsFunc(w.Fields, func(path []string) bool {
		return !bytes.Equal(jsonscan.Find(before.Text(), path...), jsonscan.Find(after.Text(), path...))
	})
}

// isEnding reports whether the deletion of an object, which may be nil, has begun.
func isEnding(o *object.Object) bool {
	if o == nil {
		return false
	}
	var u object.Unpacked
	u.Unpack(o)
	return len(jsonscan.Find(u.Text(), "metadata", "deletionTimestamp")) > len("null")
}
