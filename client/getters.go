package client

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
)

// Getters read Clusters and their Secrets, from a server, an informer or anywhere else.
// What they return is never changed.
type Getters struct {
	// Cluster is required.
	Cluster func(ctx context.Context, name string) (*clusterv1alpha1.Cluster, error)
	// Secret is required.
	Secret func(ctx context.Context, namespace, name string) (*corev1.Secret, error)
	// Clusters returns at least the Clusters that match. Nil makes Fleet.List and Fleet.Find fail.
	Clusters func(ctx context.Context, selector labels.Selector) ([]clusterv1alpha1.Cluster, error)
}

// GettersFor returns Getters that ask the gateway or hub that config points to.
func GettersFor(config *rest.Config) (Getters, error) {
	if err := checkConfig(config); err != nil {
		return Getters{}, err
	}
	scheme := runtime.NewScheme()
	if err := clusterv1alpha1.AddToScheme(scheme); err != nil {
		return Getters{}, err
	}
	config = copyConfig(config)
	core, err := corev1client.NewForConfig(config)
	if err != nil {
		return Getters{}, fmt.Errorf("make a client for Secrets: %w", err)
	}
	config.APIPath = "/apis"
	config.ContentConfig = rest.ContentConfig{
		GroupVersion:         new(clusterv1alpha1.SchemeGroupVersion),
		ContentType:          runtime.ContentTypeJSON,
		NegotiatedSerializer: serializer.NewCodecFactory(scheme).WithoutConversion(),
	}
	clusters, err := rest.RESTClientFor(config)
	if err != nil {
		return Getters{}, fmt.Errorf("make a client for Clusters: %w", err)
	}
	get := func() *rest.Request { return clusters.Get().Resource(clusterv1alpha1.ResourcePluralCluster) }
	return Getters{
		Cluster: func(ctx context.Context, name string) (*clusterv1alpha1.Cluster, error) {
			var cluster clusterv1alpha1.Cluster
			if err := get().Name(name).Do(ctx).Into(&cluster); err != nil {
				return nil, err
			}
			return &cluster, nil
		},
		Secret: func(ctx context.Context, namespace, name string) (*corev1.Secret, error) {
			return core.Secrets(namespace).Get(ctx, name, metav1.GetOptions{})
		},
		Clusters: func(ctx context.Context, selector labels.Selector) ([]clusterv1alpha1.Cluster, error) {
			req := get()
			if selector != nil && !selector.Empty() {
				req.Param("labelSelector", selector.String())
			}
			var list clusterv1alpha1.ClusterList
			err := req.Do(ctx).Into(&list)
			return list.Items, err
		},
	}, nil
}
