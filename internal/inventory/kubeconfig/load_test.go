package kubeconfig

import "testing"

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
