package registry

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/apiserver/pkg/storage/storagebackend/factory"
	"k8s.io/client-go/tools/cache"
)

// quotaStorage asks for room before it stores what a caller sends. Two kinds of write need none: the
// steps of a deletion, which is the way out of a full etcd, and the gateway's own mirrors and status,
// without which it could not serve its clusters. Options.MaxClusters bounds the second kind.
type quotaStorage struct {
	storage.Interface
	admit func(context.Context) error
}

// withQuota wraps the storage as it is made, because a store begins to use it from another goroutine at once.
func withQuota(decorate generic.StorageDecorator, admit func(context.Context) error) generic.StorageDecorator {
	return func(config *storagebackend.ConfigForResource, prefix string, keyOf func(runtime.Object) (string, error), newObject, newList func() runtime.Object,
		attrs storage.AttrFunc, triggers storage.IndexerFuncs, indexers *cache.Indexers,
	) (storage.Interface, factory.DestroyFunc, error) {
		s, destroy, err := decorate(config, prefix, keyOf, newObject, newList, attrs, triggers, indexers)
		return quotaStorage{s, admit}, destroy, err
	}
}

func (s quotaStorage) Create(ctx context.Context, key string, obj, out runtime.Object, ttl uint64) error {
	if err := s.check(ctx, obj); err != nil {
		return err
	}
	return s.Interface.Create(ctx, key, obj, out, ttl)
}

func (s quotaStorage) GuaranteedUpdate(ctx context.Context, key string, out runtime.Object, ignoreNotFound bool,
	preconditions *storage.Preconditions, update storage.UpdateFunc, cached runtime.Object,
) error {
	checked := func(stored runtime.Object, meta storage.ResponseMeta) (runtime.Object, *uint64, error) {
		obj, ttl, err := update(stored, meta)
		if err == nil {
			err = s.check(ctx, obj)
		}
		return obj, ttl, err
	}
	return s.Interface.GuaranteedUpdate(ctx, key, out, ignoreNotFound, preconditions, checked, cached)
}

func (s quotaStorage) check(ctx context.Context, obj runtime.Object) error {
	caller, known := request.UserFrom(ctx)
	if known && caller.GetName() == user.APIServerUser || obj.(metav1.Object).GetDeletionTimestamp() != nil {
		return nil
	}
	return s.admit(ctx)
}
