package fleet

import (
	"encoding/json"
	"fmt"
	"time"
)

// The annotations of a Cluster that each hold a Guard, as JSON. Only administrators may change them.
const (
	// FreezeAnnotation refuses every change to the cluster for a while.
	FreezeAnnotation = "fleetgate.dev/freeze"
	// ProtectAnnotation refuses the changes that come through the fleet view.
	ProtectAnnotation = "fleetgate.dev/protect"
)

// FrozenForLonger is the cause in the refusal of a freeze that would end before the one in force.
const FrozenForLonger = "FrozenForLonger"

// A Guard is a freeze or a protection of one cluster.
type Guard struct {
	Reason string `json:"reason,omitempty"`
	// For is the length of a new freeze, such as 2h. The gateway turns it into Until.
	For string `json:"for,omitempty"`
	// Until is zero for a protection, which lasts until it is taken off.
	Until time.Time `json:"until,omitzero"`
	// By and Since are set by the gateway.
	By    string    `json:"by,omitempty"`
	Since time.Time `json:"since,omitzero"`
}

// Encode returns g as the value of an annotation.
func (g Guard) Encode() string {
	text, _ := json.Marshal(g) // strings always encode, and the times were decoded or are near
	return string(text)
}

// HoldsAt reports whether g, which may be nil, is in force at a time.
func (g *Guard) HoldsAt(now time.Time) bool {
	return g != nil && (g.Until.IsZero() || now.Before(g.Until))
}

// Describe says until when g holds, who set it and why. It continues a sentence such as "east is frozen".
func (g *Guard) Describe() (text string) {
	if !g.Until.IsZero() {
		text = " until " + g.Until.UTC().Format(time.RFC3339)
	}
	if g.By != "" {
		text += fmt.Sprintf(" by %.200q", g.By)
	}
	if g.Reason != "" {
		text += fmt.Sprintf(" (%.600q)", g.Reason)
	}
	return text
}

// Guards are those of one cluster. Each is nil if it was never set, or was taken off.
type Guards struct{ Freeze, Protect *Guard }

// GuardsOf reads the annotations of a Cluster. One that cannot be read gives a guard without an end.
func GuardsOf(annotations map[string]string) Guards {
	read := func(key string) *Guard {
		text, set := annotations[key]
		if !set {
			return nil
		}
		var g Guard
		if json.Unmarshal([]byte(text), &g) != nil {
			g = Guard{Reason: "its annotation " + key + " cannot be read"}
		}
		return &g
	}
	return Guards{Freeze: read(FreezeAnnotation), Protect: read(ProtectAnnotation)}
}

// AnyHoldsAt reports whether a guard is in force at a time.
func (g Guards) AnyHoldsAt(now time.Time) bool { return g.Protect != nil || g.Freeze.HoldsAt(now) }

// Summary names the guards that hold at a time, for a table. It is empty if none does.
func (g Guards) Summary(now time.Time) string {
	switch frozen, protected := g.Freeze.HoldsAt(now), g.Protect != nil; {
	case frozen && protected:
		return "frozen,protected"
	case frozen:
		return "frozen"
	case protected:
		return "protected"
	}
	return ""
}
