package query

import (
	"cmp"
	"reflect"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/selection"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
	"github.com/fleetgate/fleetgate/internal/object/refs"
	"github.com/fleetgate/fleetgate/internal/query/shape"
)

const (
	nameField      = "metadata.name"
	namespaceField = "metadata.namespace"
	versionField   = "metadata.resourceVersion"
)

// fieldTest is one term of a field selector. Its "!=" holds exactly where its "=" does not.
type fieldTest struct {
	Field
	name, value string
	// cluster, if set, is the only cluster in which the value can be equal.
	cluster string
	negated bool
	// kinds is set in a test of an RBAC subject's name, and is the path of the subjects' kinds. Only a service account
	// belongs to a cluster. A user or group matches only if its own name is VALUE@CLUSTER.
	kinds Path
}

// Field is a selectable field of a type.
type Field struct {
	// paths are tried in turn until one has a value that is not empty.
	paths []Path
	leaf
}

func (q *Query) parseFields(in Input) error {
	if err := in.Limits.checkSize("field selector", in.FieldSelector); err != nil {
		return err
	}
	selector, err := fields.ParseSelector(in.FieldSelector)
	if err != nil {
		return apistatus.BadRequest("%.1000v", err)
	}
	terms := selector.Requirements()
	if err := in.Limits.checkTerms("field selector", len(terms)); err != nil {
		return err
	}
	for _, term := range terms {
		spelled, err := ParsePath(term.Field)
		test := fieldTest{name: string(spelled), negated: term.Operator == selection.NotEquals}
		if err == nil {
			test.Field, err = fieldOf(in, spelled)
		}
		if err != nil {
			return apistatus.BadRequest("field label not supported: %.300s: %v", term.Field, err)
		}
		if err := q.splitValue(in, &test, term.Value); err != nil {
			return err
		}
		named := test.cluster != ""
		if test.cluster == fleet.AllClusters {
			test.cluster, q.AllCopies = "", q.AllCopies || test.name == nameField && !test.negated
		}
		if !test.negated && test.kinds == "" {
			if err := q.limitTo(test.cluster); err != nil {
				return err
			}
		}
		path := OpenPath{Name: term.Field, SelectsAbsent: (test.value == test.absent) != test.negated}
		if test.negated {
			path.Excluded = test.value
		}
		if !admits(test.schemaType, path.Excluded) {
			return apistatus.BadRequest("field label not supported: %.300s: %v", term.Field, errNeverEqual(test.schemaType, test.value))
		}
		q.terms, q.awaitsSchema = append(q.terms, test), q.awaitsSchema || test.custom && shape.HasUnit(test.value)
		q.noteOpenPath(path, test.Field)
		switch exact := !test.negated && test.value != ""; {
		case exact && test.name == nameField && q.Name == "":
			q.Name, q.qualified = test.value, q.qualified || named
		case exact && test.name == namespaceField && q.Namespace == "" && in.Namespaced:
			q.Namespace = test.value
		default:
			q.fields = append(q.fields, test)
		}
	}
	return nil
}

// splitValue sets a test's value. It takes @CLUSTER off where a write would; any other field, such
// as an image with a digest, keeps its "@".
func (q *Query) splitValue(in Input, test *fieldTest, value string) (err error) {
	test.value = value
	parent, field := in.Fields.At(string(test.paths[0]))
	role := refs.Parent
	if field != nil {
		role = field.Role
	} else if test.name == "involvedObject.uid" || test.name == "regarding.uid" {
		role = refs.AnyName // a kubelet gives its node's name there, and so does "kubectl describe node"
	}
	switch literal, ofSubject := q.Naming == object.InNamespace, role == refs.Name && parent.Role == refs.Subject; {
	case role == refs.OwnName:
		test.value, test.cluster, err = q.splitName(in.Names, value)
		if literal {
			return err
		}
	case role == refs.OwnNamespace, role == refs.Namespace, role == refs.Name && !ofSubject:
		test.value, test.cluster = in.Names.SplitAny(value)
	case literal || !role.LosesSuffix():
		return nil
	default:
		test.value, test.cluster = in.Names.SplitKnown(value)
		if bare, all := in.Names.CutAll(value); all && !ofSubject {
			test.value = bare
		}
		if ofSubject && test.cluster != "" {
			test.kinds = test.paths[0][:len(test.paths[0])-len("name")] + "kind"
		}
	}
	if test.negated {
		q.UnknownExcluded = cmp.Or(q.UnknownExcluded, in.Names.UnknownCluster(value))
	}
	return err
}

func fieldOf(in Input, path Path) (Field, error) {
	if paths := standardPaths(in.Names.Resource, string(path)); paths != nil {
		end, _ := paths[0].check(in.GoType)
		return Field{paths, end}, nil
	}
	t := in.GoType
	if head, _, _ := strings.Cut(string(path), "."); t == nil && (head == "metadata" || head == "kind" || head == "apiVersion") {
		t = reflect.TypeFor[metav1.PartialObjectMetadata]()
	}
	end, err := path.check(t)
	if in.Names.Resource.Group == "metrics.k8s.io" { // it has neither a Go type here nor a CRD
		end.quantity = strings.Contains("."+string(path), ".usage.")
	}
	return Field{[]Path{path}, end}, err
}

// standardPaths covers the field selectors of Kubernetes whose names are not their paths.
func standardPaths(resource schema.GroupResource, field string) []Path {
	switch resource.String() + " " + field {
	case "pods spec.host":
		return []Path{"spec.nodeName"}
	case "pods status.podIPs": // accepted by API servers, and always empty there
		return []Path{"status.podIPs"}
	case "jobs.batch status.successful":
		return []Path{"status.succeeded"}
	case "events source":
		return []Path{"source.component", "reportingComponent"}
	case "resourceslices.resource.k8s.io spec.poolName":
		return []Path{"spec.pool.name"}
	}
	return nil
}

// useShape notes what the schema of a custom type says about a field's values.
func (f *Field) useShape(root *shape.Shape) {
	if f.custom && !f.quantity {
		steps, _ := f.paths[0].steps()
		kind := root.At(steps).Kind()
		f.quantity, f.noAmount = kind == shape.Quantity, kind == shape.String || kind == shape.Boolean || kind == shape.Time
	}
}

func (t *fieldTest) matches(o *object.Object, u *object.Unpacked) bool {
	equal := false
	if t.kinds != "" {
		equal = t.hasSubject(o, u)
	} else if t.cluster == "" || t.cluster == o.Origin().Cluster {
		t.Values(o, u, func(value []byte) bool {
			equal = string(value) == t.value || t.quantity && shape.SameAmount(string(value), t.value)
			return !equal
		})
	}
	return equal != t.negated
}

// hasSubject reports whether a binding has a subject that the view calls VALUE@CLUSTER.
func (t *fieldTest) hasSubject(o *object.Object, u *object.Unpacked) (found bool) {
	var isAccount []bool // every subject has both a kind and a name
	t.kinds.Walk(o, u, func(kind []byte) bool {
		isAccount = append(isAccount, string(jsonscan.Text(kind)) == rbacv1.ServiceAccountKind)
		return true
	})
	t.Values(o, u, func(name []byte) bool {
		if len(isAccount) > 0 && isAccount[0] {
			found = string(name) == t.value && o.Origin().Cluster == t.cluster
		} else {
			found = string(name) == object.Join(t.value, t.cluster)
		}
		isAccount = isAccount[min(1, len(isAccount)):]
		return !found
	})
	return found
}

// Values calls visit with the text of each value that the field has in an object, until visit returns false. If the
// field is absent, it calls visit once, with the text that stands for an absent value.
func (f Field) Values(o *object.Object, u *object.Unpacked, visit func([]byte) bool) {
	found := f.walk(o, u, func(value []byte) bool {
		if value[0] == '"' {
			value = jsonscan.Text(value)
		}
		return visit(value)
	})
	if !found {
		visit([]byte(f.absent))
	}
}

// walk calls visit with the JSON of each value, and reports whether there was any.
func (f Field) walk(o *object.Object, u *object.Unpacked, visit func([]byte) bool) (found bool) {
	for _, path := range f.paths {
		path.Walk(o, u, func(value []byte) bool {
			if len(f.paths) > 1 && string(value) == `""` {
				return true
			}
			found = true
			return visit(value)
		})
		if found {
			break
		}
	}
	return found
}
