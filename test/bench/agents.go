package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/agent"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

const (
	tunnelPods  = 1000
	streamBytes = 200e6
	// idleTime lets every agent pass through a round of probes, discovery and pings.
	idleTime = 20 * time.Second
)

// tunnels is a real API server, which gateways reach directly and through agents.
type tunnels struct {
	*bench
	member *member
}

func (t *tunnels) measurements() []measurement {
	return []measurement{{"tunnel", t.throughput}, {"stream", t.stream}, {"idle", t.idle}}
}

func runAgents(ctx context.Context, b *bench) (err error) {
	b.out.Title = "Agents, on a real API server"
	if err := findInstruments(); err != nil {
		return err
	}
	t := &tunnels{bench: b}
	if t.member, err = b.startMember(ctx, directName); err != nil {
		return err
	}
	return b.measure(ctx, t.measurements())
}

// tunnelled starts a gateway that has the member as "direct", and behind as "edge" through an agent.
func (t *tunnels) tunnelled(ctx context.Context, behind *rest.Config) (*gateway, *fleettest.Agent, error) {
	g, err := t.startGateway(ctx, "agents", []fleettest.Context{fleettest.ContextOf(directName, t.member.config).AsClone(directName)})
	if err != nil {
		return nil, nil, err
	}
	a, err := g.StartAgent(ctx, fleettest.AgentOptions{Member: fleettest.ContextOf("edge", behind)})
	if err == nil {
		err = fleettest.Await(ctx, fleettest.Timeout, func() error { return request{g.server, "/clusters/edge/version", 0}.check(ctx) })
	}
	return g, a, err
}

func (t *tunnels) throughput(ctx context.Context) error {
	if err := t.member.prepare(ctx, tunnelPods); err != nil {
		return err
	}
	g, a, err := t.tunnelled(ctx, t.member.config)
	if err != nil {
		return err
	}
	defer g.Kill()
	defer a.Kill()
	both := func(path string, pods int) []entrant {
		return []entrant{enter("tunnel", request{g.server, "/clusters/edge" + path, pods}), enter("proxy", request{g.server, "/clusters/" + directName + path, pods})}
	}
	pod := t.member.pods[0]
	gets := both("/api/v1/namespaces/"+pod.namespace+"/pods/"+pod.name, 1)
	rates, err := t.rates(ctx, gets...)
	if err != nil {
		return err
	}
	t.out.add("Tunnel: gets", "/s", rates...).against("proxy", atLeast(0.7))

	lists, err := t.freshTimes(ctx, both(allPods, tunnelPods)...)
	if err != nil {
		return err
	}
	for i := range lists {
		lists[i].Value = tunnelPods * 1000 / lists[i].Value
	}
	t.out.add("Tunnel: pods listed", "/s", lists...).against("proxy", atLeast(0.7))
	return g.profile(ctx, "tunnel", t.load, gets[0].requests[0])
}

// echoUpgrades stands in for a member that runs "cat" in a pod.
func echoUpgrades(w http.ResponseWriter, req *http.Request) {
	if req.Header.Get("Upgrade") == "" {
		_, _ = io.WriteString(w, `{"metadata":{"uid":"echo"}}`)
	} else if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
		_, _ = io.Copy(conn, io.MultiReader(strings.NewReader("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: SPDY/3.1\r\n\r\n"), conn))
		_ = conn.Close()
	}
}

// stream sends bytes through an upgraded connection and back, as kubectl cp does.
func (t *tunnels) stream(ctx context.Context) error {
	echo := httptest.NewServer(http.HandlerFunc(echoUpgrades))
	defer echo.Close()
	g, a, err := t.tunnelled(ctx, &rest.Config{Host: echo.URL})
	if err != nil {
		return err
	}
	defer g.Kill()
	defer a.Kill()
	before, err := readUsage(g.PID(), a.PID())
	if err != nil {
		return err
	}
	config := rest.CopyConfig(g.config)
	config.NextProtos = []string{"http/1.1"}
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, config.Host+"/clusters/edge/api/v1/namespaces/a/pods/b/exec", nil)
	if err != nil {
		return err
	}
	req.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"SPDY/3.1"}}
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	conn, upgraded := resp.Body.(io.Writer)
	if !upgraded {
		return fmt.Errorf("the upgrade was answered with %s", resp.Status)
	}
	var sending errgroup.Group
	sending.Go(func() error {
		_, err := io.CopyN(conn, rand.NewChaCha8([32]byte{}), streamBytes)
		return err
	})
	_, err = io.CopyN(io.Discard, resp.Body, streamBytes)
	after, usageErr := readUsage(g.PID(), a.PID())
	if err := errors.Join(err, sending.Wait(), usageErr); err != nil {
		return err
	}
	t.out.add("Peak of gateway and agent, 200 MB each way", "MB", figure{gatewayName, after.peakMB}, figure{"before", before.peakMB}).against("before", nil)
	return nil
}

// memoryStore keeps an agent's identity for as long as the benchmark runs.
type memoryStore struct {
	mu    sync.Mutex // guards state
	state agent.State
}

func (s *memoryStore) Update(_ context.Context, change func(*agent.State)) (agent.State, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.state)
	return s.state, nil
}

// idle runs the agents in this process. Their cost includes their Clusters, status and all, but no cached type.
func (t *tunnels) idle(ctx context.Context) error {
	g, err := t.startGateway(ctx, "idle", nil, recordNothing, findNoProblems)
	if err != nil {
		return err
	}
	defer g.Kill()
	empty, err := t.settledUsage(ctx, g.PID())
	if err != nil {
		return err
	}
	admin, err := discovery.NewDiscoveryClientForConfig(g.config)
	if err != nil {
		return err
	}
	var agents sync.WaitGroup
	defer agents.Wait()
	running, stop := context.WithCancelCause(klog.NewContext(ctx, klog.Logger{}))
	defer stop(nil)
	for i := range t.agents {
		token, err := invite(running, admin.RESTClient(), fmt.Sprint("edge-", i))
		if err != nil {
			return errors.Join(err, context.Cause(running))
		}
		agents.Go(func() {
			stop(agent.Run(running, agent.Options{
				Gateway: &url.URL{Scheme: "https", Host: g.Address}, Proxy: http.ProxyURL(nil), Token: token, Store: new(memoryStore), Member: t.member.config,
			}))
		})
	}
	err = fleettest.Await(running, syncTimeout, func() error {
		var metrics bytes.Buffer
		time.Sleep(time.Second)
		_, err := g.copy(running, "/metrics", &metrics)
		ready := 0
		for line := range strings.Lines(metrics.String()) {
			if strings.HasPrefix(line, "fleetgate_cluster_ready{") && strings.HasSuffix(line, " 1\n") {
				ready++
			}
		}
		if err == nil && ready < t.agents {
			err = fmt.Errorf("%d of %d clusters are Ready", ready, t.agents)
		}
		return err
	})
	if err != nil {
		return errors.Join(err, context.Cause(running))
	}
	time.Sleep(idleTime)
	full, err := readUsage(g.PID())
	if err := errors.Join(err, context.Cause(running)); err != nil {
		return err
	}
	t.out.add(fmt.Sprintf("Resident for each of %d idle agents", t.agents), "KB", figure{gatewayName, (full.residentMB - empty.residentMB) * 1000 / float64(t.agents)}).within(atMost(200))
	return g.heapProfile(ctx, "agents")
}

func invite(ctx context.Context, admin rest.Interface, name string) (string, error) {
	cluster := fmt.Appendf(nil, `{"metadata":{"name":%q},"spec":{"syncMode":"Pull"}}`, name)
	if err := admin.Post().AbsPath("/apis/cluster.karmada.io/v1alpha1/clusters").Body(cluster).Do(ctx).Error(); err != nil {
		return "", err
	}
	var invitation fleet.Invitation
	reply, err := admin.Post().AbsPath(fleet.InvitationPath).Body(fmt.Appendf(nil, `{"cluster":%q,"expirationSeconds":3600}`, name)).DoRaw(ctx)
	if err == nil {
		err = json.Unmarshal(reply, &invitation)
	}
	return invitation.Token, err
}
