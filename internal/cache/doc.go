// Package cache keeps the members' objects in memory, and knows for each cluster how current they
// are. It serves no HTTP and checks no caller's rights.
//
// # Use
//
// Make a Cache with New, and call Run. A type is cached while a reader holds a Lease on it, for
// Options.Idle after that, and for as long as a ResourceRegistry names it (see SetRegistries).
//
//	lease, err := c.Open(pods, namespace)
//	defer lease.Release()
//	gaps := lease.AwaitSync(ctx, deadline, selects, namespace)
//	refused := lease.RefusedClusters(namespace)
//	snapshot := lease.Store.Snapshot(selection)
//
// The store keeps the last known objects of a cluster that cannot be followed. So a reader must
// name the gaps, and must leave out the clusters that refused hides. After a write to a member,
// call CatchUp before you reply, so that the writer's next read shows the write.
//
// Wherever a method takes a namespace, "" means all namespaces.
//
// # Inside
//
// A Type has one store for all clusters, and one clusterSync for each member. The clusterSync
// decides which reflectors run: usually one for the whole cluster, or else one for each namespace.
// A reflector lists, watches, and writes what it gets to the store. It keeps a Position, from which
// it resumes after a failure. Its watches, for as long as none breaks, are a stream. The stream's
// check finds out when it has caught up and whether it still works, and the member's verifier
// whether a break has hidden a restore of etcd.
//
// Locks are taken in this order: Cache.mu, reflector.mu, Type.mu, the store's. None of them is
// held during a request to a member.
package cache
