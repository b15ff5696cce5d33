package inventory

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"

	"github.com/fleetgate/fleetgate/internal/controller"
)

// Secrets gives the Secrets that Clusters refer to.
type Secrets interface {
	// Run calls changed once Get can answer, and then after each change, until ctx ends.
	Run(ctx context.Context, changed func())

	// Get answers from memory. The Secret is shared and must not be modified.
	Get(namespace, name string) (*corev1.Secret, error)
}

// InformerSecrets gives the Secrets of an informer, which its Run runs.
type InformerSecrets struct {
	Informer cache.SharedInformer
}

// Run implements Secrets.
func (s InformerSecrets) Run(ctx context.Context, changed func()) {
	var running wait.Group
	defer running.Wait()
	running.StartWithContext(ctx, s.Informer.RunWithContext)
	if cache.WaitFor(ctx, "", s.Informer.HasSyncedChecker()) {
		controller.OnChange(s.Informer, func(old, now *corev1.Secret) bool { return old.ResourceVersion != now.ResourceVersion }, changed)
		changed()
	}
}

// Get implements Secrets.
func (s InformerSecrets) Get(namespace, name string) (*corev1.Secret, error) {
	item, exists, _ := s.Informer.GetStore().GetByKey(cache.NewObjectName(namespace, name).String()) // a store in memory cannot fail
	if !exists {
		return nil, apierrors.NewNotFound(corev1.Resource("secrets"), name)
	}
	return item.(*corev1.Secret), nil
}
