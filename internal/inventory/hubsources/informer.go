package hubsources

import (
	"context"
	"errors"
	"fmt"
	"math"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"github.com/fleetgate/fleetgate/internal/controller"
)

const (
	// firstListTimeout is how long the gateway's start waits for a hub that does not answer.
	firstListTimeout = 10 * time.Second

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

// informer holds the selected objects of one resource. It keeps them while the hub fails.
type informer[T any] struct {
	resource schema.GroupVersionResource
	list     func(context.Context, metav1.ListOptions) (runtime.Object, error)
	shared   cache.SharedIndexInformer
	failure  atomic.Pointer[error]
}

func newSecretInformer[T any](hub dynamic.Interface, namespace, labels, fields string) *informer[T] {
	return newInformer[T](hub, corev1.SchemeGroupVersion.WithResource("secrets"), namespace, labels, fields)
}

func newInformer[T any](hub dynamic.Interface, resource schema.GroupVersionResource, namespace, labels, fields string) *informer[T] {
	client := hub.Resource(resource).Namespace(namespace)
	i := &informer[T]{resource: resource}
	i.list = func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) {
		o.LabelSelector, o.FieldSelector = labels, fields
		return client.List(ctx, o)
	}
	i.shared = cache.NewSharedIndexInformerWithOptions(&cache.ListWatch{
		ListWithContextFunc: i.list,
		WatchFuncWithContext: func(ctx context.Context, o metav1.ListOptions) (watch.Interface, error) {
			o.LabelSelector, o.FieldSelector = labels, fields
			return client.Watch(ctx, o)
		},
	}, &unstructured.Unstructured{}, cache.SharedIndexInformerOptions{ObjectDescription: resource.GroupResource().String()})
	_ = i.shared.SetTransform(reduce[T]) // fails only once the informer runs
	return i
}

// reduce is the informer's transform. It keeps only the fields that are read, and drops the annotation of
// kubectl apply, which repeats a Secret's data.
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

func (i *informer[T]) objects() []*object[T] { return controller.List[*object[T]](i.shared) }

// get returns an object, or nil if there is none of that name.
func (i *informer[T]) get(namespace, name string) *object[T] {
	item, _, _ := i.shared.GetStore().GetByKey(cache.NewObjectName(namespace, name).String()) // a store in memory cannot fail
	o, _ := item.(*object[T])
	return o
}

func (i *informer[T]) state() (synced bool, failure error) {
	return i.shared.HasSynced(), ptr.Deref(i.failure.Load(), nil)
}

// run keeps the objects current until ctx ends. It calls changed after each change and each failure.
func (i *informer[T]) run(ctx context.Context, changed func()) {
	fail := func(err error) {
		if ctx.Err() == nil {
			i.record(ctx, err)
			changed()
		}
	}
	// Wait for a list to succeed. The shared informer would retry too, but more slowly, and with a log line each time.
	backoff := wait.Backoff{Duration: firstRetry, Factor: 2, Cap: lastRetry, Steps: math.MaxInt}
	err := backoff.DelayFunc().Until(ctx, true, true, func(ctx context.Context) (bool, error) {
		ctx, cancel := context.WithTimeout(ctx, firstListTimeout)
		defer cancel()
		_, err := i.list(ctx, metav1.ListOptions{Limit: 1})
		if err != nil {
			fail(err)
		}
		return err == nil, nil
	})
	if err != nil {
		return
	}

	// This fails only for an informer that has been run.
	_ = i.shared.SetWatchErrorHandlerWithContext(func(_ context.Context, _ *cache.Reflector, err error) {
		if !apierrors.IsResourceExpired(err) {
			fail(err)
		}
	})
	controller.OnChange(i.shared, func(before, now *object[T]) bool {
		old := *before
		old.ResourceVersion = now.ResourceVersion
		return !reflect.DeepEqual(&old, now)
	}, changed)

	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() { i.shared.RunWithContext(ctx) })
	first, cancel := context.WithTimeout(ctx, firstListTimeout)
	defer cancel()
	if !cache.WaitFor(first, "", i.shared.HasSyncedChecker()) {
		fail(fmt.Errorf("the list has not ended after %s", firstListTimeout))
	}
	if cache.WaitFor(ctx, "", i.shared.HasSyncedChecker()) {
		changed()
	}
}

// record keeps a failure, and logs it unless it repeats the last one.
func (i *informer[T]) record(ctx context.Context, err error) {
	if apierrors.IsNotFound(err) {
		err = fmt.Errorf("the hub does not serve %s; install its CustomResourceDefinition", i.resource.GroupVersion())
	}
	last := ptr.Deref(i.failure.Swap(&err), nil)
	if last == nil || last.Error() != err.Error() {
		klog.FromContext(ctx).Error(err, "Cannot read an inventory; its clusters stay as they are", "resource", i.resource.GroupResource().String())
	}
}
