package member

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"regexp"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
)

const kubeSystemPath = "/api/v1/namespaces/" + metav1.NamespaceSystem

// plainUID keeps a member from putting text of any length or kind into the registry.
var plainUID = regexp.MustCompile(`^[\w.:-]{1,128}$`)

// ClusterUID returns the UID of the member's namespace kube-system, even if the member is withheld.
// It is empty if the member is ready and will not show it. An error means that the member has given
// no answer either way, and holds no credential.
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
	uid, err := c.askUID(ctx)
	if err != nil {
		return "", errors.New(describe(err))
	}
	return uid, nil
}

func (c *Conn) askUID(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, c.opts.ProbeTimeout)
	defer cancel()
	uid, err := c.stored.readKubeSystem(ctx)
	if err == nil && uid == "" {
		// A starting API server refuses everything, and may not have made the namespace. So only a
		// refusal that follows a passed check counts.
		if _, err = c.probe(ctx); err == nil {
			uid, err = c.stored.readKubeSystem(ctx)
		}
	}
	if want := c.expected.Load(); uid != "" && (want == nil || want.uid == uid) {
		c.shownUID.CompareAndSwap(nil, &uid)
	}
	return uid, err
}

func (l *link) readKubeSystem(ctx context.Context) (string, error) {
	r, err := l.ask(ctx, Request{Resource: corev1.SchemeGroupVersion.WithResource("namespaces"), Name: metav1.NamespaceSystem})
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
