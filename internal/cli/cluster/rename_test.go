package cluster

import (
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/internal/redact"
)

func TestARenameNeitherShowsNorLosesALogin(t *testing.T) {
	with := func(password string) *clusterv1alpha1.Cluster {
		return &clusterv1alpha1.Cluster{ObjectMeta: metav1.ObjectMeta{Name: "a"}, Spec: clusterv1alpha1.ClusterSpec{ProxyURL: "http://me:" + password + "@proxy"}}
	}
	if digest(with("one")) != digest(with("two")) {
		t.Error("the annotation depends on the password")
	}
	next, err := successor(with("one"), nil, "b")
	if err != nil || next.Spec.ProxyURL != with("one").Spec.ProxyURL {
		t.Fatalf("got %v, %v", next, err)
	}
	if _, err := successor(with("two"), next, "b"); err == nil || !strings.Contains(err.Error(), "different logins") {
		t.Errorf("after a change of the password: got %v", err)
	}
	if _, err := successor(redact.Cluster(with("one")), nil, "b"); err == nil || !strings.Contains(err.Error(), "may not see") {
		t.Errorf("of a redacted Cluster: got %v", err)
	}
}
