package rules

import (
	"fmt"
	"strings"
	"time"
	"unicode"

	fleetv1 "github.com/fleetgate/fleetgate/api/fleet/v1"
)

const (
	// Settle is how long any finding must last. The objects of one manifest, or of one step of a controller, arrive within it.
	Settle = 2 * time.Second
	// catchUp is what a finding gets to go by itself, once the cause that it belonged to has gone. The scheduler tries a pod again within 10 seconds.
	catchUp = 15 * time.Second

	maxMessageRunes = 400
)

// A Finding is one trouble that a rule sees in an object. Its functions must not keep that object alive.
type Finding struct {
	reason             fleetv1.ProblemReason
	message, container string
	// since is zero if the object does not tell. latest means that it is only the latest sign of something that repeats.
	since  time.Time
	latest bool
	// due means that since is a deadline, and so may well lie ahead.
	due bool

	// final is for a state that no later change can make up for. It need not settle.
	final bool
	// passing is for a state that healthy objects go through too. It counts after the patience, and then after allowance more.
	passing   bool
	allowance time.Duration
	// until is set for a container that runs again. The finding counts up to that time. recovered says that it has not failed twice.
	until     time.Time
	recovered bool
	// recovery is how long before until the run began. It is too short to go by a node's clock alone, so it also counts from when the run was seen.
	recovery time.Duration

	// confirmed, if set, must return true. belongsElsewhere, if set, returns true while another object is the cause.
	confirmed, belongsElsewhere func(*judgement) bool
	// alsoFrom is a further type that a caller must be allowed to read.
	alsoFrom string

	// found is when it was first seen, and excusedUntil when it counts again after it has belonged elsewhere.
	found, excusedUntil time.Time
	excused             bool
	// counted says that it did at the last judgement. It then needs no patience, should it turn into a passing one.
	counted bool
}

// finding returns one whose message is a bounded line, whatever a member has put into it.
func finding(reason fleetv1.ProblemReason, since time.Time, format string, args ...any) *Finding {
	words := strings.FieldsFunc(fmt.Sprintf(format, args...), func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) })
	message := strings.TrimSuffix(strings.Join(words, " "), ":")
	if short := fmt.Sprintf("%.*s", maxMessageRunes, message); short != message {
		message = short + "..."
	}
	if since.Year() < 2000 { // some controllers write the epoch for a time that they do not know
		since = time.Time{}
	}
	return &Finding{reason: reason, since: since, message: message}
}

// ifLasting marks f as passing.
func (f *Finding) ifLasting(passing bool) *Finding {
	f.passing = passing
	return f
}

// continues reports whether f is what an earlier state of its object had too. Progress shows in the message, and so starts the patience anew.
func (f *Finding) continues(earlier *Finding) bool {
	return f.reason == earlier.reason && f.container == earlier.container && (!f.passing || !f.since.IsZero() || f.message == earlier.message)
}

// began returns the best that is known of when the trouble began. A member's clock may be ahead.
func (f *Finding) began() time.Time {
	if f.since.IsZero() || f.since.After(f.found) && !f.due {
		return f.found
	}
	return f.since
}
