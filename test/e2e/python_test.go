package e2e

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

func TestFleetWithThePythonClient(t *testing.T) {
	t.Parallel()
	python, err := fleettest.FindPython(t.Context(), "kubernetes.stream", "python-kubernetes=35.0")
	noError(t, err)
	w := newTwins(t, twinPod)
	for _, m := range lab.Members() {
		addConfigMap(t, m, w.ns, "a", "")
		addConfigMap(t, m, w.ns, "b", "")
	}
	awaitList(t, fleetView(gateway), configMapsPath(w.ns), "a@east", "a@west", "b@east", "b@west")
	// A member's own version is no position in the fleet's history.
	stale := listOf(t, httpGet(t, east.Config(fleettest.Admin), configMapsPath(w.ns))).ResourceVersion

	// The client imports hundreds of modules, which can take over a minute on a busy machine.
	out := fleettest.Command{Program: python, Timeout: 3 * fleettest.Timeout}.Run(t, "testdata/client.py", gateway.Kubeconfig(), fleet.ReadContext, w.ns, stale)
	got, refusal, _ := strings.Cut(out, "exec web-0: refused:")
	want := `page: a@east a@west b@east
page: b@west
watch: DELETED a@west west
resumed: MODIFIED a@east moved
stale: status 410
exec web-0@east: web-0 in east | failed | 7
exec web-0@west: web-0 in west | failed | 7
`
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("the client's output (-want +got):\n%s", diff)
	}
	noError(t, mentions(refusal, "409", "web-0@east", "web-0@west"))
}
