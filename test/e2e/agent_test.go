package e2e

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

func newRelay(t *testing.T, targets ...string) *fleettest.Relay {
	t.Helper()
	r, err := fleettest.StartRelay(targets...)
	noError(t, err)
	t.Cleanup(r.Close)
	return r
}

// awaitMetric waits until a gateway's metrics have exactly that line.
func awaitMetric(t *testing.T, g *fleettest.Gateway, line string) {
	t.Helper()
	fleettest.Eventually(t, func() error {
		if !strings.Contains(string(httpGet(t, g.Config("", fleettest.Admin), "/metrics").body), "\n"+line+"\n") {
			return fmt.Errorf("the metrics of %s lack %q", g.Address, line)
		}
		return nil
	})
}

func awaitExit(t *testing.T, a *fleettest.Agent, words ...string) {
	t.Helper()
	select {
	case <-a.Exited():
	case <-time.After(fleettest.Timeout):
		t.Fatal("the agent runs on")
	}
	noError(t, hasLine(a.LogTail(), append(words, "fleetgate:")...))
}

func TestAgentLife(t *testing.T) {
	t.Parallel()
	g, ns := ownGateway(t, nil, "--agent-identity-ttl=60s"), newNamespace(t)
	edge := g.Config("/clusters/east", fleettest.Admin)
	_, err := g.Invite(t.Context(), "east")
	noError(t, err)
	clusterSuite{g}.awaitNotReady(t, "east", "no agent is connected")
	httpGet(t, edge, "/version").status(t, http.StatusServiceUnavailable, "no agent", "cluster invite")

	// Nothing listens at that address, which is not in the certificate either: only the proxy leads to the gateway.
	proxy := strings.Replace(fleettest.NewConnectProxy(t, "127.0.0.2:1", g.Address, "Proxy-Authorization", "Basic YTpi"), "://", "://a:b@", 1)
	agent := g.NewAgent(t, fleettest.AgentOptions{Member: east.Context(), Args: []string{"--gateway=https://127.0.0.2:1", "--proxy-url=" + proxy}})
	noError(t, g.AwaitClusters(t.Context(), "east"))
	informer := startInformer(t, fleetView(g), ns)
	noError(t, hasLine(lab.Fleetgate(t).Run(t, "cluster", "list", "--data-dir="+g.DataDir), "east", "Agent"))
	noError(t, hasLine(lab.Fleetgate(t).Run(t, "cluster", "check", "east", "--data-dir="+g.DataDir), "TLS", "tunnel is encrypted"))

	stored := func() string {
		data, err := os.ReadFile(filepath.Join(agent.DataDir, "identity.json"))
		noError(t, err)
		return string(data)
	}
	first := stored()
	fleettest.Eventually(t, func() error {
		if stored() == first {
			return errors.New("the identity has not been renewed")
		}
		return nil
	})
	identity := strings.Split(strings.Split(stored(), `"identity":"`)[1], `"`)[0]
	asAgent := g.Config("", fleettest.Admin)
	asAgent.BearerToken = identity
	for _, path := range []string{clustersAPI, "/clusters/east/version", "/fleet/api/v1/pods"} {
		httpGet(t, asAgent, path).status(t, http.StatusUnauthorized)
	}
	httpSend(t, asAgent, http.MethodPost, "/fleetgate/agent/join", "").status(t, http.StatusUnauthorized)

	noError(t, agent.Stop())
	addConfigMap(t, east, ns, "while-away", "")
	agent.Args = append(agent.Args, "--token=")
	noError(t, agent.Start())
	informer.converges(t, east)
	g.Kill()
	addConfigMap(t, east, ns, "while-down", "")
	noError(t, g.Start(t.Context()))
	informer.converges(t, east)

	lab.Fleetgate(t).Run(t, "cluster", "remove", "east", "--data-dir="+g.DataDir)
	awaitExit(t, agent, "removed")
	_, err = g.Invite(t.Context(), "east")
	noError(t, err)
	noError(t, agent.Start())
	awaitExit(t, agent, "removed")
	awaitMetric(t, g, "fleetgate_tunnels 0")
	if text, err := g.Log(); err != nil || strings.Contains(text+agent.LogTail(), identity) || strings.Contains(text+agent.LogTail(), lab.Token(fleettest.Admin)) {
		t.Errorf("a log shows a credential, or cannot be read: %v", err)
	}
}

func TestAgentFollowsTheGatewayToANewCA(t *testing.T) {
	t.Parallel()
	next, err := fleettest.NewAuthority("next")
	noError(t, err)
	cert, key := tempFile(t, "tls.crt", ""), tempFile(t, "tls.key", "")
	serveAs := func(issuer *fleettest.Authority, alsoTrusted []byte) {
		pair, err := issuer.Issue("gateway")
		noError(t, err)
		noError(t, errors.Join(os.WriteFile(cert, slices.Concat(pair.Cert, issuer.PEM, alsoTrusted), 0o600), os.WriteFile(key, pair.Key, 0o600)))
	}
	serveAs(lab.CA, nil)
	g := ownGateway(t, nil, "--tls-cert-file="+cert, "--tls-private-key-file="+key)
	agent := g.NewAgent(t, fleettest.AgentOptions{Member: east.Context()})
	noError(t, g.AwaitClusters(t.Context(), "east"))
	agent.Args = append(agent.Args, "--token=")

	// The agent is away during each change.
	for _, change := range []func(){func() { serveAs(lab.CA, next.PEM) }, func() { serveAs(next, nil) }} {
		noError(t, agent.Stop())
		g.Kill()
		change()
		noError(t, errors.Join(agent.Start(), g.Start(t.Context())))
		awaitCode(t, g.Config("/clusters/east", fleettest.Admin), "/version", http.StatusOK)
	}
}

func TestAgentRefusals(t *testing.T) {
	t.Parallel()
	g := ownGateway(t, []fleettest.Context{west.Context()})
	invite := func(g *fleettest.Gateway, args ...string) string {
		token, err := g.Invite(t.Context(), "east", args...)
		noError(t, err)
		return token
	}
	refused := func(member *fleettest.Member, url, token string, words ...string) {
		t.Helper()
		kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
		noError(t, fleettest.WriteKubeconfig(kubeconfig, member.Context()))
		said := lab.Fleetgate(t).Fail(t, "agent", "--gateway="+url, "--token="+token, "--kubeconfig="+kubeconfig, "--data-dir="+t.TempDir())
		noError(t, mentions(said, words...))
		if strings.Count(said, "\n") != 1 || token != "" && strings.Contains(said, token) {
			t.Errorf("want one line without the token, got %q", said)
		}
	}
	short, used, spare := invite(g, "--ttl=1s"), invite(g), invite(g)
	g.NewAgent(t, fleettest.AgentOptions{Member: east.Context(), Args: []string{"--token=" + used}})
	noError(t, g.AwaitClusters(t.Context(), "east"))

	refused(east, g.URL(), used, "already been used")
	refused(east, g.URL(), invite(ownGateway(t, nil)), "another gateway")
	refused(east, g.URL(), spare[:len(spare)-9], "damaged")
	refused(east, g.URL(), spare[:strings.LastIndex(spare, ".")]+used[strings.LastIndex(used, "."):], "not issued by this gateway")
	refused(east, g.URL(), "", "--token")
	refused(east, east.URL(), spare, "not a gateway")
	refused(west, g.URL(), spare, "another cluster")
	time.Sleep(time.Second) // the shortest life of a token
	refused(east, g.URL(), short, "expired")

	// A server with a certificate of its own passes the gateway's description on, changed or not.
	trust := httpGet(t, rest.AnonymousClientConfig(g.Config("", fleettest.Admin)), "/fleetgate/agent/trust").body
	for words, answer := range map[string]string{"pinned CA": string(trust), "another CA": strings.Replace(string(trust), "localhost", "other", 1)} {
		between := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			if req.Header.Get("Authorization") != "" {
				t.Error("the token went to a server that the pin does not vouch for")
			}
			_, _ = io.WriteString(w, answer)
		}))
		between.Config.ErrorLog = log.New(io.Discard, "", 0)
		between.StartTLS()
		refused(east, between.URL, spare, words)
		between.Close()
	}

	// None of that has used up the token.
	g.NewAgent(t, fleettest.AgentOptions{Member: east.Context(), Args: []string{"--token=" + spare}})
	awaitMetric(t, g, "fleetgate_tunnels 2")

	_, err := g.Invite(t.Context(), "west")
	noError(t, mentions(fmt.Sprint(err), "reached directly"))
	_, err = g.Invite(t.Context(), "never", "--ttl=1000h")
	noError(t, mentions(fmt.Sprint(err), "168h"))
	noError(t, httpGet(t, g.Config("", fleettest.Admin), clustersAPI).lists("east", "west"))
	httpSend(t, g.Config("", fleettest.Alice), http.MethodPost, fleet.InvitationPath, `{"cluster":"east","expirationSeconds":60}`).status(t, http.StatusForbidden)
}

func TestAgentFailover(t *testing.T) {
	t.Parallel()
	g, ns := ownGateway(t, nil), newNamespace(t)
	way, edge := newRelay(t, g.Address), g.Config("/clusters/east", fleettest.Admin)
	first := g.NewAgent(t, fleettest.AgentOptions{Member: east.Context(), Args: []string{"--gateway=https://" + way.Address}})
	noError(t, g.AwaitClusters(t.Context(), "east"))
	informer := startInformer(t, fleetView(g), ns)
	toMember, member := east.NewRelay(t)
	second := g.NewAgent(t, fleettest.AgentOptions{Member: member})
	awaitMetric(t, g, "fleetgate_tunnels 2")

	way.Silence()
	addConfigMap(t, east, ns, "during-silence", "")
	awaitMetric(t, g, "fleetgate_tunnels 1")
	informer.converges(t, east)

	toMember.Refuse()
	clusterSuite{g}.awaitNotReady(t, "east", `cluster "east" is unreachable`)
	second.Kill()
	clusterSuite{g}.awaitNotReady(t, "east", "no agent")
	noError(t, mentions(httpGet(t, fleetView(g), configMapsPath(ns)).warnings(), "east"))

	way.Restore()
	awaitCode(t, edge, "/version", http.StatusOK)
	addConfigMap(t, east, ns, "afterwards", "")
	informer.converges(t, east)
	noError(t, first.Stop())
}

func TestAgentStreams(t *testing.T) {
	t.Parallel()
	g, ns := lab.NewGateway(t, fleettest.GatewayOptions{Tunnelled: []fleettest.Context{east.Context()}}), newNamespace(t)
	noError(t, g.AwaitClusters(t.Context(), "east"))
	k, edge := startKubelet(t, east), g.Config("/clusters/east", fleettest.Admin)
	addPod(t, east, metav1.ObjectMeta{Namespace: ns, Name: "web-0"}, k.name)

	t.Run("stalled and aborted streams block no other", func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		stalled := rest.CopyConfig(edge)
		stalled.NextProtos = []string{"http/1.1"}
		follow := func() io.Closer {
			logs, err := typedClient(t, stalled).CoreV1().RESTClient().Get().AbsPath("/api/v1/namespaces", ns, "pods/web-0/log").Param("follow", "true").Stream(ctx)
			noError(t, err)
			return logs
		}
		logs := follow()
		defer func() { _ = logs.Close() }()
		// Lines are taken until every buffer on the way is full.
		line := strings.Repeat("x", 1<<20)
		for full := false; !full; {
			select {
			case k.lines <- line:
			case <-time.After(time.Second):
				full = true
			}
		}
		for range 20 {
			aborted := follow()
			k.log(t, line)
			noError(t, aborted.Close())
		}
		w := watchConfigMaps(t, edge, ns, metav1.ListOptions{})
		addConfigMap(t, east, ns, "passes", "")
		expectEvent(t, w, watch.Added, "passes")
	})

	t.Run("a large file keeps its checksum each way", func(t *testing.T) {
		checksum := func(path string) [sha256.Size]byte {
			file, err := os.Open(path)
			noError(t, err)
			defer func() { _ = file.Close() }()
			hash := sha256.New()
			_, err = io.Copy(hash, file)
			noError(t, err)
			return [sha256.Size]byte(hash.Sum(nil))
		}
		sent, back := filepath.Join(t.TempDir(), "sent"), filepath.Join(t.TempDir(), "back")
		file, err := os.Create(sent)
		noError(t, err)
		_, err = io.CopyN(file, rand.NewChaCha8([32]byte{}), int64(sized(20e6, 200e6)))
		noError(t, errors.Join(err, file.Close()))
		kubectl := g.Kubectl(t, fleet.ReadContext).With("-n", ns).Within(5 * fleettest.Timeout)
		kubectl.Run(t, "cp", sent, "web-0@east:large")
		kubectl.Run(t, "cp", "web-0@east:large", back)
		if want := checksum(sent); checksum(filepath.Join(k.dir, "large")) != want || checksum(back) != want {
			t.Error("a copy differs from the file sent")
		}
	})
}
