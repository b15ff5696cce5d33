package report

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
)

// An object's state has so many facts, and one of them so many entries of a list or a map.
const maxFacts, maxEntries = 14, 12

// facts leaves out those that have no value.
type facts []fleet.Fact

func (f *facts) add(name, value string) {
	if value != "" {
		*f = append(*f, fleet.Fact{Name: clip(name), Value: clip(value)})
	}
}

// tellingSpec returns the fields of a type's spec that decide whether it can work.
func tellingSpec(resource string) []string {
	return map[string][]string{
		"pods":                               {"nodeName", "nodeSelector"},
		"nodes":                              {"unschedulable"},
		"services":                           {"type", "selector", "externalName"},
		"persistentvolumeclaims":             {"storageClassName", "volumeName", "accessModes"},
		"jobs.batch":                         {"completions", "backoffLimit", "activeDeadlineSeconds", "suspend"},
		"cronjobs.batch":                     {"schedule", "suspend"},
		"apiservices.apiregistration.k8s.io": {"service"},
	}[resource]
}

// factsOf says what any object says about itself. It reads the text, so that a custom type needs no code.
func factsOf(o *memberObject, now time.Time) (f facts) {
	spec, status := jsonscan.Find(o.text, "spec"), jsonscan.Find(o.text, "status")
	f.add("age", duration.HumanDuration(now.Sub(o.meta.CreationTimestamp.Time)))
	if at := o.meta.DeletionTimestamp; at != nil {
		f.add("deletion", "due at "+at.UTC().Format(time.RFC3339))
		f.add("finalizers", fleet.NameFirst(o.meta.Finalizers, maxEntries))
	}
	if o.typeName() == "secrets" {
		f.add("type", jsonscan.FindString(o.text, "type"))
		return f
	}
	var settings, images, taints []string
	for _, key := range append([]string{"replicas", "paused"}, tellingSpec(o.typeName())...) {
		if value := flatten(jsonscan.Find(spec, key)); value != "" && value != "false" {
			settings = append(settings, key+": "+value)
		}
	}
	f.add("spec", strings.Join(settings, ", "))
	for container := range jsonscan.Elements(jsonscan.Find(podSpecOf(o.resource.GVR.GroupResource(), o.text), "containers")) {
		images = append(images, jsonscan.FindString(container, "image"))
	}
	f.add("images", fleet.NameFirst(images, maxEntries))
	for taint := range jsonscan.Elements(jsonscan.Find(spec, "taints")) {
		taints = append(taints, jsonscan.FindString(taint, "key")+":"+jsonscan.FindString(taint, "effect"))
	}
	f.add("taints", fleet.NameFirst(taints, maxEntries))
	f.addStatus(o, status)
	f.addContainers(status)
	f.addConditions(status, now)
	return f
}

// flatten writes a plain value, or a list or map of plain values, in one line.
func flatten(value []byte) string {
	var parts []string
	switch c := jsonscan.At(value); {
	case len(value) == 0 || string(value) == "null":
		return ""
	case value[0] == '"':
		return string(jsonscan.Text(value))
	case value[0] == '[':
		for element := range jsonscan.Elements(value) {
			parts = append(parts, plain(element))
		}
	case value[0] == '{' && c.EnterObject():
		for key, ok := c.Key(); ok; key, ok = c.Key() {
			parts = append(parts, string(key)+"="+plain(c.Skip()))
		}
	default:
		return string(value)
	}
	return strings.ReplaceAll(fleet.NameFirst(parts, maxEntries), ", ", ",")
}

// plain returns "" for a list or a map.
func plain(value []byte) string {
	if len(value) == 0 || value[0] == '[' || value[0] == '{' {
		return ""
	}
	return flatten(value)
}

// addStatus adds the plain values of a status, but for those that are only its controller's bookkeeping.
func (f *facts) addStatus(o *memberObject, status []byte) {
	var values []string
	if c := jsonscan.At(status); len(status) > 0 && c.EnterObject() {
		for key, ok := c.Key(); ok; key, ok = c.Key() {
			name, value := string(key), plain(c.Skip())
			switch {
			case name == "observedGeneration" && value != fmt.Sprint(o.meta.Generation) && o.meta.Generation > 0:
				f.add("generation", fmt.Sprintf("%d, of which its controller has seen %s", o.meta.Generation, value))
			case value != "" && !slices.Contains([]string{"observedGeneration", "collisionCount", "hostIP", "qosClass", "startTime", "terminatingReplicas"}, name):
				values = append(values, name+": "+value)
			}
		}
	}
	f.add("status", fleet.NameFirst(values, maxEntries))
	if o.typeName() == "resourcequotas" {
		f.add("used", flatten(jsonscan.Find(status, "used")))
		f.add("hard", flatten(jsonscan.Find(status, "hard")))
	}
}

// addContainers adds those of a pod that are not ready, or have been started again.
func (f *facts) addContainers(status []byte) {
	for _, list := range []string{"initContainerStatuses", "containerStatuses"} {
		for c := range jsonscan.Elements(jsonscan.Find(status, list)) {
			restarts := plain(jsonscan.Find(c, "restartCount"))
			if string(jsonscan.Find(c, "ready")) == "true" && restarts == "0" {
				continue
			}
			state := describeContainerState(jsonscan.Find(c, "state"))
			if last := describeContainerState(jsonscan.Find(c, "lastState")); last != "" {
				state += "; before that " + last
			}
			f.add("container "+jsonscan.FindString(c, "name"), state)
		}
	}
}

func describeContainerState(state []byte) string {
	for _, name := range []string{"running", "waiting", "terminated"} {
		if detail := jsonscan.Find(state, name); detail != nil {
			if code := plain(jsonscan.Find(detail, "exitCode")); code != "" {
				name += " with exit code " + code
			}
			return name + withReason(detail)
		}
	}
	return ""
}

// withReason returns what follows the state of a condition or a container.
func withReason(detail []byte) (text string) {
	if reason := jsonscan.FindString(detail, "reason"); reason != "" {
		text = " (" + reason + ")"
	}
	if message := strings.TrimSpace(jsonscan.FindString(detail, "message")); message != "" {
		text += ": " + message
	}
	return text
}

// addConditions gives each a fact of its own, but for those that are as they should be.
func (f *facts) addConditions(status []byte, now time.Time) {
	var normal []string
	for c := range jsonscan.Elements(jsonscan.Find(status, "conditions")) {
		name, value, should := jsonscan.FindString(c, "type"), jsonscan.FindString(c, "status"), "True"
		for _, bad := range []string{"Pressure", "Unavailable", "Fail", "Stalled", "Degraded", "Error", "Remaining", "Suspended", "Disruption"} {
			if strings.Contains(name, bad) {
				should = "False"
			}
		}
		if value == should {
			normal = append(normal, name+"="+value)
			continue
		}
		if at, err := time.Parse(time.RFC3339, jsonscan.FindString(c, "lastTransitionTime")); err == nil {
			value += " for " + duration.HumanDuration(now.Sub(at))
		}
		f.add("condition "+name, value+withReason(c))
	}
	f.add("conditions", fleet.NameFirst(normal, maxEntries))
}

// describeCluster tells anybody who may use a cluster as much as a gap would. The rest is for those who may list Clusters.
func (w *inquiry) describeCluster(ctx context.Context) {
	var f facts
	state := w.member.State()
	gap, down := w.clusters.Down(w.member.Name())
	if down {
		f.add("connection", gap.Cause())
	} else {
		f.add("connection", "ready for "+duration.HumanDuration(time.Since(state.Health.Since)))
	}
	w.result.State.Unknown = w.part(ctx, func(ctx context.Context, m *memberReader) {
		if err := w.service.people.MayListClusters(ctx, w.Caller); err != nil {
			m.addGap(w.member.Name(), w.subject.typeName(), fleet.GapForbidden, forbiddenToYou)
			return
		}
		if down {
			f.add("last check", cmp.Or(state.Health.Message, state.Health.Reason))
		}
		if state.Version != nil {
			f.add("version", state.Version.GitVersion)
		}
	})
	w.result.State.Items = f
}
