package registry

import "github.com/fleetgate/fleetgate/internal/etcd"

// These names stay only until their last users have moved to package etcd.
const (
	ClustersKey  = etcd.ClustersKey
	AuthorityKey = etcd.AuthorityKey
)

// NextRun is etcd.NextRun.
var NextRun = etcd.NextRun
