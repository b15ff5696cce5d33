package object

import (
	"encoding/binary"
	"strconv"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
)

// SourceAnnotation names an object's cluster in the Annotated naming.
const SourceAnnotation = "resource.karmada.io/cached-from-cluster"

// Naming says how a view shows which cluster an object is from.
type Naming uint8

const (
	// Qualified is the fleet view: NAME@CLUSTER, in references too, and the cluster label on
	// the object and in its pod selector.
	Qualified Naming = iota
	// Bare is Qualified, except that the object's own name is as the member has it.
	Bare
	// InNamespace shows the member's own object, in the namespace NAMESPACE@CLUSTER.
	InNamespace
	// Annotated shows the member's own object with SourceAnnotation.
	Annotated
	// Unchanged shows the member's own object.
	Unchanged
)

func (n Naming) qualifiesReferences() bool { return n == Qualified || n == Bare }

// Style is how one object is written.
type Style struct {
	Naming Naming
	// Version is the resource version to show. Zero means the member's own.
	Version int64
	// ShortReferences omits @CLUSTER from each reference that means the same without it, as a manifest would.
	ShortReferences bool
}

// ResourceVersion returns the version that an object shows in this style.
func (s Style) ResourceVersion(o *Object) string {
	if s.Version == 0 {
		return o.MemberVersion()
	}
	return strconv.FormatInt(s.Version, 10)
}

// A splice is a place in the stored text where some view inserts something, or replaces it.
type splice struct {
	at, drop int
	kind     spliceKind
	// form says how much JSON syntax must be written around an inserted map entry.
	form entryForm
}

type spliceKind uint8

const (
	spliceVersion   spliceKind = iota // between the quotes of the resource version
	spliceName                        // at the end of the object's own name
	spliceNamespace                   // at the end of its namespace
	spliceReference                   // at the end of another object's name
	spliceSuffix                      // at the end of a value with an "@" of its own, which a write would take for a suffix
	spliceKeyPrefix                   // at the start of a member's own cluster label
	spliceLabel
	spliceSelector     // the cluster label, in a matchLabels or a plain selector
	spliceSelectorText // at the end of a selector that is written as a string
	spliceAnnotation
)

type entryForm uint8

const (
	entryValue      entryForm = iota // the key is there already: only its value is replaced
	entryAlone                       // inside an empty map
	entryFirst                       // before a map's other entries
	entryMap                         // in place of null
	entryField                       // the map is missing: its field goes before the parent's others
	entryFieldAlone                  // the same, in an empty parent
)

// appendTo stores the splice's distance from the last one. Unlike its offset, that is mostly the same in siblings.
func (s splice) appendTo(dst []byte, last int) []byte {
	dst = append(dst, byte(s.kind)<<4|byte(s.form))
	return binary.AppendUvarint(binary.AppendUvarint(dst, uint64(s.at-last)), uint64(s.drop))
}

func nextSplice(b []byte, last int) (splice, []byte) {
	at, n := binary.Uvarint(b[1:])
	drop, m := binary.Uvarint(b[1+n:])
	return splice{at: last + int(at), drop: int(drop), kind: spliceKind(b[0] >> 4), form: entryForm(b[0] & 15)}, b[1+n+m:]
}

func (k spliceKind) appliesTo(style Style) bool {
	switch n := style.Naming; k {
	case spliceVersion:
		return true
	case spliceName:
		return n == Qualified
	case spliceNamespace:
		return n == InNamespace
	case spliceAnnotation:
		return n == Annotated
	case spliceReference:
		return n.qualifiesReferences() && !style.ShortReferences
	default:
		return n.qualifiesReferences()
	}
}

// AppendObject appends the whole object, with kind and apiVersion.
func (u *Unpacked) AppendObject(dst []byte, style Style) []byte {
	if u.typeless {
		return u.appendRange(append(dst, u.object.origin.Type.head...), 1, len(u.text), style)
	}
	return u.appendRange(dst, 0, len(u.text), style)
}

// AppendItem appends the object as an item of a list.
func (u *Unpacked) AppendItem(dst []byte, style Style) []byte {
	return u.appendRange(dst, 0, len(u.text), style)
}

// AppendMetadata appends the value of the object's metadata field.
func (u *Unpacked) AppendMetadata(dst []byte, style Style) []byte {
	return u.appendRange(dst, u.metaStart, u.metaEnd, style)
}

func (u *Unpacked) appendRange(dst []byte, from, to int, style Style) []byte {
	cluster := u.object.origin.Cluster // a DNS label, which needs no escaping
	var s splice
	for rest := u.splices; len(rest) > 0; {
		s, rest = nextSplice(rest, s.at)
		if s.at < from || s.at >= to || !s.kind.appliesTo(style) {
			continue
		}
		dst, from = append(dst, u.text[from:s.at]...), s.at+s.drop
		switch s.kind {
		case spliceVersion:
			switch {
			case style.Version == 0:
				dst = append(dst, u.object.MemberVersion()...)
			case s.form == entryField:
				dst = append(strconv.AppendInt(append(dst, `"resourceVersion":"`...), style.Version, 10), `",`...)
			default:
				dst = strconv.AppendInt(dst, style.Version, 10)
			}
		case spliceName, spliceNamespace, spliceReference, spliceSuffix:
			dst = append(append(dst, fleet.Separator...), cluster...)
		case spliceKeyPrefix:
			dst = append(dst, fleet.MemberLabelPrefix...)
		case spliceLabel:
			dst = appendEntry(dst, s.form, "labels", fleet.ClusterLabel, cluster)
		case spliceSelector:
			dst = appendEntry(dst, s.form, "matchLabels", fleet.ClusterLabel, cluster)
		case spliceSelectorText:
			dst = append(append(dst, ","+fleet.ClusterLabel+"="...), cluster...)
		case spliceAnnotation:
			dst = appendEntry(dst, s.form, "annotations", SourceAnnotation, cluster)
		}
	}
	return append(dst, u.text[from:to]...)
}

func appendEntry(dst []byte, form entryForm, field, key, value string) []byte {
	if form == entryValue {
		return jsonscan.AppendString(dst, value)
	}
	if form >= entryField {
		dst = append(jsonscan.AppendString(dst, field), ':')
	}
	if form >= entryMap {
		dst = append(dst, '{')
	}
	dst = jsonscan.AppendString(append(jsonscan.AppendString(dst, key), ':'), value)
	if form >= entryMap {
		dst = append(dst, '}')
	}
	if form == entryFirst || form == entryField {
		dst = append(dst, ',')
	}
	return dst
}

// selectorShape says where a type keeps the selector that clients use to find its pods.
type selectorShape uint8

const (
	noSelector     selectorShape = iota
	labelSelector                // spec.selector is a metav1.LabelSelector
	mapSelector                  // spec.selector is a plain map
	stringSelector               // status.selector is a string
)

func selectorOf(kind schema.GroupKind) selectorShape {
	switch kind.String() {
	case "Deployment.apps", "ReplicaSet.apps", "StatefulSet.apps", "DaemonSet.apps", "Job.batch", "PodDisruptionBudget.policy":
		return labelSelector
	case "Service", "ReplicationController":
		return mapSelector
	case "Scale.autoscaling":
		return stringSelector
	}
	return noSelector
}
