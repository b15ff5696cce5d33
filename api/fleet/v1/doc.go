// +k8s:deepcopy-gen=package
// +k8s:openapi-gen=true
// +k8s:openapi-model-package=dev.fleetgate.v1
// +groupName=fleetgate.dev

// Package v1 defines the kinds that are Fleetgate's own.
package v1
