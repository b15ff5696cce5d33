package faults

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/faults/history"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

// commander runs commands whose exit status a script would rely on, about the objects that are
// written directly in the members. It records what each success says of them.
type commander struct {
	*run
	client             *client
	kubectl, fleetgate fleettest.Command
}

func (r *run) newCommander(ctx context.Context, c *client) (commander, error) {
	binary, err := r.lab.Binary(ctx)
	env := []string{"KUBECONFIG=" + r.gateway.Kubeconfig(), "KUBECACHEDIR=" + r.gateway.DataDir + "-kubectl", "KUBERC=off", "GOGC=off"}
	return commander{
		run: r, client: c,
		kubectl:   fleettest.Command{Program: r.lab.Programs.Kubectl, Args: []string{"--context", fleet.WriteContext}, Env: env, Timeout: writeTimeout},
		fleetgate: fleettest.Command{Program: binary, Args: []string{"search", "--kubeconfig", r.gateway.Kubeconfig()}, Timeout: writeTimeout},
	}, err
}

func (c commander) work(ctx context.Context, random *rand.Rand) {
	const selector = "writer=direct"
	for c.think(ctx, random, 200*time.Millisecond, 600*time.Millisecond) {
		one, namespace := pick(random, c.sites), pick(random, []string{shop, depot})
		c.writing.RLock()
		switch random.IntN(6) {
		case 0:
			c.list(ctx, false, c.kubectl.With("get", configMaps, "-n", namespace+fleet.Separator+one.name, "-l", selector), namespace, one)
		case 1:
			c.list(ctx, true, c.kubectl.With("label", configMaps, "-n", namespace, "-l", selector+","+fleet.ClusterLabel, "seen=yes", "--dry-run=client"), namespace, c.sites...)
		case 2:
			c.list(ctx, false, c.fleetgate.With(configMaps, "-n", namespace, "-l", selector), namespace, c.sites...)
		default:
			c.waitForLastKnown(ctx, pick(random, directKeys(namespace, one)))
		}
		c.writing.RUnlock()
	}
}

func directKeys(namespace string, sites ...*site) (keys []history.Key) {
	for _, s := range sites {
		for i := range namesPerWriter {
			keys = append(keys, history.Key{Resource: configMaps, Cluster: s.name, Namespace: namespace, Name: fmt.Sprint("direct-", i)})
		}
	}
	return keys
}

// waitForLastKnown waits for the state that a list across clusters shows, however old that is.
func (c commander) waitForLastKnown(ctx context.Context, k history.Key) {
	shown, err := c.client.call(ctx, http.MethodGet, "/fleet"+collection(configMaps, k.Namespace)+"?labelSelector=writer=direct", nil)
	if err != nil {
		return
	}
	claim, condition := history.Object{Key: k}, "--for=delete"
	objects := shown.stamped(configMaps)
	if i := slices.IndexFunc(objects, func(o history.Object) bool { return o.Key == k }); i >= 0 {
		claim.Stamp, condition = objects[i].Stamp, fmt.Sprint("--for=jsonpath={.metadata.annotations.stamp}=", objects[i].Stamp)
	}
	wait, start := c.kubectl.With("wait", "-n", k.Namespace, "cm/"+k.Name+fleet.Separator+k.Cluster, condition, "--timeout=0"), c.now()
	if wait.Try(ctx).Err == nil {
		c.succeeded(history.Success{Command: wait.String(), Span: c.since(start), Live: true, Claims: []history.Object{claim}})
	}
}

// list runs a command that prints objects. Its success also says that the others do not exist.
func (c commander) list(ctx context.Context, live bool, command fleettest.Command, namespace string, sites ...*site) {
	start := c.now()
	result := command.Try(ctx, "-o", "json")
	if result.Err != nil {
		return
	}
	success, printed := history.Success{Command: command.String(), Span: c.since(start), Live: live}, map[history.Key]history.Stamp{}
	for output := json.NewDecoder(strings.NewReader(result.Stdout)); ; {
		var d document
		if output.Decode(&d) != nil {
			break // what cannot be read counts as left out
		}
		for _, item := range append(d.Items, d) {
			o := item.object(configMaps)
			o.Namespace = namespace
			if o.Cluster == "" { // under NAMESPACE@CLUSTER, names are bare
				o.Cluster = sites[0].name
			}
			printed[o.Key] = o.Stamp
		}
	}
	for _, k := range directKeys(namespace, sites...) {
		success.Claims = append(success.Claims, history.Object{Key: k, Stamp: printed[k]})
	}
	c.succeeded(success)
}

func (c commander) succeeded(s history.Success) {
	c.record(func(h *history.History) { h.Successes = append(h.Successes, s) })
}
