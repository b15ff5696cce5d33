package strip

import (
	"cmp"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
	"github.com/fleetgate/fleetgate/internal/object/refs"
)

// kindOf returns the kind that a reference gives beside its name. The zero value is an unknown kind.
func kindOf(reference jsonscan.Cursor) schema.GroupKind {
	version, _ := schema.ParseGroupVersion(reference.LastString("apiVersion"))
	return schema.GroupKind{Group: cmp.Or(version.Group, reference.LastString("apiGroup")), Kind: reference.LastString("kind")}
}

// OwnName returns what the member calls the object of the request, given the name in its path or body.
func (s *Stripper) OwnName(name string) (string, error) {
	name = s.name(name, refs.OwnName, schema.GroupKind{})
	return name, s.err
}

// name removes one @CLUSTER from the end of a value, if the fleet has that cluster. Any other value is the member's own,
// unless its field cannot hold an "@": then the client derived it from NAME@CLUSTER, and it is repaired or refused.
func (s *Stripper) name(value string, role refs.Role, kind schema.GroupKind) string {
	if !strings.Contains(value, fleet.Separator) {
		return value
	}
	bare, cluster := s.Names.SplitKnown(value)
	switch {
	case s.Literal && role != refs.OwnNamespace:
		return s.literal(value, role, kind)
	case cluster != "":
		s.claim(cluster, value)
		return bare
	case s.pass == placing:
		return value
	}
	unknown := s.Names.UnknownCluster(value)
	if s.mayHoldSeparator(role, kind) {
		// A misspelt owner does not exist, so the member's garbage collector would delete its dependents.
		if unknown != "" && (role == refs.OwnerName || role == refs.OwnName && s.Implied) {
			s.fail("%.300q names the cluster %.100q, which the fleet does not have; if that is the object's own name, write %.400q",
				value, unknown, object.Join(value, s.Cluster))
		}
		return value
	}
	repaired := s.repair(value)
	if _, unknown := object.Split(repaired); unknown != "" && role != refs.Derived {
		s.fail("%.300q names the cluster %.100q, which the fleet does not have; \"fleetgate cluster list\" lists them all", value, unknown)
	}
	return repaired
}

// mayHoldSeparator reports whether a value with an "@" can be a real name in a field.
func (s *Stripper) mayHoldSeparator(role refs.Role, kind schema.GroupKind) bool {
	switch role {
	case refs.AnyName:
		return true
	case refs.OwnName, refs.NamePrefix:
		return s.Names.MayHoldSeparator() && !s.refusesSeparator(s.Kind)
	case refs.TypedName, refs.OwnerName:
		resource, _ := meta.UnsafeGuessKindToResource(kind.WithVersion(""))
		return kind.Kind == "" || refs.MayHoldSeparator(resource.GroupResource()) && !s.refusesSeparator(kind)
	}
	return false
}

func (s *Stripper) refusesSeparator(kind schema.GroupKind) bool {
	return s.RefusesSeparator != nil && s.RefusesSeparator(kind)
}

// repair removes the target cluster from the middle of a derived name: api@east-5d4f becomes api-5d4f. It leaves the
// name alone if the fleet has a cluster that matches more of it, such as east-5d4f.
func (s *Stripper) repair(name string) string {
	if s.Implied {
		return name
	}
	parts := strings.Split(name, fleet.Separator)
	for i, part := range parts[1:] {
		if s.ClusterAtStart(part) != s.Cluster || part == s.Cluster {
			return name
		}
		parts[1+i] = strings.TrimPrefix(part, s.Cluster)
	}
	return strings.Join(parts, "")
}

// ClusterAtStart returns the longest cluster name that text equals, or starts with before a "-", "." or "_".
func (s *Stripper) ClusterAtStart(text string) string {
	for end := min(len(text), clusterv1alpha1.MaxClusterNameLength); end > 0; end-- {
		if (end == len(text) || strings.IndexByte("-._", text[end]) >= 0) && s.Names.IsCluster(text[:end]) {
			return text[:end]
		}
	}
	return ""
}

// literal checks a value with an "@" in a request to NAMESPACE@CLUSTER. A value meant as NAME@CLUSTER would be stored as
// a dangling reference, so it is accepted only if it can be a real name or the object has it already.
func (s *Stripper) literal(value string, role refs.Role, kind schema.GroupKind) string {
	bare, cluster := s.Names.SplitKnown(value)
	switch _, suffix := object.Split(value); {
	case s.inLastApplied, s.ClusterAtStart(suffix) == "", s.mayHoldSeparator(role, kind), s.isStored(role, value):
	case role == refs.Namespace && cluster != "":
		s.claim(cluster, value)
		return bare
	case cluster != "" && cluster != s.Cluster:
		s.claim(cluster, value)
	default:
		s.fail("in a namespace that ends in @%s every name is the cluster's own, and %.300q cannot be one; leave @%[1]s off it", s.Cluster, value)
	}
	return value
}

type storedValue struct {
	role  refs.Role
	value string
}

// isStored reports whether the member's object already has this value in a field of this role.
func (s *Stripper) isStored(role refs.Role, value string) bool {
	if s.pass == collecting {
		s.storedValues[storedValue{role, value}] = true
	} else if s.storedValues == nil && s.Stored != nil {
		s.storedValues = map[storedValue]bool{}
		if stored, collector := s.Stored(), *s; stored != nil {
			collector.pass = collecting
			collector.value(nil, new(jsonscan.At(stored)), s.Fields, schema.GroupKind{})
		}
	}
	return s.storedValues[storedValue{role, value}]
}
