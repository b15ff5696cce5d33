package fleet

import (
	"fmt"
	"net/netip"
	"net/url"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

const (
	// IdentityAnnotation holds, as JSON, what the gateway knows of the cluster behind a mirror. It includes the fields of Identity.
	IdentityAnnotation = "fleetgate.dev/identity"

	// CloneKey tells a clone from the cluster that it was copied from. It is the name of an extension in a
	// kubeconfig, and of an annotation on an inventory's object or a Cluster. Its value names the clone.
	CloneKey = "fleetgate.dev/clone"
)

// Identity tells one cluster from another.
type Identity struct {
	// UID is that of the namespace kube-system. It is empty if the cluster has never shown it.
	UID string `json:"uid,omitempty"`
	// Address is the result of Address, and stands in where there is no UID.
	Address string `json:"address,omitempty"`
	// Clone is the value of CloneKey. Clusters that differ in it are never the same.
	Clone string `json:"clone,omitempty"`
}

// CheckClone returns why name cannot be the value of CloneKey, or nil. The error does not quote it.
func CheckClone(name string) error {
	if name == "" || len(validation.IsValidLabelValue(name)) > 0 {
		return fmt.Errorf("%s must be a name of at most 63 letters, digits, dashes and dots, such as staging", CloneKey)
	}
	return nil
}

// Address returns one spelling for all the ways to write a server's URL and the proxy that leads
// there, which may be empty. It holds no login, and is empty if endpoint is no URL.
func Address(endpoint, proxyURL string) string {
	server, err := url.Parse(endpoint)
	if err != nil || server.Hostname() == "" {
		return ""
	}
	address := origin(server) + (&url.URL{Path: strings.TrimRight(server.Path, "/")}).EscapedPath()
	if proxy, err := url.Parse(proxyURL); err == nil && proxy.Hostname() != "" {
		address += " via " + origin(proxy)
	}
	return address
}

func origin(u *url.URL) string {
	host := strings.TrimSuffix(strings.ToLower(u.Hostname()), ".")
	if ip, err := netip.ParseAddr(host); err == nil {
		host = ip.Unmap().String()
		if ip.Unmap().Is6() {
			host = "[" + host + "]"
		}
	}
	usual := map[string]string{"https": "443", "http": "80", "socks5": "1080"}
	if port := strings.TrimLeft(u.Port(), "0"); port != "" && port != usual[u.Scheme] {
		host += ":" + port
	}
	return u.Scheme + "://" + host
}

// Duplicate is an entry of a kubeconfig or an inventory that leads to a cluster which the fleet already has.
type Duplicate struct {
	// Cluster is the name that the fleet has for it.
	Cluster string `json:"cluster"`
	Source  string `json:"source"`
	Entry   string `json:"entry"`
	Address string `json:"address,omitempty"`
	// Problem says why the entry cannot be used or does not answer, if that is so.
	Problem string `json:"problem,omitempty"`
	// IfClone says how to make the entry a cluster of its own.
	IfClone string `json:"ifClone,omitempty"`
}
