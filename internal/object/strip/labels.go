package strip

import (
	"strings"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
	"github.com/fleetgate/fleetgate/internal/object/refs"
)

// The cluster label is removed from a selector only if every object in the target cluster meets that requirement, so
// that the selector selects the same objects without it. Any other use is refused.

// isFleetLabel reports whether a label's key is the one that the view adds.
func (s *Stripper) isFleetLabel(key string) bool {
	return key == fleet.ClusterLabel && !s.Names.Plain && (!s.Literal || !s.inLastApplied && !s.isStored(refs.LabelKey, key))
}

// key returns the key of a map's entry as the member has it.
func (s *Stripper) key(key string, of refs.Role) string {
	if !of.HoldsLabels() || s.Names.Plain || s.Literal {
		return key
	}
	return refs.MemberKey(key)
}

// dropsEntry reports whether a map's entry was added by a view. For the cluster label it also calls claim.
func (s *Stripper) dropsEntry(of *refs.Field, key string, value jsonscan.Cursor) bool {
	if s.Names.Plain {
		return of.Role == refs.Annotations && key == object.SourceAnnotation
	}
	if !of.Role.HoldsLabels() || !s.isFleetLabel(key) {
		return false
	}
	if text := value.Skip(); !s.Patch || string(text) != "null" {
		if _, own := s.Fields.At("metadata.labels"); of != own {
			s.refuseIfLiteral()
		}
		s.claimByLabel(text)
	}
	return true
}

// refuseIfLiteral refuses a selector on the fleet's label under NAMESPACE@CLUSTER. Objects are shown
// without the label there, so the selector could mean all of them, or none.
func (s *Stripper) refuseIfLiteral() {
	if s.Literal {
		s.fail("in a namespace that ends in @%s objects do not have the label %s; remove it from selectors and templates", s.Cluster, fleet.ClusterLabel)
	}
}

func (s *Stripper) claimByLabel(value []byte) {
	if cluster := string(jsonscan.Text(value)); cluster != "" {
		s.claim(cluster, fleet.ClusterLabel+"="+cluster)
	} else {
		s.fail("the label %s is %.100s, which is no cluster; give it the object's cluster, or remove it", fleet.ClusterLabel, value)
	}
}

// dropsRequirement reports whether the requirement at the cursor is on the cluster label, and checks it if so.
func (s *Stripper) dropsRequirement(requirement jsonscan.Cursor) bool {
	if !s.isFleetLabel(requirement.LastString("key")) {
		return false
	}
	s.refuseIfLiteral()
	operator, values := requirement.LastString("operator"), 0
	if requirement.SeekLast("values") {
		for value := range jsonscan.Elements(requirement.Skip()) {
			values++
			if operator == "In" {
				s.claimByLabel(value)
			}
		}
	}
	if holds := operator == "In" && values > 0 || operator == "Exists" && values == 0; !holds {
		s.fail("a selector inside an object works in that object's cluster only, so a requirement on %s can only be Exists, or In with that cluster; "+
			"remove the requirement, or select by another label", fleet.ClusterLabel)
	}
	return true
}

// checkEmptied refuses a selector that had only the cluster label, if it is of a type that selects nothing when it is
// empty.
func (s *Stripper) checkEmptied(role refs.Role, before, after []byte) {
	emptied := role == refs.SetSelector && !s.Patch && len(before) > 2 && len(after) == 2 ||
		role == refs.NodeSelectorTerm && hasRequirement(before) && !hasRequirement(after)
	if emptied {
		s.fail("a selector has only the label %s, which no object has in its own cluster; select by another label too, or remove the selector", fleet.ClusterLabel)
	}
}

func hasRequirement(term []byte) bool {
	return len(jsonscan.Find(term, "matchExpressions")) > len("null") || len(jsonscan.Find(term, "matchFields")) > len("null")
}

// selectorText takes the fleet's label off the end of a Scale's selector.
func (s *Stripper) selectorText(selector string) string {
	last := strings.LastIndexByte(selector, ',')
	cluster, found := strings.CutPrefix(selector[last+1:], fleet.ClusterLabel+"=")
	if last < 0 || !found || s.Literal {
		return selector
	}
	s.claim(cluster, selector)
	return selector[:last]
}
