// Package view shows all clusters as one, to one caller at a time. It is what every face and
// service of the gateway is built on, and it knows nothing of HTTP.
//
// Resolve turns a caller, a Scope and a Query into a Request. Then call one of the Request's verbs:
// Get, List, Watch, Write or Stream.
//
//	r, err := v.Resolve(ctx, caller, view.Scope{}, view.Query{Resource: pods, Namespace: "shop"})
//	if err != nil {
//		return err
//	}
//	page, err := r.List(ctx, view.ListOptions{})
//	if err != nil {
//		return err
//	}
//	for item, err := range page.Items {
//		...
//	}
//	if !page.Gaps.Empty() {
//		fmt.Println(page.Gaps)
//	}
//
// Three rules hold for every verb.
//
// The members decide what a caller may do. A read shows only what each member allows the caller,
// and a write is sent as the caller.
//
// A cluster that cannot answer is a Gap, and never an empty answer. A read that only shows objects
// goes on around its gaps and returns them. Every other request fails on them.
//
// A request waits once for clusters that have not answered yet, for cache.FirstWait in all. It
// waits longer only while it has nothing to show.
//
// Errors carry a Kubernetes Status whose message names the cause and the way out.
package view
