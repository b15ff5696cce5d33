package strip

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand"
	"reflect"
	"strings"
	"testing"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/intstr"
	clientscheme "k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/randfill"

	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
	"github.com/fleetgate/fleetgate/internal/object/refs"
)

// stripper returns a Stripper for a kind such as "apps/v1 Deployment", in a fleet whose clusters'
// names are prefixes of each other. The group x.io has CRDs.
func stripper(kind, cluster string) *Stripper {
	apiVersion, name, _ := strings.Cut(kind, " ")
	gvk := schema.FromAPIVersionAndKind(apiVersion, name)
	resource, _ := meta.UnsafeGuessKindToResource(gvk)
	return &Stripper{
		Names: object.Names{Resource: resource.GroupResource(), IsCluster: func(name string) bool { return name == "east" || name == "east-2" || name == "west" }},
		Kind:  gvk.GroupKind(), Fields: refs.Of(gvk), Cluster: cluster,
		RefusesSeparator: func(kind schema.GroupKind) bool { return kind.Group == "x.io" },
		Version: func(version string, own bool) string {
			switch {
			case version != "99":
				return version
			case own:
				return "7"
			}
			return ""
		},
	}
}

func (s *Stripper) placeAndEdit(body string) (string, error) {
	if err := s.Place([]byte(body)); err != nil {
		return "", err
	}
	edited, err := s.Object([]byte(body))
	return string(edited), err
}

const (
	pod         = "v1 Pod"
	roleBinding = "rbac.authorization.k8s.io/v1 RoleBinding"
	policy      = "networking.k8s.io/v1 NetworkPolicy"
)

// quoted lets the tables below write ' for " and L for the fleet's label.
func quoted(text string) string {
	return strings.NewReplacer("'L'", `"fleetgate.dev/cluster"`, "'", `"`).Replace(text)
}

func TestObjects(t *testing.T) {
	for _, c := range []struct{ name, kind, in, want string }{
		{"own names", pod, `{'metadata':{'name':'a@east','resourceVersion':'99','labels':{'L':'east'}}}`, `{'metadata':{'name':'a','resourceVersion':'7'}}`},
		{"one suffix", pod, `{'metadata':{'name':'a@east@east'},'spec':{'nodeName':'n@east.b@east'}}`, `{'metadata':{'name':'a@east'},'spec':{'nodeName':'n@east.b'}}`},
		{"derived from the owner", pod, `{'metadata':{'generateName':'a@east-5d-','labels':{'app':'a@east'},'ownerReferences':[{'name':'a@east'}]},'spec':{'containers':[{'name':'a@east'}]}}`,
			`{'metadata':{'generateName':'a-5d-','labels':{'app':'a'},'ownerReferences':[{'name':'a'}]},'spec':{'containers':[{'name':'a'}]}}`},
		{"an event's name can be real", "v1 Event", `{'metadata':{'name':'a@east.17'},'involvedObject':{'name':'a@east','resourceVersion':'99'},'message':'a@east'}`,
			`{'metadata':{'name':'a@east.17'},'involvedObject':{'name':'a','resourceVersion':''},'message':'a@east'}`},
		{"references", pod, `{'spec':{'nodeName':'n@east','schedulerName':'s@west','containers':[{'env':[{'name':'a@west','value':'a@east','valueFrom':{'secretKeyRef':{'name':'a@east-key'}}}]}]}}`,
			`{'spec':{'nodeName':'n','schedulerName':'s@west','containers':[{'env':[{'name':'a@west','value':'a@east','valueFrom':{'secretKeyRef':{'name':'a-key'}}}]}]}}`},
		{"references by kind", "v1 Endpoints", `{'metadata':{'name':'a@east'},'subsets':[{'addresses':[{'targetRef':{'kind':'Pod','name':'a@east-0'}},` +
			`{'targetRef':{'apiVersion':'x.io/v1','kind':'Db','name':'a@east-0'}},{'targetRef':{'apiVersion':'aggregated.io/v1','kind':'User','name':'a@east-0'}}]}]}`,
			`{'metadata':{'name':'a'},'subsets':[{'addresses':[{'targetRef':{'kind':'Pod','name':'a-0'}},` +
				`{'targetRef':{'apiVersion':'x.io/v1','kind':'Db','name':'a-0'}},{'targetRef':{'apiVersion':'aggregated.io/v1','kind':'User','name':'a@east-0'}}]}]}`},
		{"selectors", "apps/v1 Deployment", `{'spec':{'selector':{'matchLabels':{'L':'east'},'matchExpressions':[{'key':'L','operator':'In','values':['east']},{'key':'a','values':['b@east']}]}}}`,
			`{'spec':{'selector':{'matchExpressions':[{'key':'a','values':['b']}]}}}`},
		{"a list that a patch replaces", policy, `{'metadata':{'name':'a@east'},'spec':{'podSelector':{'matchExpressions':[{'key':'L','operator':'Exists'}]}}}`,
			`{'metadata':{'name':'a'},'spec':{'podSelector':{'matchExpressions':[]}}}`},
		{"a repeated key means its last value", policy, `{'metadata':{'name':'a@east'},'spec':{'podSelector':{'matchExpressions':[{'key':'L','key':'a','operator':'Exists'}]}}}`,
			`{'metadata':{'name':'a'},'spec':{'podSelector':{'matchExpressions':[{'key':'L','key':'a','operator':'Exists'}]}}}`},
		{"scale", "autoscaling/v1 Scale", `{'status':{'selector':'a=b,fleetgate.dev/cluster=east'}}`, `{'status':{'selector':'a=b'}}`},
		{"user data", "v1 ConfigMap", `{'metadata':{'name':'a@east','annotations':{'name':'a@east','L':'x'}},'data':{'name':'a@west','L':'west'}}`,
			`{'metadata':{'name':'a','annotations':{'name':'a@east','L':'x'}},'data':{'name':'a@west','L':'west'}}`},
		{"a record copied from elsewhere", pod, `{'metadata':{'name':'a@east','annotations':{'kubectl.kubernetes.io/last-applied-configuration':'{\'metadata\':{\'name\':\'a@west\'}}\n'}}}`,
			`{'metadata':{'name':'a','annotations':{'kubectl.kubernetes.io/last-applied-configuration':'{\'metadata\':{\'name\':\'a\'}}\n'}}}`},
		{"preconditions", "policy/v1 Eviction", `{'metadata':{'name':'a@east'},'deleteOptions':{'preconditions':{'resourceVersion':'99'}}}`,
			`{'metadata':{'name':'a'},'deleteOptions':{'preconditions':{'resourceVersion':'7'}}}`},
		{"people", roleBinding, `{'metadata':{'name':'bo@east.example@east'},'roleRef':{'name':'a@east-reader'},'subjects':[{'kind':'User','name':'bo@west'},{'kind':'ServiceAccount','name':'a@east-bot'}]}`,
			`{'metadata':{'name':'bo@east.example'},'roleRef':{'name':'a@east-reader'},'subjects':[{'kind':'User','name':'bo@west'},{'kind':'ServiceAccount','name':'a-bot'}]}`},
		{"literal", roleBinding, `{'metadata':{'name':'ops@east','namespace':'n@east'},'roleRef':{'name':'a@west'},'subjects':[{'kind':'ServiceAccount','name':'a','namespace':'n@east'}]}`,
			`{'metadata':{'name':'ops@east','namespace':'n'},'roleRef':{'name':'a@west'},'subjects':[{'kind':'ServiceAccount','name':'a','namespace':'n'}]}`},
		{"one subject under two names", roleBinding, `{'subjects':[{'kind':'ServiceAccount','name':'a@east'},{'kind':'ServiceAccount','name':'a@east'},{'kind':'ServiceAccount','name':'a'}]}`,
			`{'subjects':[{'kind':'ServiceAccount','name':'a'},{'kind':'ServiceAccount','name':'a'}]}`},
		{"custom", "x.io/v1 Db", `{'metadata':{'name':'a@east-db'},'spec':{'name':'a@west','labels':{'L':'east'},'scaleTargetRef':{'name':'a@east'},'selector':{'matchLabels':{'L':'east','a':'b'}}}}`,
			`{'metadata':{'name':'a-db'},'spec':{'name':'a@west','labels':{'L':'east'},'scaleTargetRef':{'name':'a'},'selector':{'matchLabels':{'a':'b'}}}}`},
		{"aggregated", "aggregated.io/v1 User", `{'metadata':{'name':'kim@east.example.test','labels':{'L':'east'}}}`, `{'metadata':{'name':'kim@east.example.test'}}`},
	} {
		s := stripper(c.kind, "")
		if got, err := s.placeAndEdit(quoted(c.in)); err != nil || got != quoted(c.want) || s.Cluster != "east" {
			t.Errorf("%s: cluster %q, error %v\n got %s\nwant %s", c.name, s.Cluster, err, got, quoted(c.want))
		}
	}
}

func TestDerivedNames(t *testing.T) {
	s := stripper(pod, "")
	if err := s.Place([]byte(`{"metadata":{"name":"a@east-3"}}`)); err != nil || s.Cluster != "" {
		t.Errorf("a derived name alone gives the cluster %q, %v", s.Cluster, err)
	}
	if name, err := stripper(pod, "east-2").OwnName("a@east-2-x"); err != nil || name != "a-x" {
		t.Errorf("in the cluster with the longer name it is %q, %v", name, err)
	}
	s = stripper(pod, "east")
	s.Implied = true
	if name, err := s.OwnName("a@east-3"); !apierrors.IsBadRequest(err) {
		t.Errorf("where only the view names the cluster it is %q, %v", name, err)
	}
}

func TestRefusals(t *testing.T) {
	peer := func(requirement string) string {
		return `{'spec':{'ingress':[{'from':[{'podSelector':{'matchExpressions':[{'key':'L',` + requirement + `}]}}]}]}}`
	}
	for _, c := range [][3]string{
		{pod, `{'metadata':{'name':'a@west'}}`, "two clusters"},
		{pod, `{'metadata':{'name':'a@east-2'}}`, "two clusters"},
		{pod, `{'metadata':{'labels':{'L':'west'}}}`, "two clusters"},
		{pod, `{'spec':{'nodeName':'n@west'}}`, "two clusters"},
		{pod, `{'metadata':{'name':'a@eastern'}}`, `cluster "eastern"`},
		{pod, `{'metadata':{'name':'a@east-2-x'}}`, `cluster "east-2-x"`},
		{pod, `{'metadata':{'ownerReferences':[{'name':'a@north'}]}}`, `cluster "north"`},
		{pod, `{'metadata':{'namespace':'n@east','name':'a@east'}}`, "leave @east off"},
		{pod, `{'metadata':{'namespace':'n@east','ownerReferences':[{'apiVersion':'x.io/v1','kind':'Db','name':'a@east'}]}}`, "leave @east off"},
		{pod, `{'spec':{'affinity':{'nodeAffinity':{'requiredDuringSchedulingIgnoredDuringExecution':{'nodeSelectorTerms':[{'matchExpressions':[{'key':'L','operator':'Exists'}]}]}}}}}`, "only the label"},
		{"v1 Service", `{'spec':{'selector':{'L':'east'}}}`, "only the label"},
		{policy, peer(`'operator':'In','values':[]`), "remove the requirement"},
		{policy, `{'metadata':{'namespace':'n@east'},'spec':{'podSelector':{'matchLabels':{'L':'east'}}}}`, "remove it from selectors"},
		{policy, peer(`'operator':'In'`), "remove the requirement"},
		{policy, peer(`'operator':'In','values':['']`), "no cluster"},
		{policy, peer(`'operator':'In','values':[null]`), "no cluster"},
		{policy, peer(`'operator':'In','values':['west']`), "two clusters"},
		{policy, peer(`'operator':'NotIn','values':['east']`), "remove the requirement"},
		{policy, peer(`'operator':'DoesNotExist'`), "remove the requirement"},
		{policy, peer(`'operator':'Exists','operator':'DoesNotExist'`), "remove the requirement"},
		{policy, `{'spec':{'podSelector':{'matchLabels':{'L':''}}}}`, "no cluster"},
		{policy, `{'spec':{'podSelector':{'matchLabels':{'L':null}}}}`, "no cluster"},
		{pod, `[]`, "JSON object"},
	} {
		if _, err := stripper(c[0], "east").placeAndEdit(quoted(c[1])); !apierrors.IsBadRequest(err) || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%s: got %v, want a 400 with %q", c[1], err, c[2])
		}
	}
}

func TestJSONPatch(t *testing.T) {
	in := `[{'op':'test','path':'/metadata/resourceVersion','value':'99'},{'op':'remove','path':'/metadata/labels/fleetgate.dev~1cluster'},` +
		`{'value':'b@east','op':'add','path':'/metadata/labels/1'},{'op':'add','path':'/metadata/ownerReferences/-','value':{'name':'a@east'}},` +
		`{'op':'remove','path':'/metadata/labels/member.fleetgate.dev~1cluster'},` +
		`{'op':'add','path':'/spec/containers/0/env/0/name','value':'a@east'},{'op':'replace','path':'/spec/nodeSelector','value':{'a':'b','L':'east'}}]`
	want := `[{'op':'test','path':'/metadata/resourceVersion','value':'7'},{'op':'test','path':'/metadata/labels','value':null},{'op':'add','path':'/metadata/labels','value':{}},` +
		`{'value':'b','op':'add','path':'/metadata/labels/1'},{'op':'add','path':'/metadata/ownerReferences/-','value':{'name':'a'}},` +
		`{'op':'remove','path':'/metadata/labels/fleetgate.dev~1cluster'},` +
		`{'op':'add','path':'/spec/containers/0/env/0/name','value':'a@east'},{'op':'replace','path':'/spec/nodeSelector','value':{'a':'b'}}]`
	if got, err := stripper(pod, "east").JSONPatch([]byte(quoted(in)), func() bool { return true }); err != nil || string(got) != quoted(want) {
		t.Errorf("error %v\n got %s\nwant %s", err, got, quoted(want))
	}
	for _, c := range [][3]string{
		{roleBinding, `{'op':'replace','path':'/subjects/0/name','value':'bo@east'}`, "whole subject"},
		{policy, `{'op':'replace','path':'/spec/podSelector/matchExpressions/0','value':{'key':'L','operator':'Exists'}}`, "whole selector"},
		{policy, `{'op':'replace','path':'/spec/podSelector/matchExpressions/0/key','value':'L'}`, "whole selector"},
		{policy, `{'op':'move','from':'/spec/podSelector/matchLabels/a','path':'/spec/podSelector/matchLabels/fleetgate.dev~1cluster'}`, "no cluster"},
	} {
		if _, err := stripper(c[0], "east").JSONPatch([]byte(quoted("["+c[1]+"]")), nil); !apierrors.IsBadRequest(err) || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%s: got %v, want a 400 with %q", c[1], err, c[2])
		}
	}
}

// custom is a custom resource with the shapes that the view knows, and others.
type custom struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		ScaleTargetRef autoscalingv1.CrossVersionObjectReference `json:"scaleTargetRef"`
		Selector       metav1.LabelSelector                      `json:"selector"`
		Template       corev1.PodTemplateSpec                    `json:"template"`
	} `json:"spec"`
}

// filler makes objects in which any string, key or value, may look like one of the fleet's.
func filler(seed int64) *randfill.Filler {
	texts := []string{
		"a", "b", `"\`, "é<", "ServiceAccount", "a@east", "a@west", "a@east@east", "a@east-5d", "a@east-2", "kim@east.example.test", "@", "a@",
		"east", "fleetgate.dev/cluster", "member.fleetgate.dev/cluster", "a=b,fleetgate.dev/cluster=west",
	}
	return randfill.New().RandSource(rand.NewSource(seed)).NilChance(0.3).NumElements(1, 2).MaxDepth(24).Funcs(
		func(s *string, c randfill.Continue) { *s = texts[c.Intn(len(texts))] },
		func(f *metav1.FieldsV1, c randfill.Continue) {
			element, _ := json.Marshal(`k:{"name":"` + texts[c.Intn(len(texts))] + `"}`)
			_ = f.UnmarshalJSON(fmt.Appendf(nil, `{"f:secrets":{%s:{}},"f:spec":{"f:imagePullSecrets":{".":{},%[1]s:{}},"f:volumes":{%[1]s:{}}}}`, element))
		},
		func(*runtime.RawExtension, randfill.Continue) {},
		func(v *intstr.IntOrString, c randfill.Continue) { *v = intstr.FromInt32(c.Int31()) },
	)
}

func TestNamesOnAndOffGiveTheOriginal(t *testing.T) {
	types := maps.Clone(clientscheme.Scheme.AllKnownTypes())
	types[schema.GroupVersionKind{Group: "x.io", Version: "v1", Kind: "Db"}] = reflect.TypeFor[custom]()
	tried := 0
	for gvk, goType := range types {
		for seed := range int64(6) {
			o, isObject := reflect.New(goType).Interface().(metav1.Object)
			if !isObject {
				break
			}
			filler(seed).Fill(o)
			o.SetName("a@east")
			o.SetNamespace("shop")
			o.SetResourceVersion("7")
			if seed%2 == 0 {
				record, _ := json.Marshal(o)
				o.SetAnnotations(map[string]string{corev1.LastAppliedConfigAnnotation: string(record) + "\n"})
			}
			original, err := json.Marshal(o)
			var p object.Parser
			if err == nil {
				_, err = p.Parse(&object.Origin{Type: object.NewPassingType(gvk), Cluster: "east"}, original, nil)
			}
			if err != nil {
				t.Fatal(err)
			}
			var u object.Unpacked
			u.Unpack(new(p.Pack()))
			for _, style := range []object.Style{{Version: 99}, {Version: 99, ShortReferences: true}, {Version: 99, Naming: object.InNamespace}} {
				s := stripper(gvk.GroupVersion().String()+" "+gvk.Kind, "")
				s.Stored = func() []byte { return original }
				if got, err := s.placeAndEdit(string(u.AppendItem(nil, style))); err != nil || got != string(original) || s.Cluster != "east" {
					t.Fatalf("%s, seed %d, style %v: cluster %q, error %v\n got %s\nwant %s", gvk, seed, style, s.Cluster, err, got, original)
				}
				tried++
			}
		}
	}
	if tried < 2000 {
		t.Errorf("only %d objects were tried", tried)
	}
}

func FuzzBodiesStayJSON(f *testing.F) {
	f.Add(quoted(`{'metadata':{'name':'a@east','labels':{'L':null},'ownerReferences':[7,{}]},'spec':{'selector':{'matchExpressions':[{'key':'L','operator':'Exists'},3]}}}`))
	f.Add(quoted(`[{'path':'/metadata/labels/a'},{'path':'','value':{'labels':{'L':'east'}}},{'path':'x'},3]`))
	f.Fuzz(func(t *testing.T, raw string) {
		body, err := jsonscan.Clean([]byte(raw))
		if err != nil {
			return
		}
		asObject, objectErr := stripper("apps/v1 Deployment", "east").placeAndEdit(string(body))
		asPatch, patchErr := stripper("apps/v1 Deployment", "east").JSONPatch(body, func() bool { return true })
		if objectErr == nil && !json.Valid([]byte(asObject)) || patchErr == nil && !json.Valid(asPatch) {
			t.Fatalf("%s became %s and %s", body, asObject, asPatch)
		}
	})
}
