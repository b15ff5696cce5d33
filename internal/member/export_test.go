package member

import (
	"cmp"
	"fmt"
	"path"
)

// Observed returns o with a function that is told, in one line, what each request is judged by.
func (o Options) Observed(observe func(string)) Options {
	o.observe = func(a attributes) {
		who := "gateway"
		if a.caller != nil {
			who = a.caller.GetName()
		} else if a.check {
			who = "check"
		}
		what := a.Path
		if a.IsResourceRequest {
			what = fmt.Sprintf("%s %s %s", path.Join(a.APIGroup, a.APIVersion, a.Resource, a.Subresource), cmp.Or(a.Namespace, "-"), cmp.Or(a.Name, "-"))
		}
		observe(who + " " + a.Verb + " " + what)
	}
	return o
}

// Lagging returns o with a function that takes as long as a goroutine waits for a processor.
func (o Options) Lagging(wait func()) Options {
	o.lag = &lag{yield: wait}
	return o
}
