package faults

import (
	"cmp"
	"context"
	"encoding/json"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/fleetgate/fleetgate/test/faults/history"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

// informer is client-go's, unchanged.
type informer struct {
	cache.SharedIndexInformer
	resource string
}

func (r *run) newInformer(scope history.Scope) (informer, error) {
	c, err := dynamic.NewForConfig(r.gateway.Config(scopePrefix(scope), cmp.Or(scope.User, fleettest.Admin)))
	if err != nil {
		return informer{}, err
	}
	resource := schema.GroupVersionResource{Version: "v1", Resource: scope.Resource}
	if scope.Resource == widgets {
		resource.Group = widgetGroup
	}
	i := informer{dynamicinformer.NewFilteredDynamicInformer(c, resource, "", 0, nil, nil).Informer(), scope.Resource}
	count := func(any) { r.delivered.Add(1) }
	_, err = i.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: count, DeleteFunc: count, UpdateFunc: func(_, o any) { count(o) }})
	return i, err
}

func (i informer) work(ctx context.Context) { i.RunWithContext(klog.NewContext(ctx, klog.Logger{})) }

func (i informer) state() map[history.Key]history.Object {
	state := map[history.Key]history.Object{}
	for _, item := range i.GetStore().List() {
		var d document
		if text, err := json.Marshal(item); err == nil && json.Unmarshal(text, &d) == nil && d.Metadata.Annotations.Stamp != 0 {
			o := d.object(i.resource)
			state[o.Key] = o
		}
	}
	return state
}
