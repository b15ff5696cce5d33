package fleettest

import (
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
)

// Hub is a member that gateways take callers, rights and Secrets from.
type Hub struct {
	*Member
	// Kubeconfig is the path of a kubeconfig that reaches it as Admin.
	Kubeconfig string
}

// AsHub makes a hub of the member.
func (m *Member) AsHub() (*Hub, error) {
	h := &Hub{Member: m, Kubeconfig: filepath.Join(filepath.Dir(m.log), "hub.kubeconfig")}
	return h, WriteKubeconfig(h.Kubeconfig, m.Context())
}

// with adds the flags of a gateway that has this hub, and knows tokens only through it.
func (h *Hub) with(o GatewayOptions) GatewayOptions {
	o.Args = slices.Concat([]string{"--kubeconfig=" + h.Kubeconfig, "--token-auth-file="}, o.Args)
	return o
}

// StartGateway starts a gateway that has this hub. Clients reach it directly, until Register.
func (h *Hub) StartGateway(ctx context.Context, o GatewayOptions) (*Gateway, error) {
	return h.fleet.StartGateway(ctx, h.with(o))
}

// NewGateway is StartGateway for a test.
func (h *Hub) NewGateway(t testing.TB, o GatewayOptions) *Gateway {
	t.Helper()
	return h.fleet.NewGateway(t, h.with(o))
}

// Through returns a client configuration for a path of the hub, such as an aggregated proxy's, as user.
func (h *Hub) Through(path, user string) *rest.Config {
	config := h.Config(user)
	config.Host += path
	return config
}

// Register makes each of a gateway's API groups an APIService of the hub, and waits until the hub
// serves them. A hub takes one gateway.
func (h *Hub) Register(ctx context.Context, g *Gateway) error {
	direct, err := discovery.NewDiscoveryClientForConfig(g.Config("", Admin))
	if err != nil {
		return err
	}
	groups, err := direct.ServerGroups()
	if err != nil {
		return err
	}
	_, err = h.Client.CoreV1().Services(metav1.NamespaceDefault).Create(ctx, &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: "fleetgate"},
		Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeExternalName, ExternalName: "localhost"},
	}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	client := h.Client.Discovery().RESTClient()
	for _, group := range groups.Groups {
		if group.Name == "" {
			continue
		}
		version := group.PreferredVersion
		body := fmt.Appendf(nil, `{"apiVersion":"apiregistration.k8s.io/v1","kind":"APIService","metadata":{"name":"%[1]s.%[2]s"},
			"spec":{"version":%[1]q,"group":%[2]q,"groupPriorityMinimum":2000,"versionPriority":10,"insecureSkipTLSVerify":true,
			"service":{"namespace":"default","name":"fleetgate","port":%[3]d}}}`, version.Version, group.Name, netip.MustParseAddrPort(g.Address).Port())
		err := client.Post().AbsPath("/apis/apiregistration.k8s.io/v1/apiservices").Body(body).Do(ctx).Error()
		if err == nil {
			err = Await(ctx, Timeout, func() error { return probe(ctx, client, "/apis/"+version.GroupVersion) })
		}
		if err != nil {
			return fmt.Errorf("register %s: %w", version.GroupVersion, err)
		}
	}
	return nil
}

// SetSecret creates or replaces a Secret in the hub's namespace "default", with the token and trust of config.
func (h *Hub) SetSecret(ctx context.Context, name string, config *rest.Config) error {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string][]byte{
		clusterv1alpha1.SecretTokenKey: []byte(config.BearerToken), clusterv1alpha1.SecretCADataKey: config.CAData,
	}}
	secrets := h.Client.CoreV1().Secrets(metav1.NamespaceDefault)
	_, err := secrets.Create(ctx, secret, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		_, err = secrets.Update(ctx, secret, metav1.UpdateOptions{})
	}
	return err
}

// AddCluster creates a Cluster in a gateway, and a Secret of the same name as SetSecret does.
func (h *Hub) AddCluster(ctx context.Context, g *Gateway, name string, config *rest.Config) error {
	if err := h.SetSecret(ctx, name, config); err != nil {
		return err
	}
	body, err := json.Marshal(&clusterv1alpha1.Cluster{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: clusterv1alpha1.ClusterSpec{
		SyncMode: clusterv1alpha1.Push, APIEndpoint: config.Host,
		SecretRef: &clusterv1alpha1.LocalSecretReference{Namespace: metav1.NamespaceDefault, Name: name},
	}})
	if err != nil {
		return err
	}
	client, err := discovery.NewDiscoveryClientForConfig(g.Config("", Admin))
	if err != nil {
		return err
	}
	return client.RESTClient().Post().AbsPath(clustersPath).Body(body).Do(ctx).Error()
}
