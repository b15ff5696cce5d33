package redact

import (
	"encoding/json"
	"maps"
	"net/url"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/api/fleet"
	fleetv1 "github.com/fleetgate/fleetgate/api/fleet/v1"
)

// Cluster returns c without the logins of its URLs and the values of its proxy headers, wherever they
// are repeated. It returns c itself if that has none, and otherwise a copy that shares memory with it.
func Cluster(c *clusterv1alpha1.Cluster) *clusterv1alpha1.Cluster {
	out := *c
	changed := hide(&out.ObjectMeta, &out.Spec)
	if slices.ContainsFunc(c.Status.Conditions, func(c metav1.Condition) bool { return Text(c.Message) != c.Message }) {
		changed, out.Status.Conditions = true, slices.Clone(c.Status.Conditions)
		for i, condition := range c.Status.Conditions {
			out.Status.Conditions[i].Message = Text(condition.Message)
		}
	}
	if !changed {
		return c
	}
	return &out
}

// IsRedacted reports whether a Cluster or AbsentCluster has fleet.Redacted in place of something.
func IsRedacted(object runtime.Object) bool {
	meta, spec := partsOf(object)
	if spec == nil {
		return false
	}
	values := slices.AppendSeq(slices.Collect(maps.Values(meta.Annotations)), maps.Values(spec.ProxyHeader))
	return IsRedactedURL(spec.APIEndpoint) || IsRedactedURL(spec.ProxyURL) || slices.Contains(values, fleet.Redacted)
}

// Object does what Cluster does to a Cluster, an AbsentCluster or a list of either. It returns any
// other object, and one that has nothing to hide, as it is.
func Object(object runtime.Object) runtime.Object {
	switch o := object.(type) {
	case runtime.CacheableObject:
		if inner := o.GetObject(); Object(inner) != inner {
			return Object(inner)
		}
	case *clusterv1alpha1.Cluster:
		return Cluster(o)
	case *fleetv1.AbsentCluster:
		if out := *o; hide(&out.ObjectMeta, &out.Spec.ClusterSpec) {
			return &out
		}
	case *clusterv1alpha1.ClusterList:
		if items := eachItem(o.Items); items != nil {
			return &clusterv1alpha1.ClusterList{TypeMeta: o.TypeMeta, ListMeta: o.ListMeta, Items: items}
		}
	case *fleetv1.AbsentClusterList:
		if items := eachItem(o.Items); items != nil {
			return &fleetv1.AbsentClusterList{TypeMeta: o.TypeMeta, ListMeta: o.ListMeta, Items: items}
		}
	}
	return object
}

// eachItem returns the redacted items, or nil if none has anything to hide.
func eachItem[T any, P interface {
	*T
	runtime.Object
}](items []T) (out []T) {
	for i := range items {
		if hidden := Object(P(&items[i])).(P); hidden != &items[i] {
			if out == nil {
				out = slices.Clone(items)
			}
			out[i] = *hidden
		}
	}
	return out
}

// hide replaces the maps that it would have to change, and reports whether there was anything to hide.
func hide(meta *metav1.ObjectMeta, spec *clusterv1alpha1.ClusterSpec) (changed bool) {
	for key, value := range meta.Annotations {
		if hidden := annotation(value); hidden != value {
			if !changed {
				changed, meta.Annotations = true, maps.Clone(meta.Annotations)
			}
			meta.Annotations[key] = hidden
		}
	}
	for _, field := range []*string{&spec.APIEndpoint, &spec.ProxyURL} {
		if hidden := URL(*field); hidden != *field {
			changed, *field = true, hidden
		}
	}
	if len(spec.ProxyHeader) > 0 {
		changed, spec.ProxyHeader = true, maps.Clone(spec.ProxyHeader)
		for name := range spec.ProxyHeader {
			spec.ProxyHeader[name] = fleet.Redacted
		}
	}
	return changed
}

// annotation returns an annotation's value without credentials. A manifest in JSON keeps its shape, because
// kubectl works out its next patch from it.
func annotation(value string) string {
	if !MayHoldLogin([]byte(value)) {
		return value
	}
	var manifest map[string]any
	if json.Unmarshal([]byte(value), &manifest) != nil {
		return fleet.Redacted
	}
	return encodeManifest(hideIn("", manifest))
}

func encodeManifest(manifest any) string {
	text, _ := json.Marshal(manifest) // it was decoded from JSON
	return string(text) + "\n"
}

// hideIn changes the decoded JSON that a field of that name holds.
func hideIn(field string, value any) any {
	switch v := value.(type) {
	case map[string]any:
		for key := range v {
			v[key] = hideIn(key, v[key])
			if field == "proxyHeader" && v[key] != nil {
				v[key] = fleet.Redacted
			}
		}
	case []any:
		for i := range v {
			v[i] = hideIn(field, v[i])
		}
	case string:
		if field == "proxyURL" || field == "apiEndpoint" {
			return URL(v)
		} else if MayHoldLogin([]byte(v)) {
			return fleet.Redacted
		}
	}
	return value
}

// Restore changes a Cluster or AbsentCluster that is about to replace stored, so that it has stored's values
// where Object put fleet.Redacted. A login is put back only for the proxy that it was given for;
// what cannot be put back stays, for validation to refuse.
func Restore(written, stored runtime.Object) {
	meta, spec := partsOf(written)
	oldMeta, old := partsOf(stored)
	if spec == nil || old == nil {
		return
	}
	spec.APIEndpoint, spec.ProxyURL = restoreURL(spec.APIEndpoint, old.APIEndpoint), restoreURL(spec.ProxyURL, old.ProxyURL)
	for name, value := range old.ProxyHeader {
		if spec.ProxyHeader[name] == fleet.Redacted && sameServer(spec.ProxyURL, old.ProxyURL) {
			spec.ProxyHeader[name] = value
		}
	}
	for key, value := range meta.Annotations {
		if before, had := oldMeta.Annotations[key]; had && value == annotation(before) {
			meta.Annotations[key] = before
		} else if key == corev1.LastAppliedConfigAnnotation && strings.Contains(value, fleet.Redacted) {
			meta.Annotations[key] = restoreManifest(value, spec)
		}
	}
}

func partsOf(object runtime.Object) (*metav1.ObjectMeta, *clusterv1alpha1.ClusterSpec) {
	switch o := object.(type) {
	case *clusterv1alpha1.Cluster:
		return &o.ObjectMeta, &o.Spec
	case *fleetv1.AbsentCluster:
		return &o.ObjectMeta, &o.Spec.ClusterSpec
	}
	return nil, nil
}

// sameServer reports whether two URLs lead to one server. It reads them as a dialer does: http://a/@b leads to
// a.
func sameServer(written, stored string) bool {
	a, errA := url.Parse(written)
	b, errB := url.Parse(stored)
	return written == stored || errA == nil && errB == nil && a.Scheme == b.Scheme && a.Host == b.Host
}

func restoreURL(written, stored string) string {
	if written == URL(stored) {
		return stored
	}
	return written
}

// restoreManifest makes kubectl's record of a redacted manifest that of the manifest which it stood for.
func restoreManifest(text string, from *clusterv1alpha1.ClusterSpec) string {
	var manifest map[string]any
	if json.Unmarshal([]byte(text), &manifest) != nil {
		return text
	}
	spec, _ := manifest["spec"].(map[string]any)
	if inner, absent := spec["clusterSpec"].(map[string]any); absent {
		spec = inner
	}
	for field, stored := range map[string]string{"apiEndpoint": from.APIEndpoint, "proxyURL": from.ProxyURL} {
		if written, ok := spec[field].(string); ok {
			spec[field] = restoreURL(written, stored)
		}
	}
	headers, _ := spec["proxyHeader"].(map[string]any)
	for name, stored := range from.ProxyHeader {
		if headers[name] == fleet.Redacted {
			headers[name] = stored
		}
	}
	return encodeManifest(manifest)
}
