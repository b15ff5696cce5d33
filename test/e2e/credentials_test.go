package e2e

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/yaml"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

// planted is part of every credential that these tests make up. Its length is a multiple of three,
// so the base64 of a value that starts with it starts alike.
const planted = "pl4nted-t0ken-x"

// credentialsIn returns which of the credentials text holds, plain or in base64.
func credentialsIn(text []byte, credentials ...string) (found []string) {
	for _, credential := range credentials {
		encoded := base64.StdEncoding.EncodeToString([]byte(credential[:len(credential)/3*3]))
		if bytes.Contains(text, []byte(credential)) || bytes.Contains(text, []byte(encoded)) {
			found = append(found, credential)
		}
	}
	return found
}

func expectNoCredential(t *testing.T, place, text string, credentials ...string) {
	t.Helper()
	for line := range strings.Lines(text) {
		if found := credentialsIn([]byte(line), credentials...); found != nil {
			t.Errorf("%s shows %q in: %.700s", place, found, line)
			return
		}
	}
}

// plantInObjects applies a Secret and a Cluster with credentials, which kubectl repeats in an annotation.
func plantInObjects(t *testing.T, kubectl fleettest.Command, proxy string) {
	t.Helper()
	kubectl.Input(fmt.Sprintf(`{apiVersion: v1, kind: Secret, metadata: {name: login, namespace: team}, stringData: {token: %[1]s, spare.key: %[1]s-key}}
---`, planted)+clusterOf("stored", fmt.Sprintf(`{syncMode: Push, apiEndpoint: %q, secretRef: {namespace: team, name: login},
  proxyURL: "http://me:%s@%s", proxyHeader: {X-Key: %[2]s}}`, east.Context().Cluster.Server, planted, proxy))).Run(t, "apply", "--validate=false", "-f", "-")
}

// refusingProxy returns the address of a proxy that accepts no login.
func refusingProxy(t *testing.T) string {
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusProxyAuthRequired) }))
	t.Cleanup(proxy.Close)
	return proxy.Listener.Addr().String()
}

// storedCredentials returns which credentials can be read from each file of a stopped gateway's folder, and from a backup of it.
func storedCredentials(t *testing.T, g *fleettest.Gateway) (inFiles map[string][]string, inBackup []string) {
	t.Helper()
	// The backup comes first: opening the folder clears away a file that a killed gateway was writing.
	_, body, _ := strings.Cut(lab.Fleetgate(t).Run(t, "backup", "-", "--data-dir="+g.DataDir), "\n")
	unzipped, err := gzip.NewReader(strings.NewReader(body))
	noError(t, err)
	var backup struct{ Values map[string][]byte }
	noError(t, json.NewDecoder(unzipped).Decode(&backup))

	credentials := []string{planted, "PRIVATE KEY", lab.Token(fleettest.Admin)}
	inFiles = map[string][]string{}
	eachFile(t, g.DataDir, func(path string, content []byte) {
		if found := credentialsIn(content, credentials...); found != nil && path != g.Kubeconfig() {
			inFiles[path] = found
		}
	})
	return inFiles, credentialsIn(bytes.Join(slices.Collect(maps.Values(backup.Values)), nil), credentials...)
}

func TestCredentialsAreEncryptedAtRest(t *testing.T) {
	t.Parallel()
	const encryption = "--encryption-provider-config=testdata/format1/encryption.yaml"
	proxy, cli := refusingProxy(t), lab.Fleetgate(t)
	expectEncrypted := func(t *testing.T, g *fleettest.Gateway) {
		t.Helper()
		if inFiles, inBackup := storedCredentials(t, g); len(inFiles) > 0 || inBackup != nil {
			t.Errorf("the data folder shows %q, and the backup %q", inFiles, inBackup)
		}
	}

	t.Run("from the start", func(t *testing.T) {
		g := lab.NewGateway(t, fleettest.GatewayOptions{Members: []fleettest.Context{east.Context()}, Args: []string{encryption}})
		plantInObjects(t, g.Kubectl(t, fleet.GatewayContext), proxy)
		noError(t, g.AwaitClusters(t.Context(), "east"))
		g.Kill()
		expectEncrypted(t, g)
	})

	t.Run("turned on later", func(t *testing.T) {
		g := ownGateway(t, nil, "--cluster-status=false")
		kubectl := g.Kubectl(t, fleet.GatewayContext)
		plantInObjects(t, kubectl, proxy)
		g.Kill()
		inFiles, inBackup := storedCredentials(t, g)
		inFolder := slices.Concat(slices.Collect(maps.Values(inFiles))...)
		noError(t, sameNames(slices.Compact(slices.Sorted(slices.Values(inFolder))), planted, "PRIVATE KEY"))
		noError(t, sameNames(inBackup, planted, "PRIVATE KEY"))

		g.Args = append(g.Args, encryption)
		noError(t, g.Start(t.Context()))
		kubectl.Input(kubectl.Run(t, "get", "secrets,clusters", "-A", "-o=json")).Run(t, "replace", "--validate=false", "-f", "-")
		g.Kill()
		restore := cli.Input(cli.Run(t, "backup", "-", "--data-dir="+g.DataDir)).With("restore", "-", "--force", "--data-dir="+g.DataDir)
		refusedInOneLine(t, restore.With("--etcd-prefix=/other"), "encrypted for", "--etcd-prefix=/registry")
		restore.Run(t)
		expectEncrypted(t, g)
	})
}

func TestCredentialsAppearInNoOutput(t *testing.T) {
	t.Parallel()
	proxy := refusingProxy(t)
	members := []fleettest.Context{east.Context()}
	add := func(name string, change func(*fleettest.Context)) {
		c := west.Context().AsClone(name)
		c.User = clientcmdapi.AuthInfo{Token: planted}
		change(&c)
		members = append(members, c)
	}
	plugin := func(script string) clientcmdapi.AuthInfo {
		return clientcmdapi.AuthInfo{Exec: &clientcmdapi.ExecConfig{
			APIVersion: "client.authentication.k8s.io/v1beta1", Command: "sh", Args: []string{"-c", script}, Env: []clientcmdapi.ExecEnvVar{{Name: "KEY", Value: planted}},
		}}
	}
	add("token", func(*fleettest.Context) {})
	add("token-file", func(c *fleettest.Context) {
		c.User = clientcmdapi.AuthInfo{TokenFile: tempFile(t, "token", "# mine\n"+planted)}
	})
	add("key", func(c *fleettest.Context) {
		c.User.ClientCertificateData, c.User.ClientKeyData = []byte(planted), []byte(planted)
	})
	add("plugin-fails", func(c *fleettest.Context) { c.User = plugin("echo " + planted + "; echo $KEY >&2; exit 1") })
	add("plugin-garbles", func(c *fleettest.Context) { c.User = plugin(`echo "status: [$KEY"`) })
	add("proxy", func(c *fleettest.Context) { c.Cluster.ProxyURL = "http://me:" + planted + "@" + proxy })
	add("bad-proxy", func(c *fleettest.Context) { c.Cluster.ProxyURL = "ftp://me:" + planted + "@" + proxy })
	add("login", func(c *fleettest.Context) {
		c.Cluster.Server = strings.Replace(c.Cluster.Server, "://", "://me:"+planted+"@", 1)
	})

	auditLog := filepath.Join(t.TempDir(), "audit.log")
	policy := tempFile(t, "policy.yaml", "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: RequestResponse}]")
	g := lab.NewGateway(t, fleettest.GatewayOptions{Members: members, Args: []string{"-v=10", "--audit-policy-file=" + policy, "--audit-log-path=" + auditLog}})
	agent := g.NewAgent(t, fleettest.AgentOptions{Member: west.Context(), Args: []string{"-v=10"}})
	kubectl, admin := g.Kubectl(t, fleet.GatewayContext), g.Config("", fleettest.Admin)
	plantInObjects(t, kubectl, proxy)
	noError(t, g.AwaitClusters(t.Context(), "east", "west"))
	names := []string{"stored"}
	for _, m := range members[1:] {
		names = append(names, m.Name)
	}

	shown := map[string]string{}
	cli := lab.Fleetgate(t).With("--data-dir=" + g.DataDir)
	run := func(args ...string) {
		r := cli.Try(t.Context(), args...)
		shown[strings.Join(args, " ")] = r.Stdout + r.Stderr
	}
	keep := func(r httpReply) { shown[r.request] = fmt.Sprint(r.header, string(r.body)) }
	for _, name := range names {
		fleettest.Eventually(t, func() error { _, err := g.ReadyCondition(t.Context(), name); return err })
		keep(httpGet(t, admin, "/clusters/"+name+"/api/v1/namespaces"))
		keep(httpGet(t, admin, "/fleet/api/v1/namespaces/default@"+name))
	}
	for _, name := range []string{"stored", "login", "plugin-fails", "token-file"} {
		run("cluster", "check", name)
	}
	for _, path := range []string{"/metrics", fleet.ReportPath, "/fleet/api/v1/limitranges", clustersAPI + "?fieldSelector=metadata.name!=stored"} {
		keep(httpGet(t, admin, path))
	}
	keep(httpGet(t, bearing(g, "", planted), "/fleet/api/v1/pods"))
	keep(httpSend(t, admin, http.MethodPost, clustersAPI, `{"metadata":{"name":"bad"},"spec":{"syncMode":"Push","apiEndpoint":"https://me:`+planted+`@`+proxy+`","proxyURL":"ftp://me:`+planted+`@`+proxy+`"}}`))
	for _, patch := range []string{"merge", "strategic-merge"} {
		keep(httpSend(t, admin, http.MethodPatch, "/api/v1/namespaces/team/secrets/login?fieldManager="+patch, `{"data":{"more":"no base64"}}`, "Content-Type", "application/"+patch+"-patch+json"))
	}
	for _, path := range []string{"/stored", "/stored/status"} {
		r := httpSend(t, admin, http.MethodPatch, clustersAPI+path, `{"spec":{"zones":1}}`, "Content-Type", "application/merge-patch+json")
		r.status(t, http.StatusUnprocessableEntity, "spec.zones")
		keep(r)
	}
	run("status")
	run("cluster", "list")
	run("cluster", "show", "stored")
	run("cluster", "show", "proxy")
	shown["kubectl get"] = kubectl.Run(t, "get", "clusters", "-o=wide")
	shown["the Cluster's status"] = kubectl.Run(t, "get", "cluster", "stored", "-o=jsonpath={.status}")
	noError(t, mentions(shown["status"], names...))
	noError(t, mentions(shown["cluster list"], names...))
	noError(t, mentions(shown["cluster show stored"], east.Context().Cluster.Server))
	noError(t, mentions(shown["cluster check stored"], "FAIL"))

	agent.Kill()
	g.Kill()
	var err error
	shown["the log"], err = g.Log()
	noError(t, err)
	for _, path := range []string{auditLog, filepath.Join(agent.DataDir, "../agent.log")} {
		text, err := os.ReadFile(path)
		noError(t, err)
		shown[path] = string(text)
	}
	noError(t, hasLine(shown[auditLog], `"resource":"secrets"`, `"verb":"create"`))
	noError(t, hasLine(shown[auditLog], `"resource":"clusters"`, `"responseObject"`))
	stored, err := os.ReadFile(filepath.Join(agent.DataDir, "identity.json"))
	noError(t, err)
	var state struct{ Identity string }
	noError(t, json.Unmarshal(stored, &state))
	invitation := agent.Args[slices.IndexFunc(agent.Args, func(arg string) bool { return strings.HasPrefix(arg, "--token=") })]
	for place, text := range shown {
		expectNoCredential(t, place, text, planted, "PRIVATE KEY", lab.Token(fleettest.Admin), state.Identity, strings.TrimPrefix(invitation, "--token="))
	}
}

func inUTF16(t *testing.T, text string) string {
	t.Helper()
	encoded, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	noError(t, err)
	return encoded
}

func kubeconfigText(t *testing.T, c fleettest.Context) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "kubeconfig")
	noError(t, fleettest.WriteKubeconfig(path, c))
	text, err := os.ReadFile(path)
	noError(t, err)
	return string(text)
}

func TestCredentialFilesAsPeopleSaveThem(t *testing.T) {
	t.Parallel()
	asJSON := func(text string) string {
		converted, err := yaml.YAMLToJSON([]byte(text))
		noError(t, err)
		return string(converted)
	}
	onWindows := func(text string) string { return strings.ReplaceAll(text+"\n\n", "\n", "\r\n") }
	token, ca := lab.Token(fleettest.Admin), string(lab.CA.PEM)

	filed := east.Context()
	filed.User = clientcmdapi.AuthInfo{TokenFile: tempFile(t, "token", inUTF16(t, onWindows(token)))}
	filed.Cluster.CertificateAuthorityData, filed.Cluster.CertificateAuthority = nil, tempFile(t, "ca.crt", "\uFEFF"+onWindows(ca))
	members := tempFile(t, "a", inUTF16(t, onWindows("# east\n"+kubeconfigText(t, filed)))) + "::" + tempFile(t, "b", "\uFEFF"+asJSON(kubeconfigText(t, west.Context())))
	g := lab.NewGateway(t, fleettest.GatewayOptions{Args: []string{"--members=" + members}})
	g.NewAgent(t, fleettest.AgentOptions{Member: west.Context().Named("edge"), Args: []string{"--kubeconfig=" + tempFile(t, "c", inUTF16(t, asJSON(kubeconfigText(t, west.Context()))))}})
	kubectl := g.Kubectl(t, fleet.GatewayContext)
	kubectl.Run(t, "-n=team", "create", "secret", "generic", "filed", "--from-file="+filed.User.TokenFile, "--from-file="+filed.Cluster.CertificateAuthority)
	kubectl.Input(clusterOf("stored", fmt.Sprintf("{syncMode: Push, apiEndpoint: %q, secretRef: {namespace: team, name: filed}}", filed.Cluster.Server))).Run(t, "create", "-f", "-")
	noError(t, g.AwaitClusters(t.Context(), "east", "west", "edge", "stored"))
	for _, name := range []string{"east", "stored"} {
		noError(t, httpGet(t, g.Config("/clusters/"+name, fleettest.Admin), "/api/v1/namespaces/default").expect(http.StatusOK))
	}

	cli, own := lab.Fleetgate(t), kubeconfigText(t, fleettest.ContextOf(fleet.GatewayContext, g.Config("", fleettest.Admin)))
	listed := cli
	listed.Env = []string{"KUBECONFIG=" + tempFile(t, "blank", "\r\n") + ":" + tempFile(t, "own", inUTF16(t, onWindows(own)))}
	noError(t, hasLine(listed.Run(t, "status"), "edge", "Ready"))

	cli.Env = []string{"KUBERNETES_SERVICE_HOST=", "KUBERNETES_MASTER="} // no fallback for a kubeconfig without a server
	badProxy, withMark := east.Context(), east.Context()
	badProxy.Cluster.ProxyURL = "ftp://me:" + planted + "@127.0.0.1"
	withMark.User = clientcmdapi.AuthInfo{TokenFile: tempFile(t, "token", "\uFEFF"+planted)}
	for cause, path := range map[string]string{
		`more than one User named "a"`: tempFile(t, "twice", "users: [{name: a, user: {token: "+planted+"}}, {name: a, user: {token: "+planted+"}}]"),
		"near line":                    tempFile(t, "cut", "users:\n- user: {token: \""+planted),
		"proxy-url":                    tempFile(t, "proxy", kubeconfigText(t, badProxy)),
		"byte order mark":              tempFile(t, "mark", kubeconfigText(t, withMark)),
		"no current context":           tempFile(t, "none", "contexts: [{name: east, context: {}}]"),
		"list of files":                members,
	} {
		for _, args := range [][]string{
			{"serve", "--data-dir=" + t.TempDir(), "--secure-port=0", "--kubeconfig=" + path},
			{"agent", "--data-dir=" + t.TempDir(), "--gateway=" + g.URL(), "--kubeconfig=" + path},
			{"cluster", "add", "east", "--data-dir=" + g.DataDir, "--from=" + path},
			{"status", "--kubeconfig=" + path},
		} {
			expectNoCredential(t, args[0], refusedInOneLine(t, cli.With(args...), cause), planted)
		}
	}
	hub := east.Context()
	hub.Cluster.Server = strings.Replace(hub.Cluster.Server, "://", "://me:"+planted+"@", 1)
	serve := cli.With("serve", "--data-dir="+t.TempDir(), "--secure-port=0", "--kubeconfig="+tempFile(t, "hub", kubeconfigText(t, hub)))
	expectNoCredential(t, "serve", refusedInOneLine(t, serve, "login in its server"), planted)
}
