package redact

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	fleetv1 "github.com/fleetgate/fleetgate/api/fleet/v1"
)

func TestText(t *testing.T) {
	for message, want := range map[string]string{
		`parse "ftp://me:s3cret@host:1": bad`:             `parse "ftp://host:1": bad`,
		`https://me:s3@cret@host and http://s3cret@other`: `https://host and http://other`,
		`parse "http://me:s3/cret@host"`:                  `parse "http://host"`,
		`Get "https://host:8443/fleet/api/pods/web@east"`: `Get "https://host:8443/fleet/api/pods/web@east"`,
		`Get "https://[::1]:8443/fleet/pods/web@east"`:    `Get "https://[::1]:8443/fleet/pods/web@east"`,
	} {
		if got := Text(message); got != want {
			t.Errorf("%s: got %s", message, got)
		}
	}
}

func TestURL(t *testing.T) {
	for raw, want := range map[string][2]string{
		"":                           {"", ""},
		"https://host:1/k8s/c-1":     {"https://host:1/k8s/c-1", "https://host:1/k8s/c-1"},
		"socks5://s3cret@host":       {"socks5://REDACTED@host", "socks5://host"},
		"http://me:123/s3@cret@host": {"http://REDACTED@host", "http://host"},
		"me:s3cret://x@host":         {"REDACTED@host", "host"},
		"http://me:x@host?key=s3":    {"http://REDACTED@host?REDACTED", "http://host"},
		"http://host?key=s3@cret":    {"http://REDACTED@", "http://"},
	} {
		if got := [2]string{URL(raw), Address(raw)}; got != want || URL(got[0]) != got[0] {
			t.Errorf("%s: got %q, want %q", raw, got, want)
		}
	}
}

func TestRestoreUndoesObject(t *testing.T) {
	spec := clusterv1alpha1.ClusterSpec{
		APIEndpoint: "https://me:s3cret@api", ProxyURL: "http://me:s3cret@proxy?key=s3cret", ProxyHeader: map[string]string{"X-Key": "s3cret"},
	}
	manifest, err := json.Marshal(map[string]clusterv1alpha1.ClusterSpec{"spec": spec})
	if err != nil {
		t.Fatal(err)
	}
	nested, _ := json.Marshal(map[string]string{"copy": string(manifest)})
	meta := metav1.ObjectMeta{Annotations: map[string]string{
		corev1.LastAppliedConfigAnnotation: string(manifest), "nested": string(nested),
		"yaml": "spec:\n  proxyURL: http://proxy?key=s3cret", "note": "kept",
	}}
	c, absent := clusterv1alpha1.Cluster{ObjectMeta: meta, Spec: spec}, fleetv1.AbsentCluster{ObjectMeta: meta, Spec: fleetv1.AbsentClusterSpec{ClusterSpec: spec}}
	failing := c
	failing.Status.Conditions = []metav1.Condition{{Message: `Get "https://me:s3cret@api": refused`}}
	for _, stored := range []runtime.Object{
		&c, &absent, &clusterv1alpha1.ClusterList{Items: []clusterv1alpha1.Cluster{{}, failing}}, &fleetv1.AbsentClusterList{Items: []fleetv1.AbsentCluster{absent}},
	} {
		before := stored.DeepCopyObject()
		shown := Object(stored).DeepCopyObject()
		if text, _ := json.Marshal(shown); strings.Contains(string(text), "s3cret") || !strings.Contains(string(text), `"note":"kept"`) {
			t.Errorf("a %T shows as %s", stored, text)
		}
		Restore(shown, stored)
		if meta, _ := partsOf(stored); !reflect.DeepEqual(stored, before) || meta != nil && !reflect.DeepEqual(shown, before) {
			t.Errorf("%v became %v, and came back as %v", before, stored, shown)
		}
	}
	if plain := (&clusterv1alpha1.ClusterList{Items: make([]clusterv1alpha1.Cluster, 2)}); Object(plain) != plain {
		t.Error("a list with nothing to hide was copied")
	}
}

func TestSecretsShowOnlyWhichValuesDiffer(t *testing.T) {
	var secrets Secrets
	var got []any
	for _, value := range []string{"a", "b", "a"} {
		data := map[string]any{"key": value}
		secrets.Hide(map[string]any{"data": data})
		got = append(got, data["key"])
	}
	if want := []any{"(hidden value 1)", "(hidden value 2)", "(hidden value 1)"}; !reflect.DeepEqual(got, want) {
		t.Errorf("got %q", got)
	}
}
