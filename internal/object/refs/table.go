package refs

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// roles maps the JSON names of a struct's fields to their roles. The key "" gives the role of the struct itself.
type roles map[string]Role

// table lists the fields of Kubernetes' API structs. A struct is named with the folder of its group,
// and its entry holds for every version and wherever it is embedded.
func table() map[string]roles {
	typed := roles{"": TypedReference, "name": TypedName}
	typedInNamespace := roles{"": TypedReference, "name": TypedName, "namespace": Namespace}
	inNamespace := roles{"name": Name, "namespace": Namespace}
	requirement := roles{"": Requirement, "key": LabelKey, "values": Derived}
	resourceClaim := roles{"name": Derived, "resourceClaimName": Name, "resourceClaimTemplateName": Name}
	return map[string]roles{
		// The metadata of a template. An object's own is in ownMetadata.
		"meta.ObjectMeta":               {"name": Derived, "generateName": Derived, "namespace": Namespace, "labels": Labels},
		"meta.OwnerReference":           {"": TypedReference, "name": OwnerName},
		"meta.LabelSelector":            {"matchLabels": Labels},
		"meta.LabelSelectorRequirement": requirement,
		"meta.Preconditions":            {"resourceVersion": OwnVersion},

		"core.LocalObjectReference":      {"name": Name},
		"core.ObjectReference":           {"": TypedReference, "name": TypedName, "namespace": Namespace, "resourceVersion": Version},
		"core.SecretReference":           inNamespace,
		"core.TypedLocalObjectReference": typed,
		"core.TypedObjectReference":      typedInNamespace,

		"core.PodSpec": {
			"nodeName": Name, "serviceAccountName": Name, "serviceAccount": Name, "priorityClassName": Name, "runtimeClassName": Name,
			"nodeSelector": Labels, "hostname": Derived, "subdomain": Derived,
		},
		"core.PodStatus":                          {"nominatedNodeName": Name},
		"core.PodAffinityTerm":                    {"namespaces": Namespace},
		"core.NodeSelectorTerm":                   {"": NodeSelectorTerm},
		"core.NodeSelectorRequirement":            requirement,
		"core.PodResourceClaim":                   resourceClaim,
		"core.PodResourceClaimStatus":             {"resourceClaimName": Name},
		"core.PodExtendedResourceClaimStatus":     {"resourceClaimName": Name},
		"core.NodeAllocatableResourceClaimStatus": {"resourceClaimName": Name},
		"core.PodSchedulingGroup":                 {"podGroupName": Name},
		"core.Container":                          {"name": Derived},
		"core.ContainerPort":                      {"name": Derived},
		"core.EphemeralContainer":                 {"targetContainerName": Derived},
		"core.EphemeralContainerCommon":           {"name": Derived},
		"core.FileKeySelector":                    {"volumeName": Derived},
		"core.ResourceClaim":                      {"name": Derived},
		"core.ResourceFieldSelector":              {"containerName": Derived},
		"core.Volume":                             {"name": Derived},
		"core.VolumeDevice":                       {"name": Derived},
		"core.VolumeMount":                        {"name": Derived},

		"core.AzureFilePersistentVolumeSource":   {"secretName": Name, "secretNamespace": Namespace},
		"core.AzureFileVolumeSource":             {"secretName": Name},
		"core.ClusterTrustBundleProjection":      {"name": Name},
		"core.GlusterfsPersistentVolumeSource":   {"endpoints": Name, "endpointsNamespace": Namespace},
		"core.GlusterfsVolumeSource":             {"endpoints": Name},
		"core.ModifyVolumeStatus":                {"targetVolumeAttributesClassName": Name},
		"core.PersistentVolumeClaimSpec":         {"volumeName": Name, "storageClassName": Name, "volumeAttributesClassName": Name},
		"core.PersistentVolumeClaimStatus":       {"currentVolumeAttributesClassName": Name},
		"core.PersistentVolumeClaimVolumeSource": {"claimName": Name},
		"core.PersistentVolumeSpec":              {"storageClassName": Name, "volumeAttributesClassName": Name},
		"core.SecretVolumeSource":                {"secretName": Name},

		"core.ConfigMapNodeConfigSource": inNamespace,
		"core.EndpointAddress":           {"nodeName": Name},
		"core.EndpointPort":              {"name": Derived},
		"core.ReplicationControllerSpec": {"selector": SetSelector},
		"core.ServicePort":               {"name": Derived},
		"core.ServiceSpec":               {"selector": SetSelector},

		"admissionregistration.MutatingAdmissionPolicyBindingSpec":   {"policyName": Name},
		"admissionregistration.MutatingWebhook":                      {"name": Derived},
		"admissionregistration.ParamRef":                             {"name": AnyName, "namespace": Namespace},
		"admissionregistration.ServiceReference":                     inNamespace,
		"admissionregistration.ValidatingAdmissionPolicyBindingSpec": {"policyName": Name},
		"admissionregistration.ValidatingWebhook":                    {"name": Derived},

		"apiextensions.ServiceReference":               inNamespace,
		"apps.StatefulSetSpec":                         {"serviceName": Name},
		"authentication.BoundObjectReference":          {"name": Name},
		"authorization.ResourceAttributes":             {"name": AnyName, "namespace": Namespace},
		"autoscaling.CrossVersionObjectReference":      typed,
		"autoscaling.ScaleStatus":                      {"selector": SelectorText},
		"batch.PodFailurePolicyOnExitCodesRequirement": {"containerName": Derived},
		"certificates.PodCertificateRequestSpec":       {"nodeName": Name, "podName": Name, "serviceAccountName": Name},
		"coordination.LeaseCandidateSpec":              {"leaseName": Name},

		"discovery.Endpoint":     {"nodeName": Name},
		"discovery.EndpointPort": {"name": Derived},
		"discovery.ForNode":      {"name": Name},

		"flowcontrol.PriorityLevelConfigurationReference": {"name": Name},
		"flowcontrol.ServiceAccountSubject":               {"name": Derived, "namespace": Namespace}, // a pattern, which may be "*"

		"lifecycle.EvictionPodReference":        {"name": Name},
		"lifecycle.EvictionRequestPodReference": {"name": Name},

		"networking.IngressClassParametersReference": typedInNamespace,
		"networking.IngressServiceBackend":           {"name": Name},
		"networking.IngressSpec":                     {"ingressClassName": Name},
		"networking.IngressTLS":                      {"secretName": Name},
		"networking.ParentReference":                 {"name": AnyName, "namespace": Namespace},
		"networking.ServiceBackendPort":              {"name": Derived},

		"node.Scheduling": {"nodeSelector": Labels},
		"rbac.RoleRef":    {"name": AnyName},
		"rbac.Subject":    {"": Subject, "name": Name, "namespace": Namespace},

		"resource.BasicDevice":                    {"nodeName": Name},
		"resource.Device":                         {"nodeName": Name},
		"resource.DeviceRequest":                  {"deviceClassName": Name},
		"resource.DeviceSubRequest":               {"deviceClassName": Name},
		"resource.ExactDeviceRequest":             {"deviceClassName": Name},
		"resource.PoolStatus":                     {"nodeName": Name},
		"resource.ResourceClaimConsumerReference": {"name": AnyName},
		"resource.ResourceSliceSpec":              {"nodeName": Name},

		"scheduling.CompositePodGroupSpec":         {"parentCompositePodGroupName": Name, "priorityClassName": Name},
		"scheduling.CompositePodGroupTemplate":     {"priorityClassName": Name},
		"scheduling.PodGroupResourceClaim":         resourceClaim,
		"scheduling.PodGroupResourceClaimStatus":   {"resourceClaimName": Name},
		"scheduling.PodGroupSpec":                  {"parentCompositePodGroupName": Name, "priorityClassName": Name},
		"scheduling.PodGroupTemplate":              {"priorityClassName": Name},
		"scheduling.TypedLocalObjectReference":     typed,
		"scheduling.WorkloadPodGroupResourceClaim": resourceClaim,
		"scheduling.WorkloadReference":             {"workloadName": Name},

		"storage.CSIStorageCapacity":     {"storageClassName": Name},
		"storage.VolumeAttachmentSource": {"persistentVolumeName": Name},
		"storage.VolumeAttachmentSpec":   {"nodeName": Name},
	}
}

// annotationTable lists, by core kind, the annotations in which Kubernetes keeps a reference.
func annotationTable() map[string][]string {
	return map[string][]string{
		"Secret":                {corev1.ServiceAccountNameKey},
		"PersistentVolume":      {corev1.BetaStorageClassAnnotation},
		"PersistentVolumeClaim": {corev1.BetaStorageClassAnnotation, "volume.kubernetes.io/selected-node"},
	}
}

// IsColumn reports whether a column of a built-in kind's table shows a reference, at the end of its text.
func IsColumn(groupKind, column string) bool {
	switch groupKind + "/" + column {
	case "Pod/Node", "Pod/Nominated Node", "Event/Object", "Event.events.k8s.io/Object",
		"PersistentVolumeClaim/Volume", "PersistentVolumeClaim/StorageClass", "PersistentVolumeClaim/VolumeAttributesClass",
		"PersistentVolume/Claim", "PersistentVolume/StorageClass", "PersistentVolume/VolumeAttributesClass",
		"RoleBinding.rbac.authorization.k8s.io/Role", "ClusterRoleBinding.rbac.authorization.k8s.io/Role",
		"HorizontalPodAutoscaler.autoscaling/Reference", "Ingress.networking.k8s.io/Class", "IPAddress.networking.k8s.io/ParentRef",
		"VolumeAttachment.storage.k8s.io/PV", "VolumeAttachment.storage.k8s.io/Node", "CSIStorageCapacity.storage.k8s.io/StorageClassName",
		"ResourceSlice.resource.k8s.io/Node", "FlowSchema.flowcontrol.apiserver.k8s.io/PriorityLevel",
		"ValidatingAdmissionPolicyBinding.admissionregistration.k8s.io/PolicyName":
		return true
	}
	return false
}

// IsListColumn reports whether such a column shows several references, with ", " between them.
func IsListColumn(groupKind, column string) bool {
	return strings.HasSuffix(groupKind, "RoleBinding.rbac.authorization.k8s.io") && column == "ServiceAccounts"
}
