package inventory

import (
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/inventory/source"
)

// entryKey identifies an entry among all sources.
type entryKey struct{ source, id string }

// mirrorOf returns the entry that c says it mirrors.
func mirrorOf(c *clusterv1alpha1.Cluster) (entryKey, bool) {
	sourceName, ok := strings.CutSuffix(c.Annotations[fleet.MirrorAnnotation], "/"+c.Name)
	id := c.Annotations[fleet.EntryAnnotation]
	return entryKey{sourceName, id}, ok && id != ""
}

// asMirror returns a copy of c, without status, in which the parts that a source owns are the
// entry's. All else belongs to users.
func asMirror(c *clusterv1alpha1.Cluster, key entryKey, entry source.Entry) *clusterv1alpha1.Cluster {
	mirror := &clusterv1alpha1.Cluster{ObjectMeta: *c.ObjectMeta.DeepCopy(), Spec: *c.Spec.DeepCopy()}
	metav1.SetMetaDataLabel(&mirror.ObjectMeta, fleet.SourceLabel, key.source)
	metav1.SetMetaDataAnnotation(&mirror.ObjectMeta, fleet.MirrorAnnotation, key.source+"/"+c.Name)
	metav1.SetMetaDataAnnotation(&mirror.ObjectMeta, fleet.EntryAnnotation, key.id)
	setOrDelete(mirror.Annotations, fleet.CredentialTypeAnnotation, entry.CredentialType)
	setOrDelete(mirror.Annotations, fleet.AcceptedAnnotation, acceptance(entry))
	inherit(&mirror.ObjectMeta, entry)
	if needsAlias(mirror, entry) {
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
		c.Annotations[fleet.CredentialTypeAnnotation] == entry.CredentialType &&
		c.Annotations[fleet.AcceptedAnnotation] == acceptance(entry) && hasInherited(&c.ObjectMeta, entry) &&
		spec.SyncMode == clusterv1alpha1.Push &&
		spec.APIEndpoint == entry.Endpoint && spec.ProxyURL == entry.ProxyURL && spec.InsecureSkipTLSVerification == entry.Insecure &&
		spec.SecretRef == nil && spec.ImpersonatorSecretRef == nil && len(spec.ProxyHeader) == 0
}

func needsAlias(c *clusterv1alpha1.Cluster, entry source.Entry) bool {
	return c.Name != entry.Name && !metav1.HasAnnotation(c.ObjectMeta, fleet.AliasAnnotation)
}

func acceptance(entry source.Entry) string {
	if entry.Unaccepted {
		return "false"
	}
	return ""
}

func setOrDelete(m map[string]string, key, value string) {
	if m[key] = value; value == "" {
		delete(m, key)
	}
}

// credentialTypeOf names the credential that a member takes config for.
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
