package fleet

import "testing"

func TestAddress(t *testing.T) {
	for _, tc := range []struct{ endpoint, proxy, want string }{
		{"https://API.Example.test.:443/", "", "https://api.example.test"},
		{"HTTP://api.example.test:80", "", "http://api.example.test"},
		{"https://api.example.test:80", "", "https://api.example.test:80"},
		{"https://me:secret@api.example.test:6443/k8s/C%2D1//?a=b", "", "https://api.example.test:6443/k8s/C-1"},
		{"https://[0:0::1]:6443", "", "https://[::1]:6443"},
		{"https://[::ffff:127.0.0.1]:6443", "", "https://127.0.0.1:6443"},
		{"https://127.0.0.1:6443", "socks5://me:secret@Bastion.test:1080/", "https://127.0.0.1:6443 via socks5://bastion.test"},
		{"", "http://proxy.test", ""},
		{"https://", "", ""},
	} {
		if got := Address(tc.endpoint, tc.proxy); got != tc.want {
			t.Errorf("%q through %q: got %q, want %q", tc.endpoint, tc.proxy, got, tc.want)
		}
	}
}
