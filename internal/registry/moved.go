package registry

import "github.com/fleetgate/fleetgate/internal/etcd"

// ClustersKey stays only until its last user has moved to package etcd.
const ClustersKey = etcd.ClustersKey
