package e2e

import (
	"context"
	"fmt"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/informers"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/fleetgate/fleetgate/test/fleettest"
)

func watchConfigMaps(t *testing.T, cfg *rest.Config, ns string, options metav1.ListOptions) watch.Interface {
	t.Helper()
	w, err := typedClient(t, cfg).CoreV1().ConfigMaps(ns).Watch(t.Context(), options)
	noError(t, err)
	t.Cleanup(w.Stop)
	return w
}

// receive returns the next event of a watch, or false at its end.
func receive(t *testing.T, w watch.Interface) (event watch.Event, open bool) {
	t.Helper()
	select {
	case event, open = <-w.ResultChan():
	case <-time.After(fleettest.Timeout):
		t.Fatal("the watch brought nothing")
	}
	return event, open
}

// nextObject requires an event that is no error.
func nextObject(t *testing.T, w watch.Interface) (watch.EventType, metav1.Object) {
	t.Helper()
	event, open := receive(t, w)
	object, ok := event.Object.(metav1.Object)
	if !open || !ok {
		t.Fatalf("the watch ended with %v", event.Object)
	}
	return event.Type, object
}

func expectEvent(t *testing.T, w watch.Interface, wantType watch.EventType, wantName string) metav1.Object {
	t.Helper()
	eventType, object := nextObject(t, w)
	if eventType != wantType || object.GetName() != wantName {
		t.Fatalf("got %s %s, want %s %s", eventType, object.GetName(), wantType, wantName)
	}
	return object
}

// readEvents returns the next n events, each as "TYPE NAME".
func readEvents(t *testing.T, w watch.Interface, n int) (events []string) {
	t.Helper()
	for range n {
		eventType, object := nextObject(t, w)
		events = append(events, fmt.Sprint(eventType, " ", object.GetName()))
	}
	return events
}

func expectExpired(t *testing.T, w watch.Interface) {
	t.Helper()
	if event, _ := receive(t, w); event.Type != watch.Error || !apierrors.IsResourceExpired(apierrors.FromObject(event.Object)) {
		t.Fatalf("got %s %v, want an error with the reason Expired", event.Type, event.Object)
	}
}

// expectEnd requires the watch to end, with or without an error, before it brings another change.
func expectEnd(t *testing.T, w watch.Interface) {
	t.Helper()
	for event, open := receive(t, w); open; event, open = receive(t, w) {
		if event.Type != watch.Error && event.Type != watch.Bookmark {
			t.Fatalf("got %s %v, want the end of the watch", event.Type, event.Object)
		}
	}
}

// configMapInformer is an unmodified client-go informer on one namespace.
type configMapInformer struct {
	ns     string
	lister corelisters.ConfigMapLister
}

func startInformer(t *testing.T, cfg *rest.Config, ns string) configMapInformer {
	t.Helper()
	factory := informers.NewSharedInformerFactoryWithOptions(typedClient(t, cfg), 0, informers.WithNamespace(ns))
	configMaps := factory.Core().V1().ConfigMaps()
	informer := configMaps.Informer()
	factory.Start(t.Context().Done())
	t.Cleanup(factory.Shutdown)
	ctx, cancel := context.WithTimeout(t.Context(), fleettest.Timeout)
	defer cancel()
	if !cache.WaitForCacheSync(ctx.Done(), informer.HasSynced) {
		t.Fatal("the informer did not sync")
	}
	return configMapInformer{ns: ns, lister: configMaps.Lister()}
}

// converges waits until the informer holds exactly what the members hold: names, identities and data.
func (i configMapInformer) converges(t *testing.T, members ...*fleettest.Member) {
	t.Helper()
	var want []string
	for _, m := range members {
		list, err := m.Client.CoreV1().ConfigMaps(i.ns).List(t.Context(), metav1.ListOptions{})
		noError(t, err)
		for _, cm := range list.Items {
			want = append(want, fmt.Sprintf("%s@%s %s %v", cm.Name, m.Name, cm.UID, cm.Data))
		}
	}
	fleettest.Eventually(t, func() error {
		held, err := i.lister.List(labels.Everything())
		if err != nil {
			return err
		}
		var got []string
		for _, cm := range held {
			got = append(got, fmt.Sprintf("%s %s %v", cm.Name, cm.UID, cm.Data))
		}
		return sameNames(got, want...)
	})
}
