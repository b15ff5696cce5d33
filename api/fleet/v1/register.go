package v1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// The names under which AbsentCluster is served.
const (
	GroupName                     = "fleetgate.dev"
	ResourceKindAbsentCluster     = "AbsentCluster"
	ResourceSingularAbsentCluster = "absentcluster"
	ResourcePluralAbsentCluster   = "absentclusters"
)

// SchemeGroupVersion is the group and version of this package's kinds.
var SchemeGroupVersion = schema.GroupVersion{Group: GroupName, Version: "v1"}

// Resource qualifies a resource name with this package's group.
func Resource(resource string) schema.GroupResource {
	return schema.GroupResource{Group: GroupName, Resource: resource}
}

// AddToScheme registers this package's kinds.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(SchemeGroupVersion, &AbsentCluster{}, &AbsentClusterList{}, &Problem{}, &ProblemList{})
	metav1.AddToGroupVersion(scheme, SchemeGroupVersion)
	return nil
}
