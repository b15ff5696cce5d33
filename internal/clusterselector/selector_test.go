package clusterselector

import (
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/labels"
)

func TestSelectorsMustFitTheFleet(t *testing.T) {
	fleet := slices.Values([]Cluster{{"east", labels.Set{"env": "prod", "x.io/zone": "a"}}, {"west", labels.Set{"env": "staging"}}, {Name: "new"}})
	for _, c := range []struct{ selector, always, forWrites string }{
		{selector: "env=prod"},
		{selector: "env,env!=prod"},
		{selector: "x.io_zone=a,env!=staging"},
		{selector: "fleetgate.dev_cluster notin (east)"},
		{selector: "env!=prod", forWrites: `"env" (new)`},
		{selector: "!x.io_zone", forWrites: "(new, west)"},
		{selector: "evn", always: "env, x.io_zone"},
		{selector: "env=stagng", always: "prod, staging"},
		{selector: "env,env notin (prod,prd)", always: "env=prd"},
		{selector: "fleetgate.dev/cluster!=esat", always: "east, new, west"},
	} {
		terms, err := labels.ParseToRequirements(c.selector)
		if err != nil {
			t.Fatal(err)
		}
		s := Selector(terms)
		for _, check := range []struct {
			err  error
			want string
		}{{s.Check(fleet), c.always}, {s.CheckDefinite(fleet), c.forWrites}} {
			if (check.err == nil) != (check.want == "") || check.err != nil && !strings.Contains(check.err.Error(), check.want) {
				t.Errorf("%s: got %v, want %q", c.selector, check.err, check.want)
			}
		}
		if c.forWrites != "" && s.Definite().Matches(Cluster{Name: "new"}) {
			t.Errorf("%s definitely selects a cluster without labels", c.selector)
		}
	}
}
