package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

const changesPath = fleet.ReportsPath + "/" + fleet.ChangesReport

// now returns the present as /at/ and the flags take it.
func now() string { return time.Now().UTC().Format(time.RFC3339Nano) }

// awaitRecording waits until a gateway records all its types in all its clusters.
func awaitRecording(t *testing.T, g *fleettest.Gateway) {
	t.Helper()
	cfg := g.Config("", fleettest.Admin)
	fleettest.Eventually(t, func() error {
		var status fleet.Report
		noError(t, httpGet(t, cfg, fleet.ReportPath).decode(&status))
		var types []string
		for _, typ := range status.Types {
			if group, _, named := strings.Cut(typ.APIVersion, "/"); typ.Recorded && named {
				types = append(types, typ.Resource+"."+group)
			} else if typ.Recorded {
				types = append(types, typ.Resource)
			}
		}
		// They are cached one after another, and the named ones come last.
		for _, arg := range append([]string{"--record-types=mutatingwebhookconfigurations"}, g.Args...) {
			if named, found := strings.CutPrefix(arg, "--record-types="); found {
				if err := mentions(strings.Join(types, ","), strings.Split(named, ",")...); err != nil {
					return err
				}
			}
		}
		since := now()
		if err := httpGet(t, cfg, "/fleet/strict/at/"+since+"/api/v1/configmaps?limit=1").expect(200); err != nil {
			return err
		}
		return httpGet(t, cfg, fleet.ReportsPath+"/strict/changes?since="+since+"&types="+strings.Join(types, ",")).expect(200)
	})
}

// changesIn returns each change of a query as "CLUSTER OBJECT ACTION AUTHOR".
func changesIn(t *testing.T, cfg *rest.Config, query string) (lines []string, list fleet.ChangeList) {
	t.Helper()
	reply := httpGet(t, cfg, changesPath+"?"+query)
	noError(t, reply.expect(200))
	noError(t, reply.decode(&list))
	for _, c := range list.Items {
		author := c.User
		if c.Impersonator != "" {
			author = c.Impersonator + ">" + c.User
		} else if c.User == "" {
			author = "manager:" + c.Manager
		}
		lines = append(lines, strings.Join([]string{c.Cluster, c.Object, string(c.Action), author}, " "))
	}
	return lines, list
}

// awaitChanges waits until a query gives exactly some changes, in any order, and returns a time after them.
func awaitChanges(t *testing.T, cfg *rest.Config, query string, want ...string) string {
	t.Helper()
	fleettest.Eventually(t, func() error {
		got, _ := changesIn(t, cfg, query)
		if err := sameNames(got, want...); err != nil {
			return fmt.Errorf("the changes of %s: %w", query, err)
		}
		return nil
	})
	return now()
}

// recorded waits until the history has as many changes in a namespace, and returns a time after them.
func recorded(t *testing.T, g *fleettest.Gateway, ns, types string, count int) string {
	t.Helper()
	fleettest.Eventually(t, func() error {
		if got, _ := changesIn(t, g.Config("", fleettest.Admin), "namespace="+ns+"&types="+types); len(got) != count {
			return fmt.Errorf("the changes are %q, and not %d", got, count)
		}
		return nil
	})
	return now()
}

const webDeployment = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, labels: {app: web}}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers: [{name: main, image: "shop/web:1", envFrom: [{configMapRef: {name: settings}}]}]
`

// directly returns kubectl for a namespace of a member, without the gateway.
func directly(t *testing.T, m *fleettest.Member, ns string) fleettest.Command {
	return lab.Kubectl(t, m.Config(fleettest.Admin)).With("-n", ns)
}
