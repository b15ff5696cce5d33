package inventory

import (
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/inventory/source"
)

const (
	// mirrorAnnotation is SOURCE/CLUSTER on a mirror. It repeats the Cluster's own name so that a
	// copy of a mirror, saved under another name, is the user's.
	mirrorAnnotation = "fleetgate.dev/mirror"

	// entryAnnotation is the ID of the mirrored entry.
	entryAnnotation = "fleetgate.dev/entry"
)

// entryKey identifies an entry among all sources.
type entryKey struct{ source, id string }

// mirrorOf returns the entry that c says it mirrors.
func mirrorOf(c *clusterv1alpha1.Cluster) (entryKey, bool) {
	sourceName, ok := strings.CutSuffix(c.Annotations[mirrorAnnotation], "/"+c.Name)
	id := c.Annotations[entryAnnotation]
	return entryKey{sourceName, id}, ok && id != ""
}

// asMirror returns a copy of c, without status, in which the parts that a source owns are the
// entry's. All else belongs to users.
func asMirror(c *clusterv1alpha1.Cluster, key entryKey, entry source.Entry) *clusterv1alpha1.Cluster {
	mirror := &clusterv1alpha1.Cluster{ObjectMeta: *c.ObjectMeta.DeepCopy(), Spec: *c.Spec.DeepCopy()}
	metav1.SetMetaDataLabel(&mirror.ObjectMeta, fleet.SourceLabel, key.source)
	metav1.SetMetaDataAnnotation(&mirror.ObjectMeta, mirrorAnnotation, key.source+"/"+c.Name)
	metav1.SetMetaDataAnnotation(&mirror.ObjectMeta, entryAnnotation, key.id)
	if needsAlias(c, entry) {
		metav1.SetMetaDataAnnotation(&mirror.ObjectMeta, fleet.AliasAnnotation, entry.Name)
	}
	spec := &mirror.Spec
	spec.SyncMode = clusterv1alpha1.Push
	spec.APIEndpoint, spec.ProxyURL, spec.InsecureSkipTLSVerification = entry.Endpoint, entry.ProxyURL, entry.Insecure
	spec.SecretRef, spec.ImpersonatorSecretRef, spec.ProxyHeader = nil, nil, nil
	return mirror
}

// inStep reports whether asMirror would change nothing.
func inStep(c *clusterv1alpha1.Cluster, key entryKey, entry source.Entry) bool {
	claimed, ok := mirrorOf(c)
	spec := &c.Spec
	return ok && claimed == key && c.Labels[fleet.SourceLabel] == key.source && !needsAlias(c, entry) &&
		spec.SyncMode == clusterv1alpha1.Push &&
		spec.APIEndpoint == entry.Endpoint && spec.ProxyURL == entry.ProxyURL && spec.InsecureSkipTLSVerification == entry.Insecure &&
		spec.SecretRef == nil && spec.ImpersonatorSecretRef == nil && len(spec.ProxyHeader) == 0
}

func needsAlias(c *clusterv1alpha1.Cluster, entry source.Entry) bool {
	return c.Name != entry.Name && !metav1.HasAnnotation(c.ObjectMeta, fleet.AliasAnnotation)
}
