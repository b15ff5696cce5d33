package hub

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/sets"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/internal/controller"
	"github.com/fleetgate/fleetgate/internal/inventory"
)

// firstReadTimeout is how long the clusters wait, at a start, for the last of their Secrets.
const firstReadTimeout = 10 * time.Second

var errUnread = errors.New("the hub has not answered yet")

// Secrets is an inventory.Secrets that watches, each by its name, just the hub's Secrets that
// Clusters refer to. So a right limited to those names is enough.
type Secrets struct {
	client   rest.Interface
	clusters cache.SharedInformer

	mu      sync.Mutex // guards watched
	watched map[clusterv1alpha1.LocalSecretReference]*watchedSecret
}

type watchedSecret struct {
	informer cache.SharedInformer
	stop     context.CancelFunc
	failure  atomic.Pointer[error]
	// tried is closed once the first read has succeeded or failed.
	tried chan struct{}
}

// NewSecrets returns the Secrets of the Clusters in an informer, which the caller runs.
func NewSecrets(config *rest.Config, clusters cache.SharedInformer) (*Secrets, error) {
	client, err := corev1client.NewForConfig(config)
	if err != nil {
		return nil, fmt.Errorf("--kubeconfig: %w", err)
	}
	return &Secrets{client: client.RESTClient(), clusters: clusters, watched: map[clusterv1alpha1.LocalSecretReference]*watchedSecret{}}, nil
}

// Get implements inventory.Secrets. While the hub is away, a Secret stays as it was last seen.
func (s *Secrets) Get(namespace, name string) (*corev1.Secret, error) {
	s.mu.Lock()
	w := s.watched[clusterv1alpha1.LocalSecretReference{Namespace: namespace, Name: name}]
	s.mu.Unlock()
	switch {
	case w == nil:
	case w.informer.HasSynced():
		return inventory.InformerSecrets{Informer: w.informer}.Get(namespace, name)
	case w.failure.Load() != nil:
		return nil, *w.failure.Load()
	}
	return nil, errUnread
}

// Run implements inventory.Secrets.
func (s *Secrets) Run(ctx context.Context, changed func()) {
	if !cache.WaitFor(ctx, "", s.clusters.HasSyncedChecker()) {
		return
	}
	var workers sync.WaitGroup
	defer workers.Wait()
	var begun atomic.Bool
	notify := func() {
		if begun.Load() {
			changed()
		}
	}
	first, cancel := context.WithTimeout(ctx, firstReadTimeout)
	defer cancel()
	for _, w := range s.syncWatches(ctx, &workers, notify) {
		select {
		case <-w.tried:
		case <-first.Done():
		}
	}
	begun.Store(true)
	changed()

	var c controller.Controller
	stop := controller.OnChange(s.clusters, func(old, now *clusterv1alpha1.Cluster) bool {
		return old.Generation != now.Generation || old.UID != now.UID
	}, c.Enqueue)
	defer stop()
	c.Run(ctx, "secrets", func(ctx context.Context) error {
		s.syncWatches(ctx, &workers, notify)
		return nil
	})
}

// syncWatches starts and stops watches to match the Clusters, and returns those that it started.
func (s *Secrets) syncWatches(ctx context.Context, workers *sync.WaitGroup, changed func()) (begun []*watchedSecret) {
	wanted := sets.New[clusterv1alpha1.LocalSecretReference]()
	for _, c := range controller.List[*clusterv1alpha1.Cluster](s.clusters) {
		for _, ref := range []*clusterv1alpha1.LocalSecretReference{c.Spec.SecretRef, c.Spec.ImpersonatorSecretRef} {
			if ref != nil && ref.Namespace != "" && ref.Name != "" {
				wanted.Insert(*ref)
			}
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for ref, w := range s.watched {
		if !wanted.Has(ref) {
			w.stop()
			delete(s.watched, ref)
		}
	}
	for ref := range wanted {
		if s.watched[ref] == nil {
			s.watched[ref] = s.watch(ctx, workers, ref, changed)
			begun = append(begun, s.watched[ref])
		}
	}
	return begun
}

func (s *Secrets) watch(ctx context.Context, workers *sync.WaitGroup, ref clusterv1alpha1.LocalSecretReference, changed func()) *watchedSecret {
	source := cache.NewListWatchFromClient(s.client, "secrets", ref.Namespace, fields.OneTermEqualSelector("metadata.name", ref.Name))
	w := &watchedSecret{informer: cache.NewSharedInformer(source, &corev1.Secret{}, 0), tried: make(chan struct{})}
	ctx, w.stop = context.WithCancel(ctx)
	tried := sync.OnceFunc(func() { close(w.tried) })
	report := func() {
		tried()
		changed()
	}
	// This fails only for an informer that has been started.
	_ = w.informer.SetWatchErrorHandlerWithContext(func(_ context.Context, _ *cache.Reflector, err error) {
		// Flattened, so that a 404 for the list is not taken for the Secret's absence.
		w.failure.Store(new(errors.New("from the hub: " + err.Error())))
		report()
	})
	workers.Go(func() { inventory.InformerSecrets{Informer: w.informer}.Run(ctx, report) })
	return w
}
