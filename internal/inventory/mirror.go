package inventory

import (
	"cmp"
	"maps"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/inventory/source"
)

// desired returns the Cluster of g as it should be stored, without status. The parts that a source
// owns are the primary's, and all else belongs to users. It shares slices with the stored one.
func (g *group) desired() *clusterv1alpha1.Cluster {
	base := g.primary.fixed
	if g.record != nil {
		base = g.record.cluster
	}
	c := &clusterv1alpha1.Cluster{}
	if base != nil {
		c.ObjectMeta, c.Spec = base.ObjectMeta, base.Spec
	}
	c.Name, c.Labels, c.Annotations = g.name, maps.Clone(c.Labels), maps.Clone(c.Annotations)
	if g.primary.fixed == nil {
		asMirror(c, g.marks(), g.primary.entry)
	}
	for _, r := range g.absorbs {
		settingsOf(r.cluster).fill(c)
	}
	for _, r := range g.extraMirrors {
		// Mirrors at two addresses whose labels disagree may well be clones. The extra one's settings are only saved.
		if s := settingsOf(r.cluster); r.Address == g.primary.Address || !disagree(s.labels, settingsOf(c).labels) {
			s.fill(c)
		}
	}
	return c
}

// storedAs reports whether the Cluster of g needs no write to be as desired.
func (g *group) storedAs(desired *clusterv1alpha1.Cluster) bool {
	stored := g.cluster()
	return stored != nil && sameDeclaration(&stored.ObjectMeta, &desired.ObjectMeta, stored.Spec, desired.Spec)
}

// marks returns what the mirror of g should say of its entry and its cluster.
func (g *group) marks() marks {
	c, r := g.primary, g.record
	m := marks{key: c.key, identity: identity{Identity: c.Identity, Unanswered: !c.answered(), EntryName: c.entry.Name}}
	if r == nil {
		return m
	}
	m.UID, m.FormerUID = cmp.Or(m.UID, r.UID), r.FormerUID
	if m.UID != r.UID {
		m.FormerUID = r.UID
	}
	if r.isMirror() && r.Address == c.Address && !r.Unanswered {
		m.Unanswered = false
	}
	takesOver := c.key != r.key && c.onlyStandsIn() && r.known()
	if r.Origin != c.key.String() && (takesOver || c.key == r.key && r.Origin != "") {
		m.Origin, m.OriginAddress, m.EntryName = r.namedAfter().String(), cmp.Or(r.OriginAddress, r.Address), r.EntryName
	}

	if !r.isMirror() {
		m.Absorbed = []string{version(r.absent)}
	} else if r.saved != nil && !r.terminating() { // its deletion was begun, and is no longer wanted
		m.Absorbed = []string{version(r.saved)}
	}
	for _, absorbed := range g.absorbs {
		m.Absorbed = append(m.Absorbed, version(absorbed.absent))
	}
	if m.Absorbed == nil {
		m.Absorbed = r.Absorbed
	}
	return m
}

// asMirror makes c the mirror of an entry.
func asMirror(c *clusterv1alpha1.Cluster, m marks, entry source.Entry) {
	inherited := inheritanceOf(&c.ObjectMeta)
	m.writeTo(&c.ObjectMeta)
	delete(c.Annotations, fleet.CredentialTypeAnnotation)
	if entry.CredentialType != "" {
		c.Annotations[fleet.CredentialTypeAnnotation] = entry.CredentialType
	}
	delete(c.Annotations, fleet.AcceptedAnnotation)
	if entry.Unaccepted {
		c.Annotations[fleet.AcceptedAnnotation] = "false"
	}
	inherit(&c.ObjectMeta, inherited, entry, m.Origin != "")
	spec := &c.Spec
	spec.SyncMode = clusterv1alpha1.Push
	spec.APIEndpoint, spec.ProxyURL, spec.InsecureSkipTLSVerification = entry.Endpoint, entry.ProxyURL, entry.Insecure
	spec.SecretRef, spec.ImpersonatorSecretRef, spec.ProxyHeader = nil, nil, nil
}

// sameDeclaration reports whether two objects have equal labels, annotations and specs.
func sameDeclaration(a, b *metav1.ObjectMeta, specA, specB clusterv1alpha1.ClusterSpec) bool {
	// The models are most of a spec, and are nearly always the very same slice.
	if modelsA, modelsB := specA.ResourceModels, specB.ResourceModels; len(modelsA) > 0 && len(modelsA) == len(modelsB) && &modelsA[0] == &modelsB[0] {
		specA.ResourceModels, specB.ResourceModels = nil, nil
	}
	return maps.Equal(a.Labels, b.Labels) && maps.Equal(a.Annotations, b.Annotations) && equality.Semantic.DeepEqual(&specA, &specB)
}

// credentialTypeOf returns the kind of credential in config, or "" if it has none.
func credentialTypeOf(config *rest.Config) string {
	switch {
	case config == nil:
		return ""
	case len(config.CertData) > 0 || config.CertFile != "":
		return clusterv1alpha1.CredentialX509Certificate
	case config.BearerToken != "" || config.BearerTokenFile != "" || config.Username != "":
		return clusterv1alpha1.CredentialServiceAccountToken
	case config.ExecProvider != nil || config.AuthProvider != nil:
		return clusterv1alpha1.CredentialDynamic
	}
	return ""
}
