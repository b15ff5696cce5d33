package report

import "testing"

func TestWhatFallsShortOfWorking(t *testing.T) {
	const unready = `"conditions":[{"type":"Ready","status":"False"}]`
	for _, c := range []struct{ resource, text, want string }{
		{"deployments.apps", `{"spec":{"replicas":2},"status":{"readyReplicas":2}}`, ""},
		{"deployments.apps", `{"spec":{"replicas":2}}`, "0 of its 2 pods are ready"},
		{"statefulsets.apps", `{"spec":{"replicas":0}}`, "it is meant to have no pods"},
		{"daemonsets.apps", `{"status":{"numberReady":1,"desiredNumberScheduled":3}}`, "1 of its 3 pods are ready"},
		{"jobs.batch", `{"status":{"succeeded":1}}`, ""},
		{"jobs.batch", `{"status":{}}`, "none of its pods is ready or has succeeded"},
		{"pods", `{"status":{"phase":"Succeeded",` + unready + `}}`, ""},
		{"pods", `{"status":{"phase":"Failed",` + unready + `}}`, "it is Failed, and not ready"},
		{"persistentvolumeclaims", `{"status":{"phase":"Pending"}}`, "it is not bound"},
		{"widgets.example.com", `{"status":{` + unready + `}}`, "its condition Ready is False"},
		{"configmaps", `{"metadata":{"deletionTimestamp":"2027-01-01T00:00:00Z"}}`, "it is being deleted"},
		{"configmaps", `{}`, ""},
	} {
		if got := shortfall(c.resource, []byte(c.text)); got != c.want {
			t.Errorf("%s %s: %q, want %q", c.resource, c.text, got, c.want)
		}
	}
}
