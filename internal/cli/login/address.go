package login

import (
	"fmt"
	"net/url"
	"strings"

	"github.com/fleetgate/fleetgate/internal/redact"
)

// Address is a gateway's URL in its one spelling: https, a host in lower case, and a port unless that is 443.
type Address string

// ParseAddress reads the URL that a user has typed.
func ParseAddress(typed string) (Address, error) {
	u, err := url.Parse(typed)
	switch shown := redact.URL(typed); {
	case !strings.Contains(typed, "://"):
		return "", fmt.Errorf("%q has no scheme; start the gateway's URL with https://", shown)
	case err != nil || u.Hostname() == "":
		return "", fmt.Errorf("%q is not a URL; give one like https://fleet.example.com:8443", shown)
	case u.Scheme != "https":
		return "", fmt.Errorf("%q would not protect your token; a gateway's URL starts with https://", shown)
	case u.User != nil || strings.Trim(u.Path, "/") != "" || u.RawQuery != "" || u.Fragment != "":
		return "", fmt.Errorf("%q is more than a gateway's address; give only %s", shown, origin(u))
	}
	return origin(u), nil
}

func origin(u *url.URL) Address {
	return Address(u.Scheme + "://" + strings.TrimSuffix(strings.ToLower(u.Host), ":443"))
}

// serves reports whether a URL leads to the server at a.
func (a Address) serves(raw string) bool {
	u, err := url.Parse(raw)
	return err == nil && origin(u) == a
}
