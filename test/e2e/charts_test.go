package e2e

import (
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/fleetgate/fleetgate/test/fleettest"
)

const (
	accountMount             = "/var/run/secrets/kubernetes.io/serviceaccount"
	gatewayChart, agentChart = "../../deploy/helm/fleetgate", "../../deploy/helm/fleetgate-agent"
)

// chartCluster is an API server on which charts are installed. The test plays its kubelet.
type chartCluster struct {
	*fleettest.Member
	helm, kubectl fleettest.Command
}

func (c chartCluster) namespace(t *testing.T) string {
	t.Helper()
	ns := &corev1.Namespace{ObjectMeta: objectMeta(t, "", uniqueName("ns"), "pod-security.kubernetes.io/enforce=restricted")}
	_, err := c.Client.CoreV1().Namespaces().Create(t.Context(), ns, metav1.CreateOptions{})
	noError(t, err)
	return ns.Name
}

// admit returns the pod of a Deployment, and why the API server would refuse it.
func (c chartCluster) admit(t *testing.T, ns, name string) (corev1.PodSpec, error) {
	t.Helper()
	deployment, err := c.Client.AppsV1().Deployments(ns).Get(t.Context(), name, metav1.GetOptions{})
	noError(t, err)
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: deployment.Spec.Template.Spec}
	_, err = c.Client.CoreV1().Pods(ns).Create(t.Context(), pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	return pod.Spec, err
}

// pod returns the container of a Deployment as a command, with its volumes and service account in a folder.
func (c chartCluster) pod(t *testing.T, ns, name string) (fleettest.Command, corev1.Container, string) {
	t.Helper()
	core, get, root := c.Client.CoreV1(), metav1.GetOptions{}, t.TempDir()
	spec, err := c.admit(t, ns, name)
	noError(t, err)

	container := spec.Containers[0]
	here := []string{accountMount, root + accountMount, "https://kubernetes.default.svc", c.URL(), "$(POD_IP)", "127.0.0.1", "=0.0.0.0", "=127.0.0.1", "--secure-port=8443", "--secure-port=0"}
	mounts := map[string]string{}
	for _, mount := range container.VolumeMounts {
		mounts[mount.Name], here = mount.MountPath, append(here, mount.MountPath, root+mount.MountPath)
	}
	local := strings.NewReplacer(here...).Replace
	write := func(dir, name, content string) {
		noError(t, os.MkdirAll(root+dir, 0o700))
		noError(t, os.WriteFile(filepath.Join(root, dir, name), []byte(content), 0o600))
	}
	secretData := func(name string) map[string][]byte {
		secret, err := core.Secrets(ns).Get(t.Context(), name, get)
		noError(t, err)
		return secret.Data
	}
	for _, volume := range spec.Volumes {
		if volume.EmptyDir != nil {
			noError(t, os.MkdirAll(root+mounts[volume.Name], 0o700))
		} else if volume.Secret != nil {
			for key, value := range secretData(volume.Secret.SecretName) {
				write(mounts[volume.Name], key, string(value))
			}
		} else if volume.ConfigMap != nil {
			configMap, err := core.ConfigMaps(ns).Get(t.Context(), volume.ConfigMap.Name, get)
			noError(t, err)
			for key, value := range configMap.Data {
				write(mounts[volume.Name], key, local(value))
			}
		}
	}
	token, err := core.ServiceAccounts(ns).CreateToken(t.Context(), spec.ServiceAccountName, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	noError(t, err)
	for name, content := range map[string]string{"token": token.Status.Token, "ca.crt": string(lab.CA.PEM), "namespace": ns} {
		write(accountMount, name, content)
	}

	command := lab.Fleetgate(t)
	for _, arg := range container.Args {
		command = command.With(local(arg))
	}
	command.Env = []string{"KUBERNETES_SERVICE_HOST=127.0.0.1", fmt.Sprint("KUBERNETES_SERVICE_PORT=", netip.MustParseAddrPort(c.Address).Port())}
	for _, variable := range container.Env {
		if variable.ValueFrom == nil {
			command.Env = append(command.Env, variable.Name+"="+local(variable.Value))
		} else if ref := variable.ValueFrom.SecretKeyRef; ref != nil {
			command.Env = append(command.Env, variable.Name+"="+string(secretData(ref.Name)[ref.Key]))
		}
	}
	return command, container, root
}

// runGateway runs a release's gateway until its probes pass, and returns the way to it as a user with a token, and the CLI for it.
func (c chartCluster) runGateway(t *testing.T, ns string) (*rest.Config, fleettest.Command) {
	t.Helper()
	command, container, root := c.pod(t, ns, "fleetgate")
	running := command.Begin(t)
	running.AwaitOutput(t, "Try:")
	address := regexp.MustCompile(`Serving on (\S+)`).FindStringSubmatch(running.Stdout())[1]
	config := &rest.Config{Host: address, TLSClientConfig: rest.TLSClientConfig{Insecure: true}}
	for _, probe := range []*corev1.Probe{container.StartupProbe, container.LivenessProbe, container.ReadinessProbe} {
		awaitCode(t, config, probe.HTTPGet.Path, http.StatusOK)
	}
	t.Cleanup(func() {
		if log := running.Stderr(); t.Failed() || strings.Contains(log, "forbidden") {
			t.Errorf("the gateway's log:\n%s", log)
		}
	})
	config.BearerToken = lab.Token(fleettest.Admin)
	cli := lab.Fleetgate(t)
	cli.Env = []string{"KUBECONFIG=" + tempFile(t, "fleet.kubeconfig", cli.Run(t, "kubeconfig", "--data-dir="+root+"/var/lib/fleetgate/data"))}
	return config, cli
}

// runAgents runs two pods of an agent, which share one token.
func (c chartCluster) runAgents(t *testing.T, ns string, gateway *rest.Config, cluster string) {
	t.Helper()
	for range 2 {
		command, _, root := c.pod(t, ns, "fleetgate-agent")
		running := command.Begin(t, "--service-account-dir="+root+accountMount)
		fleettest.Eventually(t, func() error { return mentions(running.Stderr(), "Connected") })
	}
	name, path := uniqueName("written"), "/fleet/write"+configMapsPath("default")
	awaitCode(t, gateway, "/fleet/strict/only/"+url.PathEscape("kind="+cluster)+"/api/v1/namespaces", http.StatusOK)
	noError(t, httpSend(t, gateway, http.MethodPost, path, `{"metadata":{"name":"`+name+"@"+cluster+`"}}`).expect(http.StatusCreated))
	noError(t, httpGet(t, c.Config(fleettest.Admin), configMapsPath("default")+"/"+name).expect(http.StatusOK))
	httpGet(t, gateway, "/clusters/"+cluster+configMapsPath("default"), "Impersonate-User", fleettest.Bob, "Impersonate-Uid", "7", "Impersonate-Extra-Scopes", "a").
		status(t, http.StatusForbidden, `User "bob" cannot list`)
}

func TestCharts(t *testing.T) {
	t.Parallel()
	program, err := fleettest.FindProgram(t.Context(), "helm", "kubernetes-helm=4.2")
	noError(t, err)
	c := chartCluster{Member: lab.NewMember(t, fleettest.MemberOptions{Name: "home"})}
	c.kubectl = lab.Kubectl(t, c.Config(fleettest.Admin))
	home := t.TempDir()
	c.helm = fleettest.Command{Program: program, Env: append([]string{"HELM_CACHE_HOME=" + home, "HELM_CONFIG_HOME=" + home, "HELM_DATA_HOME=" + home}, c.kubectl.Env...)}
	grantRule(t, c.Member, "", userSubject(fleettest.Bob), hubRule("clusters/proxy", []string{"get"}))
	c.helm.Run(t, "lint", "--strict", gatewayChart)

	t.Run("one replica with a volume, and the agent's chart", func(t *testing.T) {
		ns := c.namespace(t)
		c.kubectl.Run(t, "-n", ns, "create", "secret", "generic", "tokens", "--from-literal=tokens.csv="+lab.Token(fleettest.Admin)+",admin,1,system:masters")
		c.helm.Run(t, "-n", ns, "install", "fleetgate", gatewayChart, "--set=externalHostname=127.0.0.1,tokenSecret=tokens,adminGroups={oidc:ops,oidc:platform}")
		gateway, cli := c.runGateway(t, ns)
		token := strings.TrimSpace(cli.Run(t, "cluster", "invite", "edge", "--labels=kind=edge", "-o", "token"))
		values := "--set=gateway=" + gateway.Host + ",token=" + token
		c.helm.Run(t, "-n", ns, "install", "fleetgate-agent", agentChart, values)
		c.runAgents(t, ns, gateway, "edge")
		cli.Run(t, "cluster", "check", "edge")

		c.helm.Run(t, "-n", ns, "upgrade", "fleetgate-agent", agentChart, values, "--set=replicaCount=3")
		noError(t, mentions(c.kubectl.Run(t, "-n", ns, "get", "secret", "fleetgate-agent", "-o=jsonpath={.data}"), "identity.json"))
	})

	t.Run("replicas with a hub and the printed manifest", func(t *testing.T) {
		ns := c.namespace(t)
		pair, err := lab.CA.Issue("gateway")
		noError(t, err)
		c.kubectl.Run(t, "-n", ns, "create", "secret", "tls", "serving", "--cert="+tempFile(t, "crt", string(pair.Cert)+string(lab.CA.PEM)), "--key="+tempFile(t, "key", string(pair.Key)))
		values := "--values=" + tempFile(t, "values.yaml", fmt.Sprintf(`{replicaCount: 2, externalHostname: 127.0.0.1, tlsSecret: serving,
			etcd: {servers: [%q], prefix: /%s}, hub: {enabled: true, inventories: [kubevela, argocd], kubevelaNamespace: %[2]s, argocdNamespace: %[2]s}}`, lab.EtcdURL, ns))
		c.helm.Run(t, "-n", ns, "install", "fleetgate", gatewayChart, values)
		first, cli := c.runGateway(t, ns)
		second, _ := c.runGateway(t, ns)

		c.kubectl.Input("---\n"+hubSecret(ns, "east", velaTokenLabel, velaData(east, fleettest.Admin))).Run(t, "create", "-f", "-")
		awaitCode(t, second, "/clusters/east/version", http.StatusOK)
		agentNamespace := c.namespace(t)
		c.kubectl.Input(cli.Run(t, "cluster", "invite", "edge", "--labels=kind=edge", "--agent-namespace="+agentNamespace)).Run(t, "apply", "-f", "-")
		c.runAgents(t, agentNamespace, first, "edge")
		awaitCode(t, second, "/clusters/edge/version", http.StatusOK)

		account := "--as=system:serviceaccount:" + ns + ":fleetgate"
		for _, right := range []string{"list secrets -n default", "impersonate users", "create configmaps -n " + ns} {
			c.kubectl.With("auth", "can-i", account).Fail(t, strings.Fields(right)...)
		}

		// An APIService without endpoints would spoil the server's discovery, so these are only tried.
		everything := c.helm.Run(t, "-n", ns, "template", "other", gatewayChart, values, "--set=apiService.enabled=true", "--set-file=apiService.caBundle="+tempFile(t, "ca", string(lab.CA.PEM)),
			"--set=hub.inventories={local,kubevela,ocm,argocd,capi,clusterprofile},etcd.tlsSecret=a,membersSecret=b,authenticationSecret=c,encryptionSecret=d",
			"--set=history.span=0,history.bytes=1Gi,history.types={pods,secrets},history.url=postgres://db/past,history.passwordSecret=e")
		noError(t, mentions(everything, `"--record=0"`, "--record-bytes=1Gi", "--record-types=pods,secrets", "--history-url=postgres://db/past", "PGPASSWORD"))
		noError(t, mentions(c.kubectl.Input(everything).Run(t, "create", "--dry-run=server", "-f", "-"), "v1alpha1.search.karmada.io", "poddisruptionbudget"))
	})

	t.Run("AWS", c.testAWS)
	t.Run("routes", c.testRoutes)
	t.Run("monitoring", c.testMonitoring)
	t.Run("alerts", c.testAlerts)
	t.Run("credential plugin", c.testCredentialPlugin)
	t.Run("OpenShift", c.testOpenShift) // last, since it makes the whole server look like OpenShift

	noError(t, mentions(c.helm.Fail(t, "template", gatewayChart, "--set=replicaCount=2"), "etcd.servers"))
	noError(t, mentions(c.helm.Fail(t, "template", agentChart), "is required"))
}
