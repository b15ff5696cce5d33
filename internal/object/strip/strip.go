// Package strip takes the fleet's names off the body of a write, and tells which cluster they name.
//
// It edits fields that hold names, labels and selectors, by their place in the object. All else,
// user data above all, is copied byte for byte.
package strip

import (
	"bytes"
	"fmt"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
)

// No type has a name this deep, and looking ahead at every level would take quadratic time.
const maxDepth = 64

// Stripper edits the body of one request. Bodies are clean JSON, and errors are 400 Statuses.
type Stripper struct {
	Names object.Names
	// BuiltIn says that the body's type is one of Kubernetes' own, whose field names can be trusted.
	BuiltIn bool
	// Cluster is the request's target. If it is empty, a body that names a cluster sets it.
	Cluster string
	// Version returns what a member should get in place of a resource version. own is false for a
	// version inside a reference to another object, which is no precondition.
	Version func(cluster, version string, own bool) string

	recorded bool // inside kubectl's record of the last apply
	depth    int
	err      error
}

// Object edits a whole object, a merge patch, a strategic merge patch or an apply patch.
// If Cluster is still empty afterwards, the body names none and the result must not be sent.
func (s *Stripper) Object(body []byte) ([]byte, error) {
	if body[0] != '{' {
		return nil, apierrors.NewBadRequest("the body must be a JSON object")
	}
	if s.Cluster == "" { // a derived name can be read only once the cluster is known
		s.value(nil, new(jsonscan.At(body)), root)
	}
	edited := s.value(make([]byte, 0, len(body)), new(jsonscan.At(body)), root)
	return edited, s.err
}

func (s *Stripper) fail(format string, args ...any) {
	if s.err == nil && !s.recorded {
		s.err = apierrors.NewBadRequest(fmt.Sprintf(format, args...))
	}
}

// claim notes that the body names a cluster. The record of an earlier apply names none: it may
// have been copied from another cluster's object.
func (s *Stripper) claim(cluster, where string) {
	if s.Cluster == "" && !s.recorded {
		s.Cluster = cluster
	} else if s.Cluster != cluster {
		s.fail("the request names two clusters, %.100q and, in %.300q, %.100q; a write goes to one cluster, so make them the same", s.Cluster, where, cluster)
	}
}

// value appends the edited form of the value at the cursor.
func (s *Stripper) value(dst []byte, c *jsonscan.Cursor, at place) []byte {
	s.depth++
	defer func() { s.depth-- }()
	switch first := c.Peek(); {
	case at == opaque || s.depth > maxDepth:
	case first == '{':
		return s.object(dst, c, at)
	case first == '[':
		return s.array(dst, c, at)
	case first == '"':
		quoted := c.Skip()
		text := string(jsonscan.Text(quoted))
		if edited := s.text(text, at); edited != text {
			return jsonscan.AppendString(dst, edited)
		}
		return append(dst, quoted...)
	}
	return append(dst, c.Skip()...)
}

func (s *Stripper) array(dst []byte, c *jsonscan.Cursor, at place) []byte {
	dst = append(dst, '[')
	for c.EnterArray(); c.Item(); {
		if element := *c; at == expression && s.dropsExpression(element.Skip()) {
			*c = element
			continue
		}
		dst = append(s.value(dst, c, at), ',')
	}
	return append(bytes.TrimSuffix(dst, []byte{','}), ']')
}

func (s *Stripper) object(dst []byte, c *jsonscan.Cursor, at place) []byte {
	switch whole := *c; {
	case at == owner && !s.Names.Plain:
		s.checkOwner(whole.Skip())
	case at == subject && jsonscan.FindString(whole.Skip(), "kind") == rbacv1.ServiceAccountKind:
		at = builtIn // users and groups are no objects of a cluster, and often have an "@"
	}
	dst = append(dst, '{')
	c.EnterObject()
	for {
		start, mark := c.Pos, len(dst)
		key, ok := c.Key()
		if !ok {
			return append(bytes.TrimSuffix(dst, []byte{','}), '}')
		}
		if label := *c; s.isAdded(at, string(key), &label) {
			*c = label
			continue
		}
		dst = append(dst, bytes.TrimPrefix(c.Text[start:c.Pos], []byte{','})...)
		from, to := c.Pos, len(dst)
		dst = s.value(dst, c, s.child(at, string(key), c.Peek() == '"'))
		// A map or list that held only the fleet's label was not there before the fleet added it.
		emptied := len(dst)-to == 2 && c.Pos-from > 2 && c.Text[from] != '"'
		if name := string(key); emptied && (name == "annotations" || name == "labels" || name == "matchLabels" || name == "matchExpressions") {
			dst = dst[:mark]
		} else {
			dst = append(dst, ',')
		}
	}
}

// isAdded reports whether a map's entry is one that a view added. If so, it consumes the value.
func (s *Stripper) isAdded(at place, key string, value *jsonscan.Cursor) bool {
	if s.Names.Plain {
		return at == annotations && key == object.SourceAnnotation && value.Skip() != nil
	}
	return key == fleet.ClusterLabel && s.dropsLabel(at, value.Skip())
}

// dropsLabel reports whether the fleet's label, with this value, is to be left out here.
func (s *Stripper) dropsLabel(at place, value []byte) bool {
	cluster := string(jsonscan.Text(value))
	if at == labelMap && value[0] == '"' {
		s.claim(cluster, fleet.ClusterLabel+"="+cluster)
	}
	return at == labelMap || at == customLabels && cluster == s.Cluster
}

// dropsExpression reports whether a selector's requirement is about the fleet's label.
func (s *Stripper) dropsExpression(requirement []byte) bool {
	if s.Names.Plain || jsonscan.FindString(requirement, "key") != fleet.ClusterLabel {
		return false
	}
	switch jsonscan.FindString(requirement, "operator") {
	case "Exists":
	case "In":
		for value := range jsonscan.Elements(jsonscan.Find(requirement, "values")) {
			s.dropsLabel(labelMap, value)
		}
	default:
		s.fail("a selector inside an object works in that object's cluster only, so it cannot exclude values of %s; remove the requirement", fleet.ClusterLabel)
	}
	return true
}

// checkOwner refuses an owner in an unknown cluster. Stored as it is, the reference would dangle,
// and the member's garbage collector would delete the object.
func (s *Stripper) checkOwner(reference []byte) {
	name := jsonscan.FindString(reference, "name")
	if s.Cluster != "" && !strings.HasPrefix(jsonscan.FindString(reference, "apiVersion"), rbacv1.GroupName+"/") {
		if _, cluster := s.Names.SplitKnown(name); cluster == "" {
			s.checkBare(DropCluster(name, s.Cluster))
		}
	}
}

func (s *Stripper) checkBare(name string) {
	if _, cluster := object.Split(name); cluster != "" {
		s.fail("%.300q names the cluster %.100q, which the fleet does not have; \"kubectl get clusters\" lists them all", name, cluster)
	}
}

// text returns the edited form of a string.
func (s *Stripper) text(value string, at place) string {
	if s.Names.Plain && at != ownVersion {
		return value
	}
	switch at {
	case ownName, ownNamespace:
		value = s.name(value)
		if s.Cluster != "" && (at == ownNamespace || !s.Names.MayHoldSeparator()) {
			s.checkBare(value)
		}
	case reference, labelValue:
		return s.name(value)
	case customValue:
		return DropCluster(value, s.Cluster)
	case labelMap: // a Scale's selector
		if rest, cluster, found := strings.Cut(value, ","+fleet.ClusterLabel+"="); found && !strings.Contains(cluster, ",") {
			s.claim(cluster, value)
			return rest
		}
	case ownVersion, referenceVersion:
		if s.Cluster != "" && value != "" && s.Version != nil {
			return s.Version(s.Cluster, value, at == ownVersion && !s.recorded)
		}
	case lastApplied:
		return s.record(value)
	}
	return value
}

// name takes a known cluster off the end of a name, or else the target's out of its middle.
func (s *Stripper) name(value string) string {
	if bare, cluster := s.Names.SplitKnown(value); cluster != "" {
		s.claim(cluster, value)
		value = bare
	}
	if s.Names.MayHoldSeparator() {
		return value
	}
	return DropCluster(value, s.Cluster)
}

// DropCluster removes each exact @CLUSTER from a name that was derived from a qualified one:
// api@east-5d4f becomes api-5d4f.
func DropCluster(name, cluster string) string {
	if cluster == "" {
		return name
	}
	var out strings.Builder
	for mark := fleet.Separator + cluster; ; {
		before, after, found := strings.Cut(name, mark)
		if !found {
			return out.String() + name
		}
		if out.WriteString(before); after != "" && !strings.ContainsAny(after[:1], "-._@") {
			out.WriteString(mark)
		}
		name = after
	}
}

// record edits kubectl's record of the last apply, which is the applied object once more.
func (s *Stripper) record(text string) string {
	body := strings.TrimRight(text, "\n")
	clean, err := jsonscan.Clean([]byte(body))
	if err != nil || s.recorded || s.Cluster == "" {
		return text
	}
	s.recorded = true
	edited := s.value(nil, new(jsonscan.At(clean)), root)
	s.recorded = false
	if bytes.Equal(edited, clean) {
		return text
	}
	return string(edited) + text[len(body):]
}
