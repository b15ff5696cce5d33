package rules

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	fleetv1 "github.com/fleetgate/fleetgate/api/fleet/v1"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
)

// A Service is judged by the pods that it selects, and not by its EndpointSlices. If it has pods, their readiness is their own problem.

// Pods reports whether a pod in some Service's namespace has all the labels, and passes a test.
type Pods func(labels []object.Term, test func(*object.Unpacked) bool) bool

// SelectorOf returns the labels that a Service selects. It has none if its endpoints are not pods.
func SelectorOf(service []byte) (terms []object.Term) {
	spec := jsonscan.Find(service, "spec")
	selector := jsonscan.Find(spec, "selector")
	if selector == nil || jsonscan.FindString(spec, "type") == string(corev1.ServiceTypeExternalName) {
		return nil
	}
	c := jsonscan.At(selector)
	for isObject := c.EnterObject(); isObject && c.Item(); {
		key, _ := c.Key()
		terms = append(terms, object.NewTerm(string(key), string(jsonscan.Text(c.Skip()))))
	}
	return terms
}

// LacksEndpoints reports whether a Service is worth examining for its pods.
func LacksEndpoints(service []byte, pods Pods) bool {
	return noEndpoints(service, inNamespace{}, pods) != nil
}

func examineService(text []byte, s *Suspect, pods Pods) error {
	err := rulesOf[metav1.PartialObjectMetadata](nil)(text, s, pods)
	if !s.deleting {
		s.findings = noEndpoints(text, inNamespace{s.object.Namespace, s.object.Name}, pods)
	}
	return err
}

// noEndpoints belongs to a workload that should have made the pods, or to an APIService that it leaves unavailable.
func noEndpoints(service []byte, own inNamespace, pods Pods) []*Finding {
	terms, ports := SelectorOf(service), namedTargets(service)
	selectsSome := false
	if len(terms) == 0 || pods(terms, func(pod *object.Unpacked) bool {
		if HasEnded(pod) { // a Job's headless Service outlives it
			return jsonscan.FindString(service, "spec", "clusterIP") == corev1.ClusterIPNone
		}
		selectsSome = true
		return len(ports) == 0 || hasPort(pod, ports)
	}) {
		return nil
	}
	selector := labels.Set{}
	for _, term := range terms {
		key, value := term.Split()
		selector[key] = value
	}
	f := finding(fleetv1.NoEndpoints, time.Time{}, "no pod matches its selector %s", selector)
	if selectsSome {
		f = finding(fleetv1.NoEndpoints, time.Time{}, "none of its pods has a port named %s", strings.Join(ports, " or "))
	}
	f.alsoFrom, f.belongsElsewhere = "pods", func(j *judgement) bool {
		selects := func(template labels.Set) bool { return labels.ValidatedSetSelector(selector).Matches(template) }
		return j.unavailable.Has(own) || !selectsSome && slices.ContainsFunc(j.templates[own.namespace], selects)
	}
	return one(f)
}

// namedTargets returns the names of a Service's target ports, if all have one. Any pod serves a number.
func namedTargets(service []byte) (names []string) {
	for port := range jsonscan.Elements(jsonscan.Find(service, "spec", "ports")) {
		name := jsonscan.FindString(port, "targetPort")
		if name == "" {
			return nil
		}
		names = append(names, name)
	}
	return names
}

func hasPort(pod *object.Unpacked, names []string) bool {
	for _, field := range []string{"containers", "initContainers"} {
		for container := range jsonscan.Elements(jsonscan.Find(pod.Text(), "spec", field)) {
			for port := range jsonscan.Elements(jsonscan.Find(container, "ports")) {
				if slices.Contains(names, jsonscan.FindString(port, "name")) {
					return true
				}
			}
		}
	}
	return false
}
