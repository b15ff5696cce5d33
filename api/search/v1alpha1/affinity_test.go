package v1alpha1

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
)

func TestAffinityMatches(t *testing.T) {
	east := &clusterv1alpha1.Cluster{
		ObjectMeta: metav1.ObjectMeta{Name: "east", Labels: map[string]string{"env": "prod"}},
		Spec:       clusterv1alpha1.ClusterSpec{Provider: "aws", Zones: []string{"a", "b"}},
	}
	field := func(expression string) string { return "fieldSelector: {matchExpressions: [{" + expression + "}]}" }
	for text, want := range map[string]bool{
		`{}`:                         true,
		`clusterNames: [west, east]`: true,
		`clusterNames: [west]`:       false,
		`{clusterNames: [east], exclude: [east]}`:                          false,
		`labelSelector: {}`:                                                true,
		`labelSelector: {matchLabels: {env: prod}}`:                        true,
		`{clusterNames: [east], labelSelector: {matchLabels: {env: dev}}}`: false,
		`labelSelector: {matchExpressions: [{key: env, operator: Like}]}`:  false,
		field(`key: provider, operator: In, values: [aws]`):                true,
		field(`key: provider, operator: NotIn, values: [aws]`):             false,
		field(`key: region, operator: In, values: [aws]`):                  false,
		field(`key: region, operator: NotIn, values: [eu]`):                true,
		field(`key: zone, operator: In, values: [b, c]`):                   true,
		field(`key: zone, operator: NotIn, values: [b, c]`):                false,
		field(`key: zone, operator: NotIn, values: [c]`):                   true,
		field(`key: zone, operator: Exists`):                               false,
		field(`key: rack, operator: NotIn, values: [c]`):                   false,
	} {
		var a ClusterAffinity
		if err := yaml.UnmarshalStrict([]byte(text), &a); err != nil {
			t.Fatal(err)
		}
		if got := a.Matches(east); got != want {
			t.Errorf("%s: Matches = %v, want %v", text, got, want)
		}
	}
}
