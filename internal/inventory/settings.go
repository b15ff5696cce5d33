package inventory

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/registry"
)

// settings are what users have set on a Cluster, as opposed to the gateway and the sources.
type settings struct {
	labels, annotations map[string]string
	// spec leaves out the connection and default values.
	spec clusterv1alpha1.ClusterSpec
}

func settingsOf(c *clusterv1alpha1.Cluster) settings {
	s := settings{labels: maps.Clone(c.Labels), annotations: maps.Clone(c.Annotations), spec: clusterv1alpha1.ClusterSpec{
		ID: c.Spec.ID, Provider: c.Spec.Provider, Region: c.Spec.Region, Zones: c.Spec.Zones, Taints: c.Spec.Taints,
	}}
	if !registry.AreDefaultModels(c.Spec.ResourceModels) {
		s.spec.ResourceModels = c.Spec.ResourceModels
	}
	inherited := inheritanceOf(&c.ObjectMeta)
	replaceInherited(s.labels, inherited.Labels, nil)
	replaceInherited(s.annotations, inherited.Annotations, nil)
	delete(s.labels, fleet.SourceLabel)
	for _, key := range []string{
		fleet.MirrorAnnotation, fleet.EntryAnnotation, fleet.IdentityAnnotation,
		fleet.CredentialTypeAnnotation, fleet.AcceptedAnnotation, inheritedAnnotation,
	} {
		delete(s.annotations, key)
	}
	return s
}

func (s settings) empty() bool {
	return len(s.labels)+len(s.annotations) == 0 && equality.Semantic.DeepEqual(s.spec, clusterv1alpha1.ClusterSpec{})
}

// fill gives c, whose maps it changes, each setting for which c has none of its own.
func (s settings) fill(c *clusterv1alpha1.Cluster) {
	own := settingsOf(c)
	for key, value := range s.labels {
		if _, set := own.labels[key]; !set {
			metav1.SetMetaDataLabel(&c.ObjectMeta, key, value)
		}
	}
	for key, value := range s.annotations {
		// These two describe the object that they are on.
		if _, set := own.annotations[key]; !set && key != corev1.LastAppliedConfigAnnotation && key != fleet.CloneKey {
			metav1.SetMetaDataAnnotation(&c.ObjectMeta, key, value)
		}
	}
	if theirs, ours := fleet.GuardsOf(s.annotations).Freeze, fleet.GuardsOf(own.annotations).Freeze; theirs != nil && ours != nil && theirs.Until.After(ours.Until) {
		c.Annotations[fleet.FreezeAnnotation] = s.annotations[fleet.FreezeAnnotation]
	}
	spec := &c.Spec
	spec.Provider, spec.Region = cmp.Or(spec.Provider, s.spec.Provider), cmp.Or(spec.Region, s.spec.Region)
	if !c.UsesAgent() { // there, the ID says which agents are admitted
		spec.ID = cmp.Or(spec.ID, s.spec.ID)
	}
	if len(spec.Zones) == 0 {
		spec.Zones = s.spec.Zones
	}
	if len(own.spec.ResourceModels) == 0 && len(s.spec.ResourceModels) > 0 {
		spec.ResourceModels = s.spec.ResourceModels
	}
	for _, taint := range s.spec.Taints {
		if !slices.ContainsFunc(spec.Taints, func(have corev1.Taint) bool { return have.MatchTaint(&taint) }) {
			spec.Taints = append(slices.Clip(spec.Taints), taint)
		}
	}
}

// disagree reports whether filling one with the other would leave something out.
func (s settings) disagree(other settings) bool {
	a, b := &s.spec, &other.spec
	differ := func(x, y string) bool { return x != "" && y != "" && x != y }
	return disagree(s.labels, other.labels) || disagree(s.annotations, other.annotations) ||
		differ(a.ID, b.ID) || differ(a.Provider, b.Provider) || differ(a.Region, b.Region) ||
		listsDiffer(a.Zones, b.Zones) || listsDiffer(a.Taints, b.Taints) || listsDiffer(a.ResourceModels, b.ResourceModels)
}

func disagree(a, b map[string]string) bool {
	for key, value := range a {
		if other, set := b[key]; set && other != value {
			return true
		}
	}
	return false
}

func listsDiffer[T any](a, b []T) bool {
	return len(a) > 0 && len(b) > 0 && !equality.Semantic.DeepEqual(a, b)
}
