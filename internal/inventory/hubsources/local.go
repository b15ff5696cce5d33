package hubsources

import (
	"k8s.io/client-go/rest"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/inventory/source"
)

// localReader lists the hub itself, with the gateway's own credential.
func localReader(hub *rest.Config) reader {
	entry := source.Entry{ID: fleet.LocalCluster, Name: fleet.LocalCluster, CredentialType: clusterv1alpha1.CredentialInternal}
	entry.IfClone = "mark the other cluster as the clone, since the hub has no entry to mark"
	address := connection{Endpoint: hub.Host, Insecure: hub.Insecure, keys: keys{endpoint: "the hub's server"}}
	if _, err := address.describe(&entry); err != nil {
		entry.Problem = err.Error()
	} else {
		entry.Config = rest.CopyConfig(hub)
	}
	return reader{entries: func() []source.Entry { return []source.Entry{entry} }}
}
