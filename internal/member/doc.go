// Package member keeps each cluster's connection, health and discovery.
//
// The inventory describes each cluster to a Set with Apply, and Set.Run checks them all. Everybody
// else takes a Member from the Set and reads its State, which is an immutable snapshot. State.Changed
// is closed when there is a newer one.
//
// Every request to a cluster is a Request, and is sent by Do of the State's Conn:
//
//	resp, err := state.Conn.Do(ctx, member.Request{Caller: who, Verb: "list", Resource: pods, Namespace: "shop"})
//
// Passthrough makes a Request of one that a client has sent. Open and ReadJSON are Do for those who want
// only a successful reply. Do says who the caller is by impersonation, and applies the limits.
//
// The stored credential is the one in Spec.Config. A Conn has a link for it, and another for
// Spec.Impersonator; each link has its own network connections. Before a link carries a request, the
// Conn confirms that it leads to the expected cluster, and that impersonation arrives there. New
// credentials for the same server get new links in the same Conn, so callers' streams go on.
package member
