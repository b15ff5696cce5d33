package faults

import (
	"context"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/fleetgate/fleetgate/test/faults/history"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

const (
	// holdersGroup has the rights that every holder needs.
	holdersGroup = "holders"
	// stage is the namespace of the pulse and of the pod with a log. No storage records it.
	stage = "default"
	// pulse is changed directly in each member, so that watches have events during a freeze too.
	pulse         = "pulse"
	pulseInterval = 400 * time.Millisecond
)

// pair is replicas of the gateway on one etcd, before two members. Most runs have two.
type pair struct {
	*journal
	lab      *fleettest.Fleet
	replicas []*replica
	members  []*pairMember
}

// replica is one gateway of a pair.
type replica struct {
	name    string
	gateway *fleettest.Gateway
	// etcd is its only way to the pair's etcd.
	etcd *fleettest.Relay
	// args are further flags.
	args  []string
	admin *client
}

type pairMember struct {
	storage
	context fleettest.Context
	direct  *client
}

// start starts a replica for each set of further flags.
func (p *pair) start(ctx context.Context, flags ...[]string) error {
	var starting errgroup.Group
	for _, name := range []string{"east", "west"} {
		m := &pairMember{storage: storage{journal: p.journal, cluster: name, states: map[history.Key]state{}}}
		p.members = append(p.members, m)
		starting.Go(func() error { return m.start(ctx, p.lab) })
	}
	if err := starting.Wait(); err != nil {
		return err
	}
	members := filepath.Join(p.lab.Dir, "members.kubeconfig")
	if err := fleettest.WriteKubeconfig(members, p.members[0].context, p.members[1].context); err != nil {
		return err
	}
	for i, args := range flags {
		r := &replica{name: fmt.Sprint("replica-", i+1), args: args}
		p.replicas = append(p.replicas, r)
		p.record(func(h *history.History) { h.Replicas = append(h.Replicas, r.name) })
		if err := r.start(ctx, p.lab, members); err != nil {
			return err
		}
	}
	return p.awaitServing(ctx)
}

// start uses the lab's own etcd, since each member has another.
func (r *replica) start(ctx context.Context, lab *fleettest.Fleet, members string) (err error) {
	if r.etcd, err = fleettest.StartRelay(strings.TrimPrefix(lab.EtcdURL, "http://")); err != nil {
		return err
	}
	args := append([]string{"--etcd-servers=http://" + r.etcd.Address, "--members=" + members}, r.args...)
	if r.gateway, err = lab.StartGateway(ctx, fleettest.GatewayOptions{Args: args}); err != nil {
		return err
	}
	r.admin, err = newClient(r.gateway.Config("", fleettest.Admin))
	return err
}

func (m *pairMember) start(ctx context.Context, lab *fleettest.Fleet) (err error) {
	if m.etcd, err = lab.StartEtcd(ctx); err != nil {
		return err
	}
	if err := m.startReading(ctx); err != nil {
		return err
	}
	member, err := lab.StartMember(ctx, fleettest.MemberOptions{Name: m.cluster, EtcdURL: m.etcd.URL, Args: []string{"--storage-media-type=application/json"}})
	if err != nil {
		return err
	}
	m.context = member.Context()
	if m.direct, err = newClient(member.Config(fleettest.Admin)); err != nil {
		return err
	}
	for _, object := range [][2]string{
		{"/api/v1/namespaces", `{"metadata":{"name":"` + shop + `"}}`},
		{collection(configMaps, shop), `{"metadata":{"name":"` + sharedObject + `"}}`},
		{collection(configMaps, stage), `{"metadata":{"name":"` + pulse + `"}}`},
		{collection("pods", stage), `{"metadata":{"name":"` + pulse + `"},"spec":{"containers":[{"name":"main","image":"none"}]}}`},
		{rbacPath + "clusterroles", `{"metadata":{"name":"holder"},"rules":[{"apiGroups":[""],"resources":["configmaps","pods","pods/log"],"verbs":["*"]}]}`},
		{rbacPath + "clusterrolebindings", `{"metadata":{"name":"holder"},"roleRef":{"kind":"ClusterRole","name":"holder"},"subjects":[{"kind":"Group","name":"` + holdersGroup + `"}]}`},
	} {
		if err := m.direct.ensure(ctx, http.MethodPost, object[0], []byte(object[1])); err != nil {
			return err
		}
	}
	return nil
}

// beat changes the pulse until ctx ends. A beat that fails is only an event less.
func (m *pairMember) beat(ctx context.Context) {
	for n := 0; pause(ctx, pulseInterval); n++ {
		_, _ = m.direct.call(ctx, http.MethodPatch, collection(configMaps, stage)+"/"+pulse, fmt.Appendf(nil, `{"data":{"beat":"%d"}}`, n))
	}
}

// awaitServing waits until each replica has every member, on both routes.
func (p *pair) awaitServing(ctx context.Context) error {
	return fleettest.Await(ctx, recoveryTimeout, func() error {
		for _, r := range p.replicas {
			paths := []string{"/fleet/strict"}
			for _, m := range p.members {
				paths = append(paths, "/clusters/"+m.cluster)
			}
			for _, path := range paths {
				if _, err := r.admin.call(ctx, http.MethodGet, path+collection(configMaps, stage), nil); err != nil {
					return fmt.Errorf("%s does not serve %s: %w", r.name, path, err)
				}
			}
		}
		return nil
	})
}

func (p *pair) logTails() (text string) {
	for _, r := range p.replicas {
		if r.gateway != nil {
			text += fmt.Sprintf("\nthe log of %s ends:\n%s", r.name, r.gateway.LogTail())
		}
	}
	return text
}

func (p *pair) close() {
	for _, r := range p.replicas {
		if r.etcd != nil {
			r.etcd.Close()
		}
	}
	p.lab.Close()
}
