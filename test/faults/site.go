package faults

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetgate/fleetgate/test/faults/history"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

const (
	definitionsPath = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
	definitionPath  = definitionsPath + "/" + widgets + "." + widgetGroup
	rbacPath        = "/apis/rbac.authorization.k8s.io/v1/"
	accountsPath    = "/api/v1/namespaces/kube-system/serviceaccounts"
	// emptyNamespaces make it show in the load if the gateway reviews every namespace.
	emptyNamespaces = 30
)

// site is one member cluster with all that can be broken about it. Only the run's own goroutine
// changes its fields.
type site struct {
	name string
	way  way

	run     *run
	storage storage
	member  *fleettest.Member
	// The gateway's way to the member leads through relay and then proxy, which front serves. That of direct does not.
	relay  *fleettest.Relay
	proxy  *fleettest.Front
	front  *front
	direct *client

	token      string
	agent      *fleettest.Agent
	production bool
}

func newSites() []*site {
	return []*site{{name: "east", way: bySecret}, {name: "west", way: byKubeconfig}, {name: "edge", way: byAgent}}
}

func (s *site) start(ctx context.Context, r *run) error {
	etcd, err := r.lab.StartEtcd(ctx)
	if err != nil {
		return err
	}
	s.run, s.production = r, s.way != byKubeconfig
	s.storage = storage{journal: r.journal, cluster: s.name, etcd: etcd, states: map[history.Key]state{}}
	if err := s.storage.startReading(ctx); err != nil {
		return err
	}
	// Only without its watch cache does a member's answer depend on what etcd has compacted.
	s.member, err = r.lab.StartMember(ctx, fleettest.MemberOptions{Name: s.name, EtcdURL: etcd.URL, Args: []string{
		"--storage-media-type=application/json", fmt.Sprint("--watch-cache=", s.way != bySecret),
	}})
	if err != nil {
		return err
	}
	if s.proxy, err = s.member.StartFront(""); err != nil {
		return err
	}
	s.front = &front{run: r, cluster: s.name, watches: map[*http.Request]context.CancelCauseFunc{}}
	s.proxy.Intercept(s.front.serve)
	if s.relay, err = fleettest.StartRelay(strings.TrimPrefix(s.proxy.URL(), "https://")); err != nil {
		return err
	}
	if s.direct, err = newClient(s.member.Config(fleettest.Admin)); err != nil {
		return err
	}
	return s.furnish(ctx)
}

func (s *site) close() {
	if s.relay != nil {
		s.relay.Close()
	}
	if s.proxy != nil {
		s.proxy.Close()
	}
	if s.storage.client != nil {
		_ = s.storage.client.Close()
	}
}

// kill ends the member, and the connections that would end with it if it had no front.
func (s *site) kill() {
	s.member.Kill()
	s.relay.Cut()
}

// furnish gives an empty member its namespaces, rights, widgets and the gateway's credential.
func (s *site) furnish(ctx context.Context) (err error) {
	create := func(path, format string, args ...any) {
		if err == nil {
			err = s.direct.ensure(ctx, http.MethodPost, path, fmt.Appendf(nil, format, args...))
		}
	}
	for _, namespace := range []string{shop, depot, vault} {
		create("/api/v1/namespaces", `{"metadata":{"name":%q}}`, namespace)
	}
	for i := range emptyNamespaces {
		create("/api/v1/namespaces", `{"metadata":{"name":"empty-%d"}}`, i)
	}
	create(rbacPath+"clusterroles", `{"metadata":{"name":"workload"},"rules":[{"apiGroups":["",%q],"resources":[%q,%q],"verbs":["*"]}]}`, widgetGroup, configMaps, widgets)
	create(rbacPath+"clusterrolebindings", `{"metadata":{"name":"gateway"},"roleRef":{"kind":"ClusterRole","name":"cluster-admin"},
		"subjects":[{"kind":"ServiceAccount","namespace":"kube-system","name":"gateway"}]}`)
	if err != nil {
		return err
	}
	return errors.Join(s.toggleRight(ctx, fleettest.Alice, shop), s.toggleRight(ctx, fleettest.Bob, depot), s.defineWidgets(ctx), s.newCredential(ctx))
}

// toggleRight revokes a user's right in a namespace, or grants it if there is none.
func (s *site) toggleRight(ctx context.Context, user, namespace string) error {
	path := collection(history.Bindings, namespace)
	if _, err := s.direct.call(ctx, http.MethodDelete, path+"/"+user, nil); !apierrors.IsNotFound(err) {
		return err
	}
	return s.direct.ensure(ctx, http.MethodPost, path, fmt.Appendf(nil, `{"metadata":{"name":%[1]q,"annotations":{"stamp":"%d"}},
		"roleRef":{"kind":"ClusterRole","name":"workload"},"subjects":[{"kind":"User","name":%[1]q}]}`, user, s.run.newStamp()))
}

// defineWidgets creates or edits the CRD. Each time it has another default, which changes what
// every widget holds without changing its version.
func (s *site) defineWidgets(ctx context.Context) error {
	versions := fmt.Sprintf(`[{"name":"v1","served":true,"storage":true,"schema":{"openAPIV3Schema":{"type":"object","properties":{
		"spec":{"type":"object","default":{},"properties":{"edition%d":{"type":"boolean","default":true}}}}}}}]`, s.run.newStamp())
	_, err := s.direct.call(ctx, http.MethodPatch, definitionPath, fmt.Appendf(nil, `[{"op":"replace","path":"/spec/versions","value":%s}]`, versions))
	if !apierrors.IsNotFound(err) {
		return err
	}
	return s.direct.ensure(ctx, http.MethodPost, definitionsPath, fmt.Appendf(nil, `{"metadata":{"name":"%[1]s.%[2]s"},
		"spec":{"group":%[2]q,"scope":"Namespaced","names":{"plural":%[1]q,"kind":"Widget"},"versions":%[3]s}}`, widgets, widgetGroup, versions))
}

func (s *site) undefineWidgets(ctx context.Context) error {
	return s.direct.remove(ctx, definitionPath)
}

// newCredential makes the gateway's account anew, which voids its earlier tokens.
func (s *site) newCredential(ctx context.Context) error {
	if err := s.direct.remove(ctx, accountsPath+"/gateway"); err != nil {
		return err
	}
	if err := s.direct.ensure(ctx, http.MethodPost, accountsPath, []byte(`{"metadata":{"name":"gateway"}}`)); err != nil {
		return err
	}
	return s.newToken(ctx)
}

// newToken issues a further token for the gateway's account.
func (s *site) newToken(ctx context.Context) error {
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(30 * 24 * 3600))}}
	issued, err := s.member.Client.CoreV1().ServiceAccounts("kube-system").CreateToken(ctx, "gateway", request, metav1.CreateOptions{})
	s.token = issued.Status.Token
	return err
}

// replaceStorage restarts the member on a snapshot of its etcd, or on an empty one for "".
func (s *site) replaceStorage(ctx context.Context, snapshot string) error {
	s.kill()
	if err := s.storage.replace(ctx, snapshot); err != nil {
		return err
	}
	return s.member.Start(ctx)
}
