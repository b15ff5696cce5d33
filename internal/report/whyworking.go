package report

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
	"github.com/fleetgate/fleetgate/internal/view"
)

// An object without a problem need not work: its trouble may belong to another object, or be too young to count.

// maxSelectors bounds those of a Service's copies whose pods are listed.
const maxSelectors = 8

// shortfall says in what an object's own status falls short of working, or returns "". A Service's does not tell.
func shortfall(resource string, text []byte) string {
	status := jsonscan.Find(text, "status")
	number := func(value []byte) int {
		n, _ := strconv.Atoi(string(value))
		return n
	}
	pods := func(ready, wanted int) string {
		if wanted == 0 {
			return "it is meant to have no pods"
		} else if ready < wanted {
			return fmt.Sprintf("%d of its %d pods are ready", ready, wanted)
		}
		return ""
	}
	switch phase := jsonscan.FindString(status, "phase"); {
	case jsonscan.FindString(text, "metadata", "deletionTimestamp") != "":
		return "it is being deleted"
	case slices.Contains([]string{"deployments.apps", "statefulsets.apps", "replicasets.apps"}, resource):
		return pods(number(jsonscan.Find(status, "readyReplicas")), number(jsonscan.Find(text, "spec", "replicas")))
	case resource == "daemonsets.apps":
		return pods(number(jsonscan.Find(status, "numberReady")), number(jsonscan.Find(status, "desiredNumberScheduled")))
	case resource == "jobs.batch" && number(jsonscan.Find(status, "ready"))+number(jsonscan.Find(status, "succeeded")) == 0:
		return "none of its pods is ready or has succeeded"
	case resource == "pods" && phase == string(corev1.PodSucceeded):
		return ""
	case resource == "pods" && conditionOf(status, "Ready") != "True":
		return "it is " + cmp.Or(phase, "there") + ", and not ready"
	case resource == "persistentvolumeclaims" && phase != string(corev1.ClaimBound):
		return "it is not bound"
	}
	for _, name := range []string{"Ready", "Available"} {
		if value := conditionOf(status, name); value != "" && value != "True" {
			return fmt.Sprintf("its condition %s is %.20s", name, value)
		}
	}
	return ""
}

func conditionOf(status []byte, name string) string {
	for c := range jsonscan.Elements(jsonscan.Find(status, "conditions")) {
		if jsonscan.FindString(c, "type") == name {
			return jsonscan.FindString(c, "status")
		}
	}
	return ""
}

// ownShortfall is the shortfall of the subject.
func (w *inquiry) ownShortfall() string {
	switch pods := w.result.Pods; {
	case w.subject.text == nil:
		return ""
	case w.subject.typeName() == "services" && pods != nil && len(pods.Unknown) == 0 && !w.pods.anyReady:
		return "none of the pods that it selects is ready"
	}
	return shortfall(w.subject.typeName(), w.subject.text)
}

// working returns the clusters whose copies of an object are known to work. What keeps that from being known becomes a gap.
func (w *inquiry) working(ctx context.Context, r *run, o *memberObject, copies []view.Item) sets.Set[string] {
	found, bySelector := sets.New[string](), map[string][]string{}
	for _, item := range copies {
		text, selector := item.JSON(), ""
		if o.typeName() == "services" {
			selector = selectorOf(ctx, &memberObject{resource: o.resource, text: text})
		}
		switch {
		case shortfall(o.typeName(), text) != "":
		case selector == "":
			found.Insert(item.Cluster())
		case len(bySelector) < maxSelectors || bySelector[selector] != nil:
			bySelector[selector] = append(bySelector[selector], item.Cluster())
		}
	}
	for selector, clusters := range bySelector {
		found = found.Union(w.withReadyPod(ctx, r, o.Namespace, selector).Intersection(sets.New(clusters...)))
	}
	return found
}

func (w *inquiry) withReadyPod(ctx context.Context, r *run, namespace, selector string) sets.Set[string] {
	clusters := sets.New[string]()
	request, err := w.view.Resolve(ctx, w.Caller, w.scope, view.Query{Resource: corev1.SchemeGroupVersion.WithResource("pods"), Namespace: namespace, LabelSelector: selector})
	var page *view.Page
	if err == nil {
		page, err = request.List(ctx, view.ListOptions{})
	}
	if err != nil {
		r.addNote("the pods of the other Services cannot be read: %.200v", err)
		return clusters
	}
	for item, err := range page.Items {
		if err == nil && !clusters.Has(item.Cluster()) && conditionOf(jsonscan.Find(item.JSON(), "status"), "Ready") == "True" {
			clusters.Insert(item.Cluster())
		}
	}
	return clusters
}
