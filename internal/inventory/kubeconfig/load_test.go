package kubeconfig

import (
	"strings"
	"testing"
)

func TestWithoutLogins(t *testing.T) {
	for message, want := range map[string]string{
		`parse "ftp://me:s3cret@host:1": bad`:             `parse "ftp://host:1": bad`,
		`https://me:s3@cret@host and http://s3cret@other`: `https://host and http://other`,
		`parse "http://me:s3/cret@host"`:                  `parse "http://host"`,
		`Get "https://host:8443/fleet/api/pods/web@east"`: `Get "https://host:8443/fleet/api/pods/web@east"`,
		`Get "https://[::1]:8443/fleet/pods/web@east"`:    `Get "https://[::1]:8443/fleet/pods/web@east"`,
	} {
		if got := WithoutLogins(message); got != want {
			t.Errorf("%s: got %s", message, got)
		}
	}
}

func TestJoinedKubeconfigsAreRefused(t *testing.T) {
	const one = "kind: Config\ncontexts:\n- {name: a, context: {cluster: a}}\n"
	for _, between := range []string{"", "---\n"} {
		if _, err := parse("/config", []byte(one+between+one)); err == nil || !strings.Contains(err.Error(), "several kubeconfigs") {
			t.Errorf("joined by %q: got %v", between, err)
		}
	}
}
