package report

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
)

func TestReleases(t *testing.T) {
	for _, text := range []string{"1.36", "v1.36", "1.36.2", "v1.36.2-eks-4f2", "v1.36.0+k3s1", "v1.36.1-gke.100"} {
		if got, err := parseRelease(text); got != 36 || err != nil {
			t.Errorf("%s gives %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "1", "36", "2.1", "1.x", "1.3x", "1.36.x", "1,36", "latest", "1.99999999999"} {
		if got, err := parseRelease(text); err == nil {
			t.Errorf("%s gives %v", text, got)
		}
	}
}

func TestRemovalsComeFromTheLibraries(t *testing.T) {
	for kind, want := range map[schema.GroupVersionKind]removal{
		{Group: "flowcontrol.apiserver.k8s.io", Version: "v1beta3", Kind: "FlowSchema"}: {32, true, "flowcontrol.apiserver.k8s.io/v1", 29},
		{Group: "apps", Version: "v1", Kind: "Deployment"}:                              {never, true, "", 0},
		{Group: "autoscaling", Version: "v2beta2", Kind: "HorizontalPodAutoscaler"}:     {in: libraryRelease()},
		{Group: "example.com", Version: "v1beta1", Kind: "Widget"}:                      {in: never},
	} {
		if got := removalOf(scheme.Scheme, kind, 25); got != want {
			t.Errorf("%s: got %+v, want %+v", kind, got, want)
		}
	}
}

func TestSkew(t *testing.T) {
	for pair, supported := range map[[2]release]bool{{36, 36}: true, {36, 33}: true, {36, 32}: false, {36, 37}: false, {26, 24}: true, {27, 24}: false, {28, 25}: true} {
		if problem := skewProblem(pair[0], pair[1]); (problem == "") != supported {
			t.Errorf("a kubelet of %v under %v: got %q", pair[1], pair[0], problem)
		}
	}
}

func TestOnlyAnAPIServersMetricsSayThatNothingWasRequested(t *testing.T) {
	const requests = "apiserver_request_total{code=\"200\"} 1\n"
	got, err := parseMetrics(strings.NewReader(requests +
		`apiserver_requested_deprecated_apis{group="batch",removed_release="1.25",resource="cronjobs",subresource="",version="v1beta1"} 1` + "\n" +
		`apiserver_requested_deprecated_apis{group="",removed_release="",resource="endpoints",subresource="",version="v1"} 1` + "\n" +
		`apiserver_storage_objects{resource="cronjobs.batch"} 0` + "\n" + `apiserver_resource_objects{group="apps",resource="deployments"} -1`))
	cronJobs := schema.GroupResource{Group: "batch", Resource: "cronjobs"}
	if err != nil || len(got.requested) != 1 || got.requested[cronJobs.WithVersion("v1beta1")] != 25 || !got.empty[cronJobs] || got.empty[schema.ParseGroupResource("deployments.apps")] {
		t.Errorf("got %+v, %v", got, err)
	}
	for _, text := range []string{"", "<html>Sign in</html>", requests + "apiserver_requested_deprecated_apis{group=", requests + strings.Repeat("apiserver_storage_objects{} 1\n", 1e5)} {
		if _, err := parseMetrics(strings.NewReader(text)); err == nil {
			t.Errorf("%.80q is accepted", text)
		}
	}
}
