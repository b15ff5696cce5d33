// +k8s:deepcopy-gen=package
// +k8s:openapi-gen=true
// +k8s:openapi-model-package=io.karmada.search.v1alpha1
// +groupName=search.karmada.io

// Package v1alpha1 defines ResourceRegistry, which says what the gateway keeps cached.
// Its group and JSON shape are Karmada's, so existing manifests and clients work.
package v1alpha1
