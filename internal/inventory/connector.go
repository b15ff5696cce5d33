package inventory

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/client"
	"github.com/fleetgate/fleetgate/internal/inventory/reconcile"
	"github.com/fleetgate/fleetgate/internal/inventory/source"
	"github.com/fleetgate/fleetgate/internal/member"
)

// connector makes a member of each Cluster.
type connector struct {
	opts    Options
	catalog *catalog
	// impatient is set once mirrors are no longer waited for.
	impatient atomic.Bool

	applied map[string]inputs   // by cluster name
	names   map[entryKey]string // of the mirrors in the last pass
}

// inputs are all that a member was made from. Informers replace the objects that change.
type inputs struct {
	cluster              *clusterv1alpha1.Cluster
	secret, impersonator *corev1.Secret
	fingerprint          string // of the entry, for a mirror
	problem              string
}

func (c *connector) pass() {
	v := c.catalog.view()
	clusters := reconcile.List[*clusterv1alpha1.Cluster](c.opts.Clusters)
	p := sortClusters(clusters, v, c.names)
	c.names = p.names

	applied := make(map[string]inputs, len(clusters))
	for _, cluster := range clusters {
		last, known := c.applied[cluster.Name]
		key, isMirror := v.mirrorOf(cluster)
		switch {
		case !isMirror:
			applied[cluster.Name] = c.applyRegistered(cluster, last)
		case p.mirrors[key] == cluster:
			applied[cluster.Name] = c.applyMirror(cluster, key, v.entries[key], last)
		case cluster.DeletionTimestamp != nil:
			// Its entry is gone, and only a finalizer holds the Cluster.
		case known && last.cluster.UID == cluster.UID:
			// The mirror is about to be deleted or adopted. An outage before that would be noise.
			applied[cluster.Name] = last
		default:
			err := fmt.Errorf("the source %q does not list this cluster", key.source)
			if v.unread.Has(key.source) {
				err = fmt.Errorf("the source %q has not been read; if that lasts, the gateway's log says why", key.source)
			}
			c.opts.Members.Apply(member.Spec{Cluster: cluster, Err: err})
			applied[cluster.Name] = inputs{cluster: cluster}
		}
	}
	for name := range c.applied {
		if _, kept := applied[name]; !kept {
			c.opts.Members.Remove(name)
		}
	}
	c.applied = applied

	if !c.opts.Members.Synced() && len(v.awaited) == 0 && (mirrored(v, p) || c.impatient.Load()) {
		c.opts.Members.MarkSynced()
	}
}

// mirrored reports whether every entry that can have a mirror has one.
func mirrored(v *view, p *plan) bool {
	for key := range v.entries {
		if p.mirrors[key] == nil && !v.refused.Has(key) {
			return false
		}
	}
	return true
}

// applyMirror takes the whole connection from the entry, so that no edit of the Cluster can send
// the source's credential elsewhere.
func (c *connector) applyMirror(cluster *clusterv1alpha1.Cluster, key entryKey, entry source.Entry, last inputs) inputs {
	now := inputs{cluster: cluster, fingerprint: entry.Fingerprint, problem: entry.Problem}
	if now.same(last) {
		return now
	}
	spec := member.Spec{Cluster: asMirror(cluster, key, entry), Config: entry.Config, Fingerprint: entry.Fingerprint}
	if entry.Config == nil {
		spec.Err = errors.New(entry.Problem)
	}
	c.opts.Members.Apply(spec)
	return now
}

func (c *connector) applyRegistered(cluster *clusterv1alpha1.Cluster, last inputs) inputs {
	now := inputs{cluster: cluster}
	var err error
	if now.secret, err = c.secret(cluster.Spec.SecretRef); err == nil {
		now.impersonator, err = c.secret(cluster.Spec.ImpersonatorSecretRef)
	}
	if err != nil {
		now.problem = err.Error()
	}
	if now.same(last) {
		return now
	}
	spec := member.Spec{Cluster: cluster, Err: err}
	if err == nil {
		spec.Err = c.configure(&spec, now)
	}
	c.opts.Members.Apply(spec)
	return now
}

func (c *connector) configure(spec *member.Spec, in inputs) (err error) {
	if in.cluster.UsesAgent() {
		// The agent knows what its credential may do, and decides whether administrators act as it.
		spec.Config, spec.ImpersonateAdministrators = c.opts.Tunnels.Config(in.cluster.UID), true
		return nil
	}
	if spec.Config, err = client.RESTConfig(in.cluster, in.secret); err != nil {
		return err
	}
	if c.opts.Self.reachedBy(spec.Config) {
		return errors.New("spec.apiEndpoint or the Secret's CA is this gateway's own; name a cluster's API server")
	}
	spec.Impersonator, err = client.ImpersonatorConfig(in.cluster, in.secret, in.impersonator)
	spec.Fingerprint = in.connectionHash()
	return err
}

// secret returns nil for a Secret that is not named or does not exist.
func (c *connector) secret(ref *clusterv1alpha1.LocalSecretReference) (*corev1.Secret, error) {
	if ref == nil {
		return nil, nil
	}
	secret, err := c.opts.Secrets.Get(ref.Namespace, ref.Name)
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("read the Secret %s/%s: %w", ref.Namespace, ref.Name, err)
	}
	return secret, nil
}

func (in inputs) same(last inputs) bool {
	if last.cluster == nil || (last.cluster != in.cluster && declarationChanged(last.cluster, in.cluster)) {
		return false
	}
	last.cluster = in.cluster
	return last == in
}

// connectionHash leaves out labels and the like, whose edits must not end running streams.
func (in inputs) connectionHash() string {
	spec := &in.cluster.Spec
	hash := sha256.New()
	_, _ = fmt.Fprintf(hash, "%q %t %q %q", spec.APIEndpoint, spec.InsecureSkipTLSVerification, spec.ProxyURL, spec.ProxyHeader)
	for _, secret := range []*corev1.Secret{in.secret, in.impersonator} {
		_, _ = fmt.Fprintln(hash)
		if secret != nil {
			_, _ = fmt.Fprintf(hash, "%q", secret.Data)
		}
	}
	return fmt.Sprintf("%x", hash.Sum(nil))
}
