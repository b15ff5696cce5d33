// Package registry stores and serves the gateway's own kinds: Cluster, AbsentCluster, ResourceRegistry
// and, when there is no hub, the Secrets that they refer to.
//
// A server uses it in this order:
//
//	scheme := registry.NewScheme()
//	config := server.NewConfig(serializer.NewCodecFactory(scheme))
//	registry.ConfigureOpenAPI(config, scheme)
//	err := etcdOptions.ApplyTo(config) // from registry.NewEtcdOptions
//	s, err := config.Complete(nil).New(...)
//	err = registry.Install(s, registry.Options{Scheme: scheme, RESTOptions: config.RESTOptionsGetter, ...})
package registry

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/klog/v2"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	fleetv1 "github.com/fleetgate/fleetgate/api/fleet/v1"
	searchv1alpha1 "github.com/fleetgate/fleetgate/api/search/v1alpha1"
)

// DefaultMaxClusters is the number of Clusters that the registry holds unless told otherwise.
const DefaultMaxClusters = 5000

// Options say what Install serves.
type Options struct {
	// Scheme is the result of NewScheme that the server was configured with. Required.
	Scheme *runtime.Scheme
	// RESTOptions leads to etcd: the RESTOptionsGetter of the server's configuration. Required.
	// Its codec and resource prefixes are replaced by the registry's.
	RESTOptions generic.RESTOptionsGetter
	// Authorizer says whether the writer of a Cluster may get the Secrets that it refers to, and
	// whether its reader may see a proxy's login. Required.
	Authorizer authorizer.UnconditionalAuthorizer
	// RecordRemoval, if set, is called before a Cluster with an agent is deleted. Its error stops the deletion.
	RecordRemoval func(context.Context, *clusterv1alpha1.Cluster) error
	// LatestGuards, if set, is told of each change to a guard, and CheckEnforced is then asked whether all replicas apply it.
	LatestGuards  *LatestGuards
	CheckEnforced func(context.Context) error
	// History, if set, serves the Clusters of the past, and is told who writes them.
	History History
	// Log gets a line for each change to a guard.
	Log klog.Logger
	// AdmitWrite, if set, is called before a caller's create or update is stored. Its error refuses the write.
	AdmitWrite func(context.Context) error
	// Secrets also serves core/v1 Secrets. False leaves them to a hub.
	Secrets bool
	// MaxClusters is the most Clusters that can be created. Zero means DefaultMaxClusters.
	MaxClusters int
	// NoDefaultModels leaves the resource models of a Cluster that is created without them empty.
	NoDefaultModels bool
	// Extra is further storage in the two Karmada groups, under resources such as "clusters/proxy".
	Extra map[schema.GroupResource]rest.Storage
}

// Install adds the registry's API groups to s, which closes their storage when it is destroyed.
func Install(s *server.GenericAPIServer, o Options) error {
	for _, group := range []struct {
		version    schema.GroupVersion
		newStorage func(Options) (map[string]rest.Storage, error)
	}{
		{clusterv1alpha1.SchemeGroupVersion, newClusterStorage},
		{fleetv1.SchemeGroupVersion, newAbsentClusterStorage},
		{searchv1alpha1.SchemeGroupVersion, newResourceRegistryStorage},
	} {
		storage, err := group.newStorage(o)
		if err != nil {
			return err
		}
		for resource, extra := range o.Extra {
			if resource.Group == group.version.Group {
				storage[resource.Resource] = extra
			}
		}
		if err := InstallGroup(s, o.Scheme, group.version, storage); err != nil {
			return err
		}
	}
	if !o.Secrets {
		return nil
	}

	secrets, err := newSecretStorage(o)
	if err != nil {
		return err
	}
	group := server.NewDefaultAPIGroupInfo("", o.Scheme, metav1.ParameterCodec, serializer.NewCodecFactory(o.Scheme))
	group.VersionedResourcesStorageMap["v1"] = secrets
	if err := s.InstallLegacyAPIGroup(server.DefaultLegacyAPIPrefix, &group); err != nil {
		return fmt.Errorf("install Secrets: %w", err)
	}
	return nil
}

// InstallGroup adds to s an API group that has one version, and whose kinds have no protobuf form.
func InstallGroup(s *server.GenericAPIServer, scheme *runtime.Scheme, gv schema.GroupVersion, storage map[string]rest.Storage) error {
	group := server.NewDefaultAPIGroupInfo(gv.Group, scheme, runtime.NewParameterCodec(scheme), serializer.NewCodecFactory(scheme))
	group.NegotiatedSerializer = withoutProtobuf{group.NegotiatedSerializer}
	group.VersionedResourcesStorageMap[gv.Version] = storage
	if err := s.InstallAPIGroup(&group); err != nil {
		return fmt.Errorf("install %s: %w", gv, err)
	}
	return nil
}
