package member

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/api/fleet"
)

// A Member is one cluster for all its life, because cached objects and answers about rights belong
// to it. Its connections serve nothing from another cluster, and a Spec for another makes a new Member.

type clusterIdentity struct {
	// uid is that of kube-system. It is empty until the cluster has shown it.
	uid string
	// server is where the cluster last showed it. Without a uid, it is all that there is to go by.
	server server
	// clone is set once the cluster has been known to share its uid.
	clone bool
}

// server tells API servers apart, whatever the credential.
type server struct {
	address, name string
	authority     [sha256.Size]byte
}

// serverOf returns the zero value if spec leads nowhere.
func serverOf(spec Spec) server {
	config := spec.Config
	if config == nil || spec.Err != nil {
		return server{}
	}
	base, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return server{}
	}
	proxy := &url.URL{}
	if config.Proxy != nil {
		if found, err := config.Proxy(&http.Request{URL: base}); err == nil && found != nil {
			proxy = found
		}
	}
	return server{address: fleet.Address(base.String(), proxy.String()), name: config.ServerName, authority: sha256.Sum256(config.CAData)}
}

// withShownUID returns the identity with the UID that was read over c, which may be nil.
func (id clusterIdentity) withShownUID(c *Conn) clusterIdentity {
	if c != nil {
		if shown := c.links.Load().shownUID.Load(); shown != nil && cmp.Or(id.uid, *shown) == *shown {
			id.uid, id.server = *shown, c.server
		}
	}
	return id
}

// withSpec returns the identity under a new Spec, and false if that is for another cluster or cannot
// be shown to be for this one. A new server that has not answered passes, and its Conn checks it.
func (id clusterIdentity) withSpec(spec Spec) (_ clusterIdentity, same bool) {
	at, want := serverOf(spec), cmp.Or(spec.Cluster.Spec.ID, spec.ClusterUID)
	id.server, id.clone = cmp.Or(id.server, at), id.clone || spec.Clone
	moved := at != server{} && at != id.server
	switch {
	case spec.Tunnelled:
		// Only agents of the cluster in spec.id are admitted, and of any cluster while that is empty.
		return clusterIdentity{uid: want, server: at}, id.uid == want && want != "" || id.uid == "" && !moved
	case id.uid == "":
		return id, !moved
	case moved && id.clone:
		return id, false
	}
	return id, cmp.Or(want, id.uid) == id.uid && (!moved || !spec.HidesUID || spec.Cluster.Spec.ID != "")
}

// expectation is the UID that a Conn must find.
type expectation struct {
	uid string
	// pinned means that spec.id names it, and moved that the cluster has shown it only elsewhere.
	pinned, moved bool
}

func (c *Conn) expect(id clusterIdentity, spec Spec) {
	pinned := spec.Cluster.Spec.ID
	want := expectation{uid: cmp.Or(pinned, spec.ClusterUID, id.uid), pinned: pinned != "", moved: id.server != c.server}
	switch old := c.expected.Load(); {
	case want.uid == "" || spec.Tunnelled:
		c.expected.Store(nil)
	case old == nil || *old != want:
		c.expected.Store(&want)
	}
}

// confirmCluster returns nil if the link leads to the cluster that is expected. A nil link passes.
func (l *link) confirmCluster(ctx context.Context, recent bool) error {
	if l == nil {
		return nil
	}
	c, ls := l.conn, l.links
	want := c.expected.Load()
	if want == nil {
		return nil
	}
	return c.confirm(ctx, l.cluster, want, recent, func(ctx context.Context) error {
		if l != ls.stored {
			return l.judgeImpersonator(ctx, want)
		}
		uid, err := ls.askUID(ctx)
		if err != nil {
			return err
		}
		if uid == "" && ls.renewed && ls.shownUID.Load() == nil {
			// Nothing shows that what was learnt with the old credential holds for the new one.
			c.rebuild()
			return errClosed
		}
		if err = want.judge(uid, ls.shownUID.Load()); err == nil {
			return nil
		}
		if isSeparate(ctx) {
			c.sockets.closeAll() // so that ClusterUID sees the same
		}
		if c.checking.Load() == nil {
			c.checks.request(ofFailure)
		}
		return refutedError{err}
	})
}

// judge compares the UID that a server shows, if any. before is the first that it has shown, or nil.
func (e *expectation) judge(uid string, before *string) error {
	switch {
	case uid == e.uid:
		return nil
	case uid != "" && e.pinned:
		return fmt.Errorf("its address leads to another cluster than spec.id names: kube-system has the UID %s, not %.128s; "+
			"correct the address, or clear spec.id if the cluster was rebuilt", uid, e.uid)
	case uid != "":
		return fmt.Errorf("its address now leads to another cluster, or to a rebuilt one: kube-system has the UID %s, not %s", uid, e.uid)
	case before != nil && *before == e.uid:
		return nil // the credential has lost a right
	case e.pinned:
		return errors.New("spec.id cannot be compared with the UID of kube-system; let the credential get that namespace, or clear spec.id")
	case e.moved:
		return errors.New("its new address does not show the UID of kube-system, and may lead to another cluster")
	}
	return nil
}

// judgeImpersonator fails if the impersonator's credential is shown another UID, as behind a proxy that
// chooses the cluster by the credential. It passes if none is shown, since an impersonator need not read anything.
func (l *link) judgeImpersonator(ctx context.Context, want *expectation) error {
	uid, err := l.readKubeSystem(ctx)
	if err == nil && uid != "" && uid != want.uid {
		return refutedError{fmt.Errorf("the credential in impersonatorSecretRef leads to another cluster: kube-system has the UID %s, not %.128s", uid, want.uid)}
	}
	return err
}

const kubeSystemPath = "/api/v1/namespaces/" + metav1.NamespaceSystem

// plainUID keeps a member from putting text of any length or kind into the registry.
var plainUID = regexp.MustCompile(`^[\w.:-]{1,128}$`)

// ClusterUID returns the UID of the member's namespace kube-system, even if the member is withheld.
// It is empty if the member is ready and will not show it. An error means that the member has given
// no answer either way, and holds no credential. That of a 429 suggests a delay: see apierrors.SuggestsClientDelay.
func (m *Member) ClusterUID(ctx context.Context) (string, error) {
	state := m.actual.Load()
	if state.Conn == nil {
		return "", errors.New("the cluster has no connection")
	}
	return state.Conn.clusterUID(ctx)
}

// ClusterUID is Member.ClusterUID for a cluster that is no member, over a connection that lasts for this one call.
func (s *Set) ClusterUID(ctx context.Context, config *rest.Config) (string, error) {
	conn, err := newConn(Spec{Cluster: &clusterv1alpha1.Cluster{}, Config: config}, &s.opts)
	if err != nil {
		return "", err
	}
	defer conn.close()
	return conn.clusterUID(ctx)
}

func (c *Conn) clusterUID(ctx context.Context) (string, error) {
	uid, err := c.links.Load().askUID(ctx)
	if err != nil && !apierrors.IsTooManyRequests(err) {
		err = errors.New(describe(err))
	}
	return uid, err
}

func (ls *links) askUID(ctx context.Context) (string, error) {
	c := ls.conn
	ctx, cancel := c.opts.lag.withTimeout(ctx, c.opts.ProbeTimeout)
	defer cancel()
	uid, err := ls.stored.readKubeSystem(ctx)
	if err == nil && uid == "" {
		// A starting API server refuses everything, and may not have made the namespace. So only a
		// refusal that follows a passed check counts.
		if _, err = ls.askReadiness(ctx); err == nil {
			uid, err = ls.stored.readKubeSystem(ctx)
		}
	}
	if want := c.expected.Load(); uid != "" && (want == nil || want.uid == uid) {
		ls.shownUID.CompareAndSwap(nil, &uid)
	}
	return uid, err
}

func (l *link) readKubeSystem(ctx context.Context) (string, error) {
	r, err := l.uidReads.ask(ctx, l, Request{Resource: corev1.SchemeGroupVersion.WithResource("namespaces"), Name: metav1.NamespaceSystem})
	switch {
	case err != nil:
		return "", err
	case r.code == http.StatusTooManyRequests, r.code >= http.StatusInternalServerError:
		return "", r.unexpected(kubeSystemPath)
	}
	var namespace metav1.PartialObjectMetadata
	if r.code != http.StatusOK || json.Unmarshal(r.body, &namespace) != nil || !plainUID.MatchString(string(namespace.UID)) {
		return "", nil
	}
	return string(namespace.UID), nil
}
