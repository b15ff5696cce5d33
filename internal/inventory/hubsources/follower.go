package hubsources

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/fleetgate/fleetgate/internal/inventory/reconcile"
)

const (
	// patience is how long the gateway's start waits for a hub that does not answer.
	patience = 10 * time.Second

	firstRetry = 500 * time.Millisecond
	lastRetry  = 10 * time.Second
)

// object is the part of an object in the hub that an inventory reads.
type object[T any] struct {
	metav1.ObjectMeta
	body T
	// malformed is true if the object does not have the shape of T.
	malformed bool
}

var errMalformed = errors.New("a field has the wrong type; check it against the resource's definition")

func (o *object[T]) key() string { return cache.NewObjectName(o.Namespace, o.Name).String() }

type secretBody struct {
	Data map[string][]byte `json:"data"`
}

type secret = object[secretBody]

// follower holds the selected objects of one resource. It keeps them while the hub fails.
type follower[T any] struct {
	resource schema.GroupVersionResource
	list     func(context.Context, metav1.ListOptions) (runtime.Object, error)
	informer cache.SharedIndexInformer

	mu      sync.Mutex // guards failure
	failure error
}

func secretsResource() schema.GroupVersionResource {
	return corev1.SchemeGroupVersion.WithResource("secrets")
}

func followSecrets(hub dynamic.Interface, namespace, labels, fields string) *follower[secretBody] {
	return follow[secretBody](hub, secretsResource(), namespace, labels, fields)
}

func follow[T any](hub dynamic.Interface, resource schema.GroupVersionResource, namespace, labels, fields string) *follower[T] {
	client := hub.Resource(resource).Namespace(namespace)
	f := &follower[T]{resource: resource}
	f.list = func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) {
		o.LabelSelector, o.FieldSelector = labels, fields
		return client.List(ctx, o)
	}
	f.informer = cache.NewSharedIndexInformerWithOptions(&cache.ListWatch{
		ListWithContextFunc: f.list,
		WatchFuncWithContext: func(ctx context.Context, o metav1.ListOptions) (watch.Interface, error) {
			o.LabelSelector, o.FieldSelector = labels, fields
			return client.Watch(ctx, o)
		},
	}, &unstructured.Unstructured{}, cache.SharedIndexInformerOptions{ObjectDescription: resource.GroupResource().String()})
	_ = f.informer.SetTransform(reduce[T]) // fails only once the informer runs
	return f
}

// reduce keeps only what is read. The annotation of kubectl apply, which repeats a Secret's data, goes too.
func reduce[T any](item any) (any, error) {
	u, ok := item.(*unstructured.Unstructured)
	if !ok {
		return item, nil
	}
	o := &object[T]{ObjectMeta: metav1.ObjectMeta{
		Namespace: u.GetNamespace(), Name: u.GetName(), ResourceVersion: u.GetResourceVersion(),
		Labels: u.GetLabels(), Annotations: u.GetAnnotations(),
	}}
	delete(o.Annotations, corev1.LastAppliedConfigAnnotation)
	o.malformed = runtime.DefaultUnstructuredConverter.FromUnstructured(u.Object, &o.body) != nil
	return o, nil
}

func (f *follower[T]) objects() []*object[T] { return reconcile.List[*object[T]](f.informer) }

// get returns nil if there is no such object.
func (f *follower[T]) get(namespace, name string) *object[T] {
	item, _, _ := f.informer.GetStore().GetByKey(cache.NewObjectName(namespace, name).String()) // a store in memory cannot fail
	o, _ := item.(*object[T])
	return o
}

func (f *follower[T]) state() (synced bool, failure error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.informer.HasSynced(), f.failure
}

func (f *follower[T]) run(ctx context.Context, changed func()) {
	fail := func(err error) {
		if ctx.Err() == nil {
			f.record(ctx, err)
			changed()
		}
	}
	// An informer would retry too, but more slowly, and with a log line each time.
	for pause := firstRetry; ; pause = min(2*pause, lastRetry) {
		attempt, cancel := context.WithTimeout(ctx, patience)
		_, err := f.list(attempt, metav1.ListOptions{Limit: 1})
		cancel()
		if err == nil {
			break
		}
		fail(err)
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}

	// These fail only for an informer that has been run.
	_ = f.informer.SetWatchErrorHandlerWithContext(func(_ context.Context, _ *cache.Reflector, err error) {
		if !apierrors.IsResourceExpired(err) {
			fail(err)
		}
	})
	_, _ = reconcile.OnChange(f.informer, func(old, now *object[T]) bool {
		before := *old
		before.ResourceVersion = now.ResourceVersion
		return !reflect.DeepEqual(&before, now)
	}, changed)

	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() { f.informer.RunWithContext(ctx) })
	first, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if !reconcile.WaitForSync(first, f.informer) {
		fail(fmt.Errorf("the list has not ended after %s", patience))
	}
	if reconcile.WaitForSync(ctx, f.informer) {
		changed()
	}
}

// record keeps a failure, and logs it unless it repeats the last one.
func (f *follower[T]) record(ctx context.Context, err error) {
	if apierrors.IsNotFound(err) {
		err = fmt.Errorf("the hub does not serve %s; install its CustomResourceDefinition", f.resource.GroupVersion())
	}
	f.mu.Lock()
	repeated := f.failure != nil && f.failure.Error() == err.Error()
	f.failure = err
	f.mu.Unlock()
	if !repeated {
		klog.FromContext(ctx).Error(err, "Cannot read an inventory; its clusters stay as they are", "resource", f.resource.GroupResource().String())
	}
}
