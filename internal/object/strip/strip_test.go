package strip

import (
	"encoding/json"
	"fmt"
	"math/rand"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/randfill"

	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
)

func stripper(group, cluster string, builtIn bool) *Stripper {
	return &Stripper{
		Names:   object.Names{Resource: schema.GroupResource{Group: group}, IsCluster: func(name string) bool { return name == "east" || name == "west" }},
		BuiltIn: builtIn, Cluster: cluster,
		Version: func(_, version string, own bool) string {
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

// quoted lets the tables below write ' for " and L for the fleet's label.
func quoted(text string) string {
	return strings.NewReplacer("'L'", `"fleetgate.dev/cluster"`, "'", `"`).Replace(text)
}

func TestObjects(t *testing.T) {
	for _, c := range []struct{ name, group, in, want string }{
		{"own names", "", `{'metadata':{'name':'a@east','namespace':'n@east','resourceVersion':'99','labels':{'L':'east'}}}`, `{'metadata':{'name':'a','namespace':'n','resourceVersion':'7'}}`},
		{"derived from the owner", "", `{'metadata':{'generateName':'a@east-5d-','labels':{'app':'a@east'},'ownerReferences':[{'name':'a@east'}]}}`, `{'metadata':{'generateName':'a-5d-','labels':{'app':'a'},'ownerReferences':[{'name':'a'}]}}`},
		{"event", "", `{'metadata':{'name':'a@east.17'},'involvedObject':{'name':'a@east','resourceVersion':'99'},'message':'a@east'}`, `{'metadata':{'name':'a.17'},'involvedObject':{'name':'a','resourceVersion':''},'message':'a@east'}`},
		{"references", "", `{'spec':{'scaleTargetRef':{'name':'a@east'},'nodeName':'n@east','env':[{'name':'a@west','value':'a@east','valueFrom':{'secretKeyRef':{'name':'a@east-key'}}}]}}`,
			`{'spec':{'scaleTargetRef':{'name':'a'},'nodeName':'n','env':[{'name':'a@west','value':'a@east','valueFrom':{'secretKeyRef':{'name':'a-key'}}}]}}`},
		{"selectors", "", `{'spec':{'selector':{'matchLabels':{'L':'east'},'matchExpressions':[{'key':'L','operator':'In','values':['east']},{'key':'a','values':['b@east']}]}},'status':{'selector':'a=b,fleetgate.dev/cluster=east'}}`,
			`{'spec':{'selector':{'matchExpressions':[{'key':'a','values':['b']}]}},'status':{'selector':'a=b'}}`},
		{"user data", "", `{'metadata':{'name':'a@east','annotations':{'name':'a@east','L':'x'}},'data':{'name':'a@west','L':'west'}}`, `{'metadata':{'name':'a','annotations':{'name':'a@east','L':'x'}},'data':{'name':'a@west','L':'west'}}`},
		{"a record copied from elsewhere", "", `{'metadata':{'name':'a@east','annotations':{'kubectl.kubernetes.io/last-applied-configuration':'{\'metadata\':{\'name\':\'a@west\'}}\n'}}}`,
			`{'metadata':{'name':'a','annotations':{'kubectl.kubernetes.io/last-applied-configuration':'{\'metadata\':{\'name\':\'a\'}}\n'}}}`},
		{"preconditions", "", `{'metadata':{'name':'a@east'},'deleteOptions':{'preconditions':{'resourceVersion':'99'}}}`, `{'metadata':{'name':'a'},'deleteOptions':{'preconditions':{'resourceVersion':'7'}}}`},
		{"people", rbacv1.GroupName, `{'metadata':{'name':'bo@east.example@east'},'subjects':[{'kind':'User','name':'bo@west'},{'kind':'ServiceAccount','name':'bot@east'}]}`,
			`{'metadata':{'name':'bo@east.example'},'subjects':[{'kind':'User','name':'bo@west'},{'kind':'ServiceAccount','name':'bot'}]}`},
		{"custom", "x.io", `{'metadata':{'name':'a@east'},'spec':{'name':'a@west','nodeName':'a@east','labels':{'L':'east'},'scaleTargetRef':{'name':'a@east'},'selector':{'matchLabels':{'L':'east','a':'b'}}}}`,
			`{'metadata':{'name':'a'},'spec':{'name':'a@west','nodeName':'a@east','labels':{'L':'east'},'scaleTargetRef':{'name':'a'},'selector':{'matchLabels':{'a':'b'}}}}`},
	} {
		s := stripper(c.group, "", c.group != "x.io")
		if got, err := s.Object([]byte(quoted(c.in))); err != nil || string(got) != quoted(c.want) || s.Cluster != "east" {
			t.Errorf("%s: cluster %q, error %v\n got %s\nwant %s", c.name, s.Cluster, err, got, quoted(c.want))
		}
	}
}

func TestADerivedNameAloneNamesNoCluster(t *testing.T) {
	s := stripper("", "", true)
	if _, err := s.Object([]byte(`{"metadata":{"name":"a@east-2"}}`)); err != nil || s.Cluster != "" {
		t.Errorf("got cluster %q, %v", s.Cluster, err)
	}
}

func TestRefusals(t *testing.T) {
	for in, want := range map[string]string{
		`{'metadata':{'name':'a@west'}}`:                                              "two clusters",
		`{'metadata':{'labels':{'L':'west'}}}`:                                        "two clusters",
		`{'spec':{'nodeName':'n@west'}}`:                                              "two clusters",
		`{'metadata':{'name':'a@eastern'}}`:                                           `cluster "eastern"`,
		`{'metadata':{'ownerReferences':[{'name':'a@north'}]}}`:                       `cluster "north"`,
		`{'spec':{'selector':{'matchExpressions':[{'key':'L','operator':'NotIn'}]}}}`: "remove the requirement",
		`[]`: "JSON object",
	} {
		if _, err := stripper("", "east", true).Object([]byte(quoted(in))); !apierrors.IsBadRequest(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want a 400 with %q", in, err, want)
		}
	}
}

func TestJSONPatch(t *testing.T) {
	in := `[{'op':'test','path':'/metadata/resourceVersion','value':'99'},{'op':'remove','path':'/metadata/labels/fleetgate.dev~1cluster'},` +
		`{'value':'b@east','op':'add','path':'/metadata/labels/1'},{'op':'add','path':'/metadata/ownerReferences/-','value':{'name':'a@east'}},` +
		`{'op':'add','path':'/spec/env/0/name','value':'a@east'},{'op':'replace','path':'/spec/selector','value':{'a':'b','L':'east'}}]`
	want := `[{'op':'test','path':'/metadata/resourceVersion','value':'7'},{'op':'test','path':'/metadata/labels','value':null},{'op':'add','path':'/metadata/labels','value':{}},` +
		`{'value':'b','op':'add','path':'/metadata/labels/1'},{'op':'add','path':'/metadata/ownerReferences/-','value':{'name':'a'}},` +
		`{'op':'add','path':'/spec/env/0/name','value':'a@east'},{'op':'replace','path':'/spec/selector','value':{'a':'b'}}]`
	if got, err := stripper("", "east", true).JSONPatch([]byte(quoted(in)), func() bool { return true }); err != nil || string(got) != quoted(want) {
		t.Errorf("error %v\n got %s\nwant %s", err, got, quoted(want))
	}
}

// custom is a custom resource whose spec is full of what looks like the fleet's names.
type custom struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              map[string]map[string]string `json:"spec"`
}

func filler(seed int64) *randfill.Filler {
	const trap = "web@east"
	return randfill.New().RandSource(rand.NewSource(seed)).NilChance(0.3).NumElements(1, 2).Funcs(
		func(s *string, c randfill.Continue) {
			*s = fmt.Sprint("s", c.Intn(50), []string{"", `"\`, "é<"}[c.Intn(3)])
		},
		func(*metav1.FieldsV1, randfill.Continue) {},
		func(*runtime.RawExtension, randfill.Continue) {},
		func(v *intstr.IntOrString, c randfill.Continue) { *v = intstr.FromInt32(c.Int31()) },
		func(e *corev1.EnvVar, _ randfill.Continue) { *e = corev1.EnvVar{Name: trap, Value: trap} },
		func(s *rbacv1.Subject, _ randfill.Continue) { *s = rbacv1.Subject{Kind: rbacv1.UserKind, Name: trap} },
		func(m *corev1.ConfigMap, c randfill.Continue) {
			c.Fill(&m.ObjectMeta)
			m.Data = map[string]string{"name": trap, "nodeName": trap, "fleetgate.dev/cluster": "east"}
		},
		func(r *custom, c randfill.Continue) {
			c.Fill(&r.ObjectMeta)
			r.Spec = map[string]map[string]string{"labels": {"fleetgate.dev/cluster": "east"}, "selector": {"app": trap}, "ref": {"name": trap}}
		},
	)
}

func TestNamesOnAndOffGiveTheOriginal(t *testing.T) {
	type typed interface {
		metav1.Object
		GetObjectKind() schema.ObjectKind
	}
	for kind, fresh := range map[string]func() typed{
		"v1 Pod": func() typed { return &corev1.Pod{} }, "v1 Service": func() typed { return &corev1.Service{} },
		"v1 ConfigMap": func() typed { return &corev1.ConfigMap{} }, "v1 Event": func() typed { return &corev1.Event{} },
		"apps/v1 Deployment": func() typed { return &appsv1.Deployment{} }, "batch/v1 Job": func() typed { return &batchv1.Job{} },
		"policy/v1 PodDisruptionBudget": func() typed { return &policyv1.PodDisruptionBudget{} }, "autoscaling/v1 Scale": func() typed { return &autoscalingv1.Scale{} },
		rbacv1.GroupName + "/v1 RoleBinding": func() typed { return &rbacv1.RoleBinding{} }, "x.io/v1 Custom": func() typed { return &custom{} },
	} {
		apiVersion, name, _ := strings.Cut(kind, " ")
		gvk := schema.FromAPIVersionAndKind(apiVersion, name)
		origin := &object.Origin{Type: object.NewType(gvk), Cluster: "east"}
		for seed := range int64(60) {
			o := fresh()
			filler(seed).Fill(o)
			o.GetObjectKind().SetGroupVersionKind(gvk)
			o.SetResourceVersion("7")
			if o.SetAnnotations(map[string]string{"name": "web@east"}); seed%2 == 0 {
				record, _ := json.Marshal(o)
				o.SetAnnotations(map[string]string{corev1.LastAppliedConfigAnnotation: string(record) + "\n"})
			}
			original, err := json.Marshal(o)
			var p object.Parser
			if err == nil {
				_, err = p.Parse(origin, original, nil)
			}
			if err != nil {
				t.Fatal(err)
			}
			var u object.Unpacked
			u.Unpack(new(p.Pack()))
			for _, naming := range []object.Naming{object.Qualified, object.Bare, object.InNamespace, object.InNamespaceQualified} {
				s, shown := stripper(gvk.Group, "", gvk.Group != "x.io"), u.AppendObject(nil, object.Style{Naming: naming, Version: 99})
				if got, err := s.Object(shown); err != nil || string(got) != string(original) || s.Cluster != "east" {
					t.Fatalf("%s, seed %d, naming %d: cluster %q, error %v\n got %s\nwant %s", kind, seed, naming, s.Cluster, err, got, original)
				}
			}
		}
	}
}

func FuzzBodiesStayJSON(f *testing.F) {
	f.Add(quoted(`{'metadata':{'name':'a@east','labels':{'L':null},'ownerReferences':[7,{}]},'subjects':[{}],'matchExpressions':[{'key':'L','operator':'Exists'}]}`))
	f.Add(quoted(`[{'path':'/metadata/labels/a'},{'path':'','value':{'labels':{'L':'east'}}},{'path':'x'},3]`))
	f.Fuzz(func(t *testing.T, raw string) {
		body, err := jsonscan.Clean([]byte(raw))
		if err != nil {
			return
		}
		asObject, objectErr := stripper("", "", true).Object(body)
		asPatch, patchErr := stripper("", "east", true).JSONPatch(body, func() bool { return true })
		if objectErr == nil && !json.Valid(asObject) || patchErr == nil && !json.Valid(asPatch) {
			t.Fatalf("%s became %s and %s", body, asObject, asPatch)
		}
	})
}
