package logs

import (
	"testing"

	"k8s.io/apimachinery/pkg/labels"
)

func TestACoveringSelectorKeepsOnlyWhatAllClustersRequire(t *testing.T) {
	for want, given := range map[string][]string{
		"app in (web),tier in (front)": {"app=web,tier=front"},
		"app in (shop,web)":            {"app=web,tier=front", "app in (shop),tier!=back"},
		"":                             {"app=web", "name=web"},
		"app in (web)":                 {"app=web,fleetgate.dev/cluster=east"},
	} {
		var selectors []labels.Selector
		for _, text := range given {
			selector, err := labels.Parse(text)
			if err != nil {
				t.Fatal(err)
			}
			selectors = append(selectors, selector)
		}
		if got := covering(selectors).String(); got != want {
			t.Errorf("%q: got %q, want %q", given, got, want)
		}
	}
}
