// Package inventory decides which clusters are in the fleet. It mirrors sources as Cluster objects,
// turns Clusters and their credentials into members, and reports each member's state on its Cluster.
//
// Every replica makes an Inventory with New and calls Run, which writes nothing. The leader also
// calls Lead. Each pass of these controllers starts from a plan, which is a pure function of the
// sources, the stored objects, and the UIDs that package identify has read.
//
// The package uses these words:
//
//   - An entry is one cluster as a source lists it, such as a context in a kubeconfig.
//   - A mirror is the Cluster that the gateway writes for an entry. All other Clusters are users' own.
//   - A record is what is stored about a source's cluster: its mirror, or the AbsentCluster that keeps
//     users' settings while no entry leads to it.
//   - A candidate is an entry or a user's Cluster, together with what is known of where it leads.
//   - A group is all candidates that lead to one cluster. The gateway connects through the group's
//     primary, and the others are its duplicates.
//   - A clone is a copy of a cluster that shows the same UID. Users tell it apart by naming it.
package inventory
