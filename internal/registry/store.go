package registry

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/registry/generic"
	genericregistry "k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/server/options"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/names"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/internal/etcd"
)

// EtcdPrefix is the default start of every key. It is Karmada's, so its etcd can be taken over.
const EtcdPrefix = "/registry"

// NewEtcdOptions returns the library's etcd options with the defaults that suit the registry.
func NewEtcdOptions() *options.EtcdOptions {
	o := options.NewEtcdOptions(storagebackend.NewDefaultConfig(EtcdPrefix, nil))
	// The few readers keep informers of their own, so a watch cache would only be one more
	// decoded copy of every object, and of its history.
	o.EnableWatchCache = false
	// No collector runs here. The finalizer of a foreground or orphaning delete would stay for ever.
	o.EnableGarbageCollection = false
	return o
}

// location fixes where and how one kind is kept: as JSON of one version, under one key prefix.
type location struct {
	Options
	version schema.GroupVersion
	prefix  string
}

func (l location) GetRESTOptions(resource schema.GroupResource, example runtime.Object) (generic.RESTOptions, error) {
	o, err := l.RESTOptions.GetRESTOptions(resource, example)
	if err != nil {
		return generic.RESTOptions{}, err
	}
	config := *o.StorageConfig
	if l.prefix == etcd.AbsentClustersKey {
		// It is a copy of a Cluster, and so is encrypted as that was.
		clusters, err := l.RESTOptions.GetRESTOptions(clusterv1alpha1.Resource(clusterv1alpha1.ResourcePluralCluster), &clusterv1alpha1.Cluster{})
		if err != nil {
			return generic.RESTOptions{}, err
		}
		config.Transformer = clusters.StorageConfig.Transformer
	}
	config.Codec = serializer.NewCodecFactory(l.Scheme).LegacyCodec(l.version)
	config.EncodeVersioner = l.version
	if (l.prefix == etcd.ClustersKey || l.prefix == etcd.AbsentClustersKey) && config.Transformer != nil {
		secrets, err := l.RESTOptions.GetRESTOptions(corev1.Resource("secrets"), &corev1.Secret{})
		if err != nil {
			return generic.RESTOptions{}, err
		}
		config.Transformer = loginTransformer{clusters: config.Transformer, secrets: secrets.StorageConfig.Transformer}
	}
	o.StorageConfig = &config
	o.ResourcePrefix = l.prefix
	if l.AdmitWrite != nil {
		o.Decorator = withQuota(o.Decorator, l.AdmitWrite)
	}
	return o, nil
}

// open returns the store of a kind, given an empty object and an empty list of it. With nil attrs,
// fields can be selected by name and namespace only.
func (l location) open(empty, emptyList runtime.Object, resource schema.GroupResource, singular string,
	strategy rest.RESTCreateUpdateStrategy, table rest.TableConvertor, attrs storage.AttrFunc,
) (*genericregistry.Store, error) {
	store := &genericregistry.Store{
		NewFunc:                   empty.DeepCopyObject,
		NewListFunc:               emptyList.DeepCopyObject,
		DefaultQualifiedResource:  resource,
		SingularQualifiedResource: schema.GroupResource{Group: resource.Group, Resource: singular},
		CreateStrategy:            strategy,
		UpdateStrategy:            strategy,
		DeleteStrategy:            strategy,
		TableConvertor:            table,
	}
	if err := store.CompleteWithOptions(&generic.StoreOptions{RESTOptions: l, AttrFunc: attrs}); err != nil {
		return nil, fmt.Errorf("open the storage of %s: %w", resource, err)
	}
	return store, nil
}

// baseStrategy is what the stored kinds have in common.
type baseStrategy struct{ runtime.ObjectTyper }

func (baseStrategy) GenerateName(base string) string {
	return names.SimpleNameGenerator.GenerateName(base)
}

func (baseStrategy) NamespaceScoped() bool                                            { return false }
func (baseStrategy) AllowCreateOnUpdate(context.Context) bool                         { return false }
func (baseStrategy) AllowUnconditionalUpdate(context.Context) bool                    { return true }
func (baseStrategy) PrepareForCreate(context.Context, runtime.Object)                 {}
func (baseStrategy) PrepareForUpdate(_ context.Context, _, _ runtime.Object)          {}
func (baseStrategy) Canonicalize(runtime.Object)                                      {}
func (baseStrategy) WarningsOnCreate(context.Context, runtime.Object) []string        { return nil }
func (baseStrategy) WarningsOnUpdate(_ context.Context, _, _ runtime.Object) []string { return nil }

// resetFields names the top-level fields that an endpoint ignores, so that server-side apply
// gives their ownership to nobody who writes there.
type resetFields struct {
	version schema.GroupVersion
	names   []string
}

func (r resetFields) GetResetFields() map[fieldpath.APIVersion]*fieldpath.Set {
	set := fieldpath.NewSet()
	for _, name := range r.names {
		set.Insert(fieldpath.MakePathOrDie(name))
	}
	return map[fieldpath.APIVersion]*fieldpath.Set{fieldpath.APIVersion(r.version.String()): set}
}

// statusStrategy lets an update change nothing but the status.
type statusStrategy struct {
	baseStrategy
	// keep copies to obj what the update may not change, other than metadata.
	keep func(ctx context.Context, obj, stored runtime.Object)
}

func (s statusStrategy) PrepareForUpdate(ctx context.Context, obj, stored runtime.Object) {
	s.keep(ctx, obj, stored)
	metav1.ResetObjectMetaForStatus(obj.(metav1.Object), stored.(metav1.Object))
}

func (statusStrategy) ValidateUpdate(_ context.Context, _, _ runtime.Object) field.ErrorList {
	return nil
}

// statusREST serves a /status subresource. It does not embed the whole store, which would add create, list and delete.
type statusREST struct {
	rest.Patcher
	rest.ResetFieldsStrategy
	rest.TableConvertor
}

func newStatusREST(main redactingStore, version schema.GroupVersion, strategy statusStrategy) statusREST {
	store := *main.Store
	store.UpdateStrategy = strategy
	store.ResetFieldsStrategy = resetFields{version, []string{"metadata", "spec"}}
	store.BeginUpdate = nil
	return statusREST{redactingStore{&store, main.authorizer}, &store, &store}
}

// Destroy does nothing: the connection belongs to the main resource.
func (statusREST) Destroy() {}

func (r statusREST) Update(ctx context.Context, name string, update rest.UpdatedObjectInfo, onCreate rest.ValidateObjectFunc,
	onUpdate rest.ValidateObjectUpdateFunc, _ bool, options *metav1.UpdateOptions,
) (runtime.Object, bool, error) {
	const mayCreate = false // not even by server-side apply
	return r.Patcher.Update(ctx, name, update, onCreate, onUpdate, mayCreate, options)
}
