package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/bench/sim"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

const (
	crowd                    = 20
	oneBoundMB, crowdBoundMB = 100, 500
	refusalBoundSeconds      = 2
	costClusters, costPods   = 100, 20
	openAPIClusters          = 300
)

// costs is the section of requests that are small to send, and could be expensive to answer.
type costs struct {
	*bench
	simulator *simulator
}

// burden is one such request, or a series of them.
type burden struct {
	name string
	// clusters is costClusters unless it is set. cached is a type that is synced beforehand, beside pods.
	clusters int
	cached   string
	// calls returns the requests of the nth client, which sends one after the other.
	calls func(n int) []call
	// after, if set, adds further rows once the crowd has been served.
	after func(context.Context, *trial) error
}

func (c *costs) measurements() []measurement {
	of := func(name string, burdens ...func() burden) measurement {
		return measurement{name, func(ctx context.Context) (err error) {
			for _, b := range burdens {
				err = errors.Join(err, c.weigh(ctx, b()))
			}
			return err
		}}
	}
	return []measurement{
		of("bodies", emptyContainers(fleettest.Alice), emptyContainers(fleettest.Admin), tinyNodes(fleettest.Alice), tinyNodes(fleettest.Admin)),
		of("replace", getting("`replace` on 30 KB", "configmaps", search(sim.SmallNamespace, "configmaps", fleet.WhereParameter, "object.data.s.replace('',object.data.s)==''"), 0)),
		of("expressions",
			getting("A 60 KB list literal", "", search("", "pods", fleet.WhereParameter, "object.metadata.generation in ["+strings.Repeat("0,", 30000)+"0]"), 0),
			getting("`object==object` 20 times", "", search("", "pods", fleet.WhereParameter, strings.Repeat("object==object&&", 19)+"object==object"), costClusters*costPods*1000)),
		of("secrets",
			getting("1 GB of Secrets, `limit=1`", "", "/fleet/strict/api/v1/secrets?limit=1", sim.SecretBytes),
			getting("1 GB of Secrets, all", "", "/fleet/strict/api/v1/secrets", costClusters*sim.Secrets*sim.SecretBytes)),
		of("order", getting("`orderBy` 460 KB, 8 times", "configmaps",
			search(sim.LargeNamespace, "configmaps", fleet.OrderByParameter, strings.Repeat("data.s,", 7)+"data.s")+"&limit=1", sim.LargeBytes)),
		of("pages", unfinishedPages),
		of("openapi", c.openAPI),
	}
}

func runCosts(ctx context.Context, b *bench) error {
	b.out.Title = "Costly requests, simulated members"
	layout := sim.Layout{Clusters: openAPIClusters, Pods: costPods, Namespaces: sim.GrantedNamespaces, Bulk: true}
	simulator, stop, err := b.startSimulator(layout)
	if err != nil {
		return err
	}
	defer stop()
	c := &costs{bench: b, simulator: simulator}
	return b.measure(ctx, c.measurements())
}

func search(namespace, resource, parameter, value string) string {
	if namespace != "" {
		resource = "namespaces/" + namespace + "/" + resource
	}
	return "/fleet/api/v1/" + resource + "?" + url.Values{parameter: {value}}.Encode()
}

func only(c call) func(int) []call { return func(int) []call { return []call{c} } }

func getting(name, cached, path string, leastBytes int64) func() burden {
	return func() burden {
		return burden{name: name, cached: cached, calls: only(call{user: fleettest.Admin, path: path, leastBytes: leastBytes})}
	}
}

func posting(name, user, mediaType string, body []byte) burden {
	rights := ", no rights"
	if user == fleettest.Admin {
		rights = ", all rights"
	}
	return burden{name: name + rights, calls: only(call{
		user: user, path: "/fleet/write/api/v1/namespaces/default/pods", header: http.Header{"Content-Type": {mediaType}}, body: body,
	})}
}

func emptyContainers(user string) func() burden {
	return func() burden {
		field := func(number protowire.Number, value []byte) []byte {
			return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), value)
		}
		const spec, containers = 2, 2
		envelope, _ := (&runtime.Unknown{ // generated code that cannot fail
			TypeMeta: runtime.TypeMeta{APIVersion: "v1", Kind: "Pod"}, Raw: field(spec, bytes.Repeat(field(containers, nil), 700_000)),
		}).Marshal()
		return posting("700,000 containers in protobuf", user, runtime.ContentTypeProtobuf, append([]byte("k8s\x00"), envelope...))
	}
}

func tinyNodes(user string) func() burden {
	return func() burden {
		return posting("3 MB of tiny YAML nodes", user, runtime.ContentTypeYAML, []byte("x: ["+strings.Repeat("{a},", 750_000)+"]"))
	}
}

func unfinishedPages() burden {
	const users, pages = 8, 128
	return burden{name: "8 users leave 128 first pages", calls: func(n int) (calls []call) {
		for i := range users * pages {
			calls = append(calls, call{
				user: fleettest.Admin, path: fmt.Sprintf("/fleet%s?limit=1&labelSelector=!k%d-%d", allPods, n, i), leastBytes: 1000,
				header: http.Header{"Impersonate-User": {fmt.Sprint("pager-", i/pages)}, "Impersonate-Group": {user.SystemPrivilegedGroup}},
			})
		}
		return calls
	}}
}

func (c *costs) openAPI() burden {
	const name = "OpenAPI v2 of 300 clusters"
	asked := call{
		user: fleettest.Admin, path: "/fleet/openapi/v2", leastBytes: sim.OpenAPIBytes,
		header: http.Header{"Accept": {"application/com.github.proto-openapi.spec.v2@v1.0+protobuf"}},
	}
	return burden{name: name, clusters: openAPIClusters, calls: only(asked), after: func(ctx context.Context, t *trial) error {
		var before, after float64
		err := c.simulator.decode(ctx, http.MethodGet, openAPIBytesPath, &before)
		took, _, sendErr := t.send(ctx, asked)
		if err := errors.Join(err, sendErr, c.simulator.decode(ctx, http.MethodGet, openAPIBytesPath, &after)); err != nil {
			return err
		}
		c.out.add(name+": fetched for a later request", "MB", figure{gatewayName, (after - before) / 1e6}).within(atMost(0))
		c.out.add(name+": time of a later request", "s", figure{gatewayName, took.Seconds()})
		return nil
	}}
}
