package e2e

import (
	"net/http"
	"slices"
	"testing"

	"github.com/fleetgate/fleetgate/test/fleettest"
)

// What differs between Kubernetes releases. In the variant "mixed", west's answers are unlike east's.

func TestFleetTablesKeepTheColumnsOfEachRelease(t *testing.T) {
	t.Parallel()
	const job = `{template: {spec: {restartPolicy: Never, containers: [{name: main, image: "$CLUSTER/report:1"}]}}}`
	w := newTwins(t, twinDeployment,
		`{apiVersion: batch/v1, kind: Job, metadata: {name: web}, spec: `+job+`}`,
		`{apiVersion: batch/v1, kind: CronJob, metadata: {name: web}, spec: {schedule: "0 3 * * *", jobTemplate: {spec: `+job+`}}}`,
		`{apiVersion: v1, kind: ResourceQuota, metadata: {name: web}, spec: {hard: {pods: "9"}}, status: {hard: {pods: "9"}, used: {pods: "1"}}}`)
	for resource, api := range map[string]string{"deployments": "/apis/apps/v1", "jobs": "/apis/batch/v1", "cronjobs": "/apis/batch/v1", "resourcequotas": "/api/v1"} {
		path := api + "/namespaces/" + w.ns + "/" + resource
		columns, rows := tableRows(t, httpGet(t, fleetView(gateway), path, "Accept", acceptTable))
		union := []string{"Cluster"}
		for _, m := range lab.Members() {
			ownColumns, own := tableRows(t, httpGet(t, m.Config(fleettest.Admin), path, "Accept", acceptTable))
			union = append(union, ownColumns...)
			own["web"]["Name"], own["web"]["Cluster"] = "web@"+m.Name, m.Name
			for _, column := range columns {
				want, has := own["web"][column]
				if !has {
					want = "<none>"
				}
				if got := rows["web@"+m.Name][column]; got != want && column != "Age" {
					t.Errorf("%s of %s: the column %s has %q, want %q", resource, m.Name, column, got, want)
				}
			}
		}
		slices.Sort(union)
		noError(t, sameNames(columns, slices.Compact(union)...))
	}
}

func TestFleetServesWhatOnlyNewReleasesHave(t *testing.T) {
	t.Parallel()
	awaitWhole(t, fleetView(gateway, "/strict"), "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies")

	const schemas = "/flowschemas?labelSelector=none"
	if flowControl := "/apis/flowcontrol.apiserver.k8s.io/"; westIsOld() {
		awaitGap(t, fleetView(gateway), flowControl+"v1"+schemas, "west")
		awaitGap(t, fleetView(gateway), flowControl+"v1beta2"+schemas, "east")
		httpGet(t, fleetView(gateway, "/strict"), flowControl+"v1"+schemas).status(t, http.StatusServiceUnavailable, "another version")
	} else {
		awaitWhole(t, fleetView(gateway, "/strict"), flowControl+"v1"+schemas)
	}

	// The gateway answers this itself, so it needs no member that has SelfSubjectReview.
	noError(t, mentions(lab.Kubectl(t, gateway.Config("/fleet/only/env=staging", fleettest.Alice)).Run(t, "auth", "whoami"), fleettest.Alice))
}
