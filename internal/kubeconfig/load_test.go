package kubeconfig

import (
	"strings"
	"testing"
)

func TestJoinedKubeconfigsAreRefused(t *testing.T) {
	const one = "kind: Config\ncontexts:\n- {name: a, context: {cluster: a}}\n"
	for _, between := range []string{"", "---\n"} {
		if _, err := Parse("/config", []byte(one+between+one)); err == nil || !strings.Contains(err.Error(), "several kubeconfigs") {
			t.Errorf("joined by %q: got %v", between, err)
		}
	}
}
