// Package access finds out what each member lets a caller read. It has no rules of its own: it sends
// the member reviews as the caller, and keeps each answer for as long as that can be trusted. A member
// without a valid answer allows nothing.
//
// A program makes one Checker with New and runs it. Each get, list or watch then opens a Check:
//
//	check := checker.Open(access.Attributes{Caller: caller, Resource: pods, Verb: access.List})
//	defer check.Close()
//	permissions := check.Wait(ctx, deadline, members, nil)
//
// The request shows the objects that Permissions.Allows, and names the clusters in Permissions.Unknown
// as gaps. A watch keeps its Check open, and calls Check.Peek whenever its Permissions are stale.
// A page or watch must not continue from a version before Permissions.Since, and a watch sends the
// objects of Permissions.Additions as it passes their versions.
//
// A type that the gateway derives from others has a CombinedCheck, with a Check for each of those.
//
// With a hub, a caller also needs the hub's right to each cluster's proxy subresource. Such a request
// first calls Checker.Usable, and sets Attributes.AskHub.
//
// Inside, an answer is the reply to one review, and knows until when it holds. An evaluation derives a member's
// decision from one caller's answers, and queues the reviews that are missing or due with the scheduler. A decisionSet
// publishes the decisions to lists and watches, and gives each change a version. Evaluations run when a request comes,
// a reply arrives, the rbacWatcher or a member's health tells of a change, or an answer's time is up.
package access
