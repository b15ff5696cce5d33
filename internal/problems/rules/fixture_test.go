package rules

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	fleetv1 "github.com/fleetgate/fleetgate/api/fleet/v1"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/object"
)

const patience = 2 * time.Minute

// scene is one cluster. All its objects are in the namespace shop, if they are in any.
type scene struct {
	t        *testing.T
	now      time.Time
	objects  map[string]*object.Object // by KIND/NAME
	suspects map[string]*Suspect
	answers  map[string]Answer // by RESOURCE/NAME; a missing one is a refusal
	// initial is that of the suspects that are put.
	initial bool
}

func newScene(t *testing.T) *scene {
	return &scene{t: t, now: time.Now().Truncate(time.Second), objects: map[string]*object.Object{}, suspects: map[string]*Suspect{}, answers: map[string]Answer{}}
}

func allTypes() []Type {
	custom := func(resource, kind string) Type {
		return Custom(namespaced(schema.GroupVersionResource{Group: "example.com", Version: "v1", Resource: resource}, kind))
	}
	return append(Builtin(), custom("widgets", "Widget"),
		Type{Resource: namespaced(schema.GroupVersionResource{Group: "apps", Version: "v1", Resource: "replicasets"}, "ReplicaSet")})
}

func typeOf(kind string) Type {
	all := allTypes()
	return all[slices.IndexFunc(all, func(t Type) bool { return t.Resource.Kind == kind })]
}

// put takes an object through the steps that the index does. Its fields are YAML in flow style, in which "-90s" stands for that time ago.
func (s *scene) put(id, metadata, rest string) {
	s.t.Helper()
	kind, name, _ := strings.Cut(id, "/")
	typ, namespace := typeOf(kind), "shop"
	if !typ.Resource.Namespaced {
		namespace = ""
	}
	parts := strings.Split(fmt.Sprintf(`{metadata: {name: %q, namespace: %q, uid: %q, %s}, %s}`, name, namespace, id, metadata, rest), `"`)
	for i, part := range parts {
		if d, err := time.ParseDuration(part); err == nil && part != "0" {
			parts[i] = s.now.Add(d).UTC().Format(time.RFC3339)
		}
	}
	text, err := yaml.YAMLToJSONStrict([]byte(strings.Join(parts, `"`)))
	if err != nil {
		s.t.Fatal(err)
	}
	decoder := object.Decoder{Type: object.NewPassingType(typ.Resource.GVR.GroupVersion().WithKind(kind)), MaxBytes: len(text)}
	if _, err := decoder.ReadObject(text); err != nil {
		s.t.Fatal(err)
	}
	o, earlier, u := new(decoder.Pack()), s.suspects[id], new(object.Unpacked)
	s.remove(id)
	s.objects[id] = o
	if u.Unpack(o); !typ.MayBeTroubled(u) && (kind != "Service" || !LacksEndpoints(u.Text(), s.pods)) {
		return
	}
	found, err := typ.Examine(o, u, s.pods)
	if err != nil {
		s.t.Fatal(err)
	} else if found != nil {
		found.Initial = s.initial
		found.Follow(earlier, s.now)
		s.suspects[id] = found
	}
}

func (s *scene) remove(id string) {
	delete(s.objects, id)
	delete(s.suspects, id)
}

func (s *scene) pods(labels []object.Term, test func(*object.Unpacked) bool) bool {
	for id, o := range s.objects {
		u := new(object.Unpacked)
		if u.Unpack(o); strings.HasPrefix(id, "Pod/") && o.Labels().HasAll(labels) && test(u) {
			return true
		}
	}
	return false
}

func (s *scene) Cached(resource schema.GroupResource, _, name string) ([]byte, bool) {
	for _, t := range allTypes() {
		if o := s.objects[t.Resource.Kind+"/"+name]; o != nil && t.Resource.GVR.GroupResource() == resource {
			u := new(object.Unpacked)
			u.Unpack(o)
			return u.Text(), true
		}
	}
	return nil, resource.Resource != "replicasets"
}

func (s *scene) Ask(q Question) Answer { return s.answers[q.Resource.Resource+"/"+q.Name] }

func (*scene) Resource(kind schema.GroupKind) (member.Resource, bool) {
	for _, t := range allTypes() {
		if t.Resource.Kind == kind.Kind && t.Resource.GVR.Group == kind.Group {
			return t.Resource, true
		}
	}
	return member.Resource{}, false
}

// after lets time pass, and returns the problems then. It judges whenever a verdict asks for it, and fails if one changes at another time.
func (s *scene) after(d time.Duration) []*fleetv1.Problem {
	s.t.Helper()
	judge := func() Verdict {
		return Judge(s, func(yield func(*Suspect) bool) {
			for _, suspect := range s.suspects {
				yield(suspect)
			}
		}, s.now, patience)
	}
	end, verdict := s.now.Add(d), judge()
	for !verdict.Next.IsZero() && !verdict.Next.After(end) {
		s.now = verdict.Next
		verdict = judge()
	}
	s.now = end
	if last := judge(); describe(last.Problems) != describe(verdict.Problems) {
		s.t.Errorf("the problems became %q from %q without a time to look again", describe(last.Problems), describe(verdict.Problems))
	}
	return verdict.Problems
}

func describe(problems []*fleetv1.Problem) string {
	var lines []string
	for _, p := range problems {
		lines = append(lines, fmt.Sprintf("%s/%s %s", p.Spec.Object.Kind, p.Spec.Object.Name, p.Spec.Reason))
	}
	return strings.Join(lines, ", ")
}

// expect lets time pass, and wants the problems to be described so.
func (s *scene) expect(d time.Duration, want string) []*fleetv1.Problem {
	s.t.Helper()
	problems := s.after(d)
	if got := describe(problems); got != want {
		s.t.Fatalf("the problems are %q, want %q", got, want)
	}
	return problems
}

// A ruleCase is one object. soon is its reason once that has settled, and late once the patience is over. says is a part of the last message.
type ruleCase struct {
	name, metadata, rest string
	soon, late           fleetv1.ProblemReason
	says                 string
}

func testRule(t *testing.T, kind string, cases []ruleCase, setUp ...func(*scene)) {
	t.Helper()
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			s := newScene(t)
			for _, step := range setUp {
				step(s)
			}
			s.put(kind+"/x", c.metadata, c.rest)
			if c.soon != fleetv1.JobFailed {
				s.expect(0, "")
			}
			message := ""
			for i, reason := range []fleetv1.ProblemReason{c.soon, c.late} {
				want := ""
				if reason != "" {
					want = fmt.Sprintf("%s/x %s", kind, reason)
				}
				for _, p := range s.expect([]time.Duration{Settle, patience}[i], want) {
					message = p.Spec.Message
				}
			}
			if !strings.Contains(message, c.says) {
				t.Errorf("the message is %q, want %q in it", message, c.says)
			}
		})
	}
}

func ownedBy(apiVersion, kind, name string) string {
	return fmt.Sprintf(`ownerReferences: [{apiVersion: %s, kind: %s, name: %q, uid: "%[2]s/%[3]s", controller: true}]`, apiVersion, kind, name)
}

// podWith returns the rest of a pod on node-1 whose one container has some status. It is ready if that is.
func podWith(phase, container string) string {
	ready := "False"
	if strings.Contains(container, "ready: true") {
		ready = "True"
	}
	return fmt.Sprintf(`spec: {nodeName: node-1, containers: [{name: app, image: "web:2", resources: {limits: {memory: 64Mi}}}]},
		status: {phase: %s, conditions: [{type: Ready, status: %q, lastTransitionTime: "-1s"}], containerStatuses: [{name: app, %s}]}`, phase, ready, container)
}

const (
	crashed  = `{terminated: {exitCode: 3, reason: Error, startedAt: "-3s", finishedAt: "-2s"}}`
	crashing = `restartCount: 4, state: {waiting: {reason: CrashLoopBackOff}}, lastState: ` + crashed
	serving  = `ready: true, state: {running: {startedAt: "-1s"}}`
)
