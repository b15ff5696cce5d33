// +k8s:deepcopy-gen=package
// +k8s:openapi-gen=true
// +k8s:openapi-model-package=dev.oam.core.cluster.v1alpha1

// Package compatkinds defines the kinds that package compat serves for other systems. None is stored, and
// none has a field that could carry a credential. They are KubeVela's, unless a marker names another model package.
package compatkinds
