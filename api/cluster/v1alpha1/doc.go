// +k8s:deepcopy-gen=package
// +k8s:openapi-gen=true
// +k8s:openapi-model-package=io.karmada.cluster.v1alpha1
// +groupName=cluster.karmada.io

// Package v1alpha1 defines Cluster, the registry entry of one member cluster.
// Its group and JSON shape are Karmada's, so existing manifests and clients work.
package v1alpha1
