package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

// clusterSuite is a gateway whose clusters all lead to east.
type clusterSuite struct {
	*fleettest.Gateway
}

func (clusterSuite) must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// write replaces a file beside the gateway's kubeconfig.
func (s clusterSuite) write(t *testing.T, name, content string) {
	t.Helper()
	path := filepath.Join(filepath.Dir(s.MembersFile), name)
	s.must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	s.must(t, os.WriteFile(path+".new", []byte(content), 0o700))
	s.must(t, os.Rename(path+".new", path))
}

func (s clusterSuite) list(t *testing.T) []clusterv1alpha1.Cluster {
	t.Helper()
	var list clusterv1alpha1.ClusterList
	s.must(t, json.Unmarshal([]byte(s.Kubectl(t, fleet.GatewayContext).Run(t, "get", "clusters", "-o", "json")), &list))
	return list.Items
}

// awaitIdentity waits until the member takes the cluster's stored credential for user.
func (s clusterSuite) awaitIdentity(t *testing.T, cluster, user string) {
	t.Helper()
	reviews := kubernetes.NewForConfigOrDie(s.Config("/clusters/"+cluster, fleettest.Admin)).AuthenticationV1().SelfSubjectReviews()
	fleettest.Eventually(t, func() error {
		review, err := reviews.Create(t.Context(), &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
		if err == nil && review.Status.UserInfo.Username != user {
			err = fmt.Errorf("cluster %s sees %q, want %q", cluster, review.Status.UserInfo.Username, user)
		}
		return err
	})
	s.must(t, s.AwaitClusters(t.Context(), cluster))
}

func (s clusterSuite) awaitNotReady(t *testing.T, cluster, message string) {
	t.Helper()
	fleettest.Eventually(t, func() error {
		ready, err := s.ReadyCondition(t.Context(), cluster)
		if err == nil && (ready.Status != metav1.ConditionFalse || !strings.Contains(ready.Message, message)) {
			err = fmt.Errorf("cluster %s has %+v, want not Ready with %q", cluster, ready, message)
		}
		return err
	})
}

func TestClustersFromKubeconfig(t *testing.T) {
	t.Parallel()
	const arn = "arn:aws:eks:eu-north-1:111122223333:cluster/shop"
	s := clusterSuite{lab.NewGateway(t, fleettest.GatewayOptions{Members: []fleettest.Context{east.Context()}})}
	pair, err := lab.CA.Issue("carol")
	s.must(t, err)
	s.write(t, "pki/ca.pem", string(lab.CA.PEM))
	s.write(t, "pki/carol.crt", string(pair.Cert))
	s.write(t, "pki/carol.key", string(pair.Key))
	s.write(t, "token", lab.Token(fleettest.Alice)+"\n")
	s.write(t, "bin/login", `#!/bin/sh
case "$KUBERNETES_EXEC_INFO" in *'"interactive":true'*) exit 1;; esac
echo '{"apiVersion":"client.authentication.k8s.io/v1","kind":"ExecCredential","status":{"token":"'"$TOKEN"'"}}'
`)

	contexts := []fleettest.Context{east.Context(), east.Context().AsClone("arn").Named(arn), east.NewFront(t, "/k8s/clusters/c-1").Context().AsClone("prefix")}
	add := func(name string, edit func(*fleettest.Context)) {
		c := east.Context()
		edit(&c)
		contexts = append(contexts, c.AsClone(name))
	}
	add("plugin", func(c *fleettest.Context) {
		c.User = clientcmdapi.AuthInfo{Exec: &clientcmdapi.ExecConfig{
			APIVersion: "client.authentication.k8s.io/v1", Command: "./bin/login", InteractiveMode: clientcmdapi.AlwaysExecInteractiveMode,
			Env: []clientcmdapi.ExecEnvVar{{Name: "TOKEN", Value: lab.Token(fleettest.Bob)}},
		}}
	})
	add("token-file", func(c *fleettest.Context) { c.User = clientcmdapi.AuthInfo{TokenFile: "token"} })
	add("relative", func(c *fleettest.Context) {
		c.Cluster = clientcmdapi.Cluster{Server: east.URL(), CertificateAuthority: "pki/ca.pem"}
		c.User = clientcmdapi.AuthInfo{ClientCertificate: "pki/carol.crt", ClientKey: "pki/carol.key"}
	})
	proxyURL := fleettest.NewConnectProxy(t, east.Address, east.Address, "Proxy-Authorization", "Basic bWU6aHVudGVyMg==")
	add("proxied", func(c *fleettest.Context) { c.Cluster.ProxyURL = strings.Replace(proxyURL, "://", "://me:hunter2@", 1) })
	add("proxy-refuses", func(c *fleettest.Context) { c.Cluster.ProxyURL = proxyURL })
	add("unusable", func(c *fleettest.Context) { c.User = clientcmdapi.AuthInfo{TokenFile: "late-token"} })
	own, err := s.IssuedConfig(fleet.ReadContext)
	s.must(t, err)
	s.must(t, s.SetMembers(append(contexts, fleettest.ContextOf("myself", own))...))

	for cluster, user := range map[string]string{
		"prefix": fleettest.Admin, "plugin": fleettest.Bob, "token-file": fleettest.Alice, "relative": "carol", "proxied": fleettest.Admin,
	} {
		t.Run(cluster, func(t *testing.T) { s.awaitIdentity(t, cluster, user) })
	}
	t.Run("proxy refuses", func(t *testing.T) { s.awaitNotReady(t, "proxy-refuses", "407") })
	t.Run("token file swap", func(t *testing.T) {
		s.write(t, "token", lab.Token(fleettest.Bob))
		s.awaitIdentity(t, "token-file", fleettest.Bob)
	})
	t.Run("unusable until its file appears", func(t *testing.T) {
		s.awaitNotReady(t, "unusable", "late-token")
		s.write(t, "late-token", lab.Token(fleettest.Alice))
		s.awaitIdentity(t, "unusable", fleettest.Alice)
	})
	t.Run("mirrors", func(t *testing.T) {
		mirrors := s.list(t)
		i := slices.IndexFunc(mirrors, func(c clusterv1alpha1.Cluster) bool { return c.Annotations[fleet.AliasAnnotation] == arn })
		if len(mirrors) != len(contexts) || i < 0 || !strings.HasPrefix(mirrors[i].Name, "shop-eu-north-1-") {
			t.Fatalf("got %d mirrors for %d contexts, the ARN's at %d", len(mirrors), len(contexts), i)
		}
		s.awaitIdentity(t, mirrors[i].Name, fleettest.Admin)
		if c := s.list(t)[i]; c.Labels[fleet.SourceLabel] != "kubeconfig" || !strings.HasPrefix(c.Status.KubernetesVersion, "v1.") || len(c.Status.APIEnablements) == 0 {
			t.Errorf("labels %v, version %q, %d API versions", c.Labels, c.Status.KubernetesVersion, len(c.Status.APIEnablements))
		}
		log, err := s.Log()
		s.must(t, err)
		shown := log + s.Kubectl(t, fleet.GatewayContext).Run(t, "get", "clusters,secrets", "-A", "-o", "json")
		for _, credential := range []string{"hunter2", lab.Token(fleettest.Admin), lab.Token(fleettest.Alice), lab.Token(fleettest.Bob)} {
			if strings.Contains(shown, credential) {
				t.Error("a credential is in the registry or the log")
			}
		}
	})
	t.Run("removal", func(t *testing.T) {
		s.must(t, s.LabelCluster(t.Context(), "east", "env", "prod"))
		s.must(t, s.SetMembers(east.Context()))
		fleettest.Eventually(t, func() error {
			if left := s.list(t); len(left) != 1 || left[0].Labels["env"] != "prod" {
				return fmt.Errorf("%d clusters are left", len(left))
			}
			if _, err := kubernetes.NewForConfigOrDie(s.Config("/clusters/plugin", fleettest.Admin)).Discovery().ServerVersion(); err == nil {
				return errors.New("a removed cluster still answers")
			}
			return nil
		})
	})
}

func TestClustersFromSecrets(t *testing.T) {
	t.Parallel()
	s := clusterSuite{lab.NewGateway(t, fleettest.GatewayOptions{})}
	register := func(t *testing.T, name string, spec clusterv1alpha1.ClusterSpec, data map[string]string) {
		t.Helper()
		spec.SyncMode, spec.APIEndpoint = clusterv1alpha1.Push, east.URL()
		spec.SecretRef = &clusterv1alpha1.LocalSecretReference{Namespace: "members", Name: name}
		manifest, err := json.Marshal(map[string]any{"apiVersion": "v1", "kind": "List", "items": []any{
			clusterv1alpha1.Cluster{
				TypeMeta:   metav1.TypeMeta{APIVersion: clusterv1alpha1.SchemeGroupVersion.String(), Kind: "Cluster"},
				ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec,
			},
			corev1.Secret{
				TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
				ObjectMeta: metav1.ObjectMeta{Namespace: "members", Name: name}, StringData: data,
			},
		}})
		s.must(t, err)
		s.Kubectl(t, fleet.GatewayContext).Input(string(manifest)).Run(t, "apply", "-f", "-")
	}
	ca, alice := string(lab.CA.PEM), lab.Token(fleettest.Alice)

	t.Run("token and rotation", func(t *testing.T) {
		register(t, "token", clusterv1alpha1.ClusterSpec{}, map[string]string{"caBundle": ca, "token": alice})
		s.awaitIdentity(t, "token", fleettest.Alice)
		register(t, "token", clusterv1alpha1.ClusterSpec{}, map[string]string{"caBundle": ca, "token": "expired"})
		s.awaitNotReady(t, "token", "credential")
		register(t, "token", clusterv1alpha1.ClusterSpec{}, map[string]string{"caBundle": ca, "token": lab.Token(fleettest.Bob)})
		s.awaitIdentity(t, "token", fleettest.Bob)
	})
	t.Run("client certificate and rotation", func(t *testing.T) {
		for _, user := range []string{"carol", "dave"} {
			pair, err := lab.CA.Issue(user)
			s.must(t, err)
			register(t, "cert", clusterv1alpha1.ClusterSpec{}, map[string]string{"caBundle": ca, "tls.crt": string(pair.Cert), "tls.key": string(pair.Key)})
			s.awaitIdentity(t, "cert", user)
		}
	})
	t.Run("insecure only when asked", func(t *testing.T) {
		register(t, "insecure", clusterv1alpha1.ClusterSpec{}, map[string]string{"token": alice})
		s.awaitNotReady(t, "insecure", "certificate")
		register(t, "insecure", clusterv1alpha1.ClusterSpec{InsecureSkipTLSVerification: true}, map[string]string{"token": alice})
		s.awaitIdentity(t, "insecure", fleettest.Alice)
	})
	t.Run("proxy with header", func(t *testing.T) {
		spec := clusterv1alpha1.ClusterSpec{ProxyURL: fleettest.NewConnectProxy(t, east.Address, east.Address, "X-Tenant", "blue")}
		register(t, "proxied", spec, map[string]string{"caBundle": ca, "token": alice})
		s.awaitNotReady(t, "proxied", "407")
		spec.ProxyHeader = map[string]string{"X-Tenant": "blue"}
		register(t, "proxied", spec, map[string]string{"caBundle": ca, "token": alice})
		s.awaitIdentity(t, "proxied", fleettest.Alice)
	})
	t.Run("no credential", func(t *testing.T) {
		register(t, "empty", clusterv1alpha1.ClusterSpec{}, map[string]string{"caBundle": ca})
		s.awaitNotReady(t, "empty", `"token"`)
	})
}
