// Package access finds out what each member lets a caller read. It has no rules of its own: it sends
// the member access reviews as the caller, and caches the resulting decision for as long as that can
// be trusted. A member without a valid decision allows nothing.
//
// A program makes one Checker with New and runs it. Each get, list or watch then opens a Check:
//
//	check := checker.Open(access.Attributes{Caller: caller, Resource: pods, Verb: access.List})
//	defer check.Close()
//	permissions := check.Wait(ctx, deadline, members, nil)
//
// The request shows the objects that Permissions.Allows, and names the clusters in Permissions.Unknown
// as gaps. A watch keeps its Check open, and calls Check.Peek whenever its Permissions are stale.
// A page or watch must not continue from a version before Permissions.Since.
//
// With a hub, a caller also needs the hub's right to each cluster's proxy subresource. Such a request
// first calls Checker.Usable, and sets Attributes.AskHub.
package access
