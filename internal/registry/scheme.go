package registry

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	openapinamer "k8s.io/apiserver/pkg/endpoints/openapi"
	"k8s.io/apiserver/pkg/server"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	fleetv1 "github.com/fleetgate/fleetgate/api/fleet/v1"
	searchv1alpha1 "github.com/fleetgate/fleetgate/api/search/v1alpha1"
	"github.com/fleetgate/fleetgate/internal/registry/openapi"
)

// NewScheme returns the server's scheme: Cluster, AbsentCluster, ResourceRegistry and Secret.
func NewScheme() *runtime.Scheme {
	scheme := runtime.NewScheme()
	AddKinds(scheme, clusterv1alpha1.SchemeGroupVersion, &clusterv1alpha1.Cluster{}, &clusterv1alpha1.ClusterList{})
	AddKinds(scheme, fleetv1.SchemeGroupVersion, &fleetv1.AbsentCluster{}, &fleetv1.AbsentClusterList{})
	AddKinds(scheme, searchv1alpha1.SchemeGroupVersion, &searchv1alpha1.ResourceRegistry{}, &searchv1alpha1.ResourceRegistryList{})
	AddKinds(scheme, corev1.SchemeGroupVersion, &corev1.Secret{}, &corev1.SecretList{})

	scheme.AddTypeDefaultingFunc(&corev1.Secret{}, func(obj any) { defaultSecret(obj.(*corev1.Secret)) })
	utilruntime.Must(scheme.AddFieldLabelConversionFunc(corev1.SchemeGroupVersion.WithKind("Secret"), secretFieldLabel))
	return scheme
}

// AddKinds adds the kinds of a group that has one version. So the same Go types also serve as the internal
// ones that the library asks for.
func AddKinds(scheme *runtime.Scheme, gv schema.GroupVersion, kinds ...runtime.Object) {
	scheme.AddKnownTypes(gv, kinds...)
	scheme.AddKnownTypes(schema.GroupVersion{Group: gv.Group, Version: runtime.APIVersionInternal}, kinds...)
	metav1.AddToGroupVersion(scheme, gv)
	utilruntime.Must(scheme.SetVersionPriority(gv))
}

// ConfigureOpenAPI makes the server publish OpenAPI v2 and v3. Install depends on it,
// because server-side apply takes its schemas from there.
func ConfigureOpenAPI(config *server.Config, scheme *runtime.Scheme) {
	const title = "Fleetgate"
	namer := openapinamer.NewDefinitionNamer(scheme)
	config.OpenAPIConfig = server.DefaultOpenAPIConfig(openapi.GetOpenAPIDefinitions, namer)
	config.OpenAPIConfig.Info.Title = title
	config.OpenAPIV3Config = server.DefaultOpenAPIV3Config(openapi.GetOpenAPIDefinitions, namer)
	config.OpenAPIV3Config.Info.Title = title
}

// withoutProtobuf serves kinds that have no protobuf form. If it were offered, a client that
// prefers protobuf but accepts JSON would get an error.
type withoutProtobuf struct{ runtime.NegotiatedSerializer }

func (s withoutProtobuf) SupportedMediaTypes() []runtime.SerializerInfo {
	return slices.DeleteFunc(slices.Clone(s.NegotiatedSerializer.SupportedMediaTypes()), func(info runtime.SerializerInfo) bool {
		return info.MediaType == runtime.ContentTypeProtobuf
	})
}
