// Package kubeconfig has moved to clientconfig.
package kubeconfig

import "github.com/fleetgate/fleetgate/internal/server/clientconfig"

const AdminFile = clientconfig.AdminFile

type (
	Contents = clientconfig.Contents
	Endpoint = clientconfig.Endpoint
)

var ParseSelection = clientconfig.ParseSelection
