// Package redact is the one place that knows where credentials are in text and objects, and takes
// them out. Whatever shows, logs or records such a thing passes it through here. No function changes its input
// unless it says so.
package redact

import (
	"bytes"
	"regexp"
	"strings"

	"github.com/fleetgate/fleetgate/api/fleet"
)

// urlLogin also matches a password with a slash in it, but not a port and then a path with NAME@CLUSTER.
var urlLogin = regexp.MustCompile(`://(?:[^\s"/]*|[^\s"/:\[]*:(?:[^\s"/]*[^\d\s"/][^\s"/]*)/[^\s"]*)@`)

// Text takes the user and password out of each URL in a message, even out of one that does not parse.
func Text(message string) string {
	if !strings.Contains(message, "@") {
		return message
	}
	return urlLogin.ReplaceAllString(message, "://")
}

// URL puts fleet.Redacted in place of the login and the query of the one URL in a field. It need not parse.
func URL(raw string) string {
	scheme, rest := "", raw
	if i := strings.Index(raw, "://"); i >= 0 && !strings.ContainsAny(raw[:i], ":@?#") {
		scheme, rest = raw[:i+len("://")], raw[i+len("://"):]
	}
	login, query := strings.LastIndexByte(rest, '@'), strings.IndexAny(rest, "?#")
	if 0 <= query && query < login { // either may be inside the other
		return scheme + fleet.Redacted + "@"
	}
	if query >= 0 {
		rest = rest[:query] + "?" + fleet.Redacted
	}
	if login >= 0 {
		rest = fleet.Redacted + rest[login:]
	}
	return scheme + rest
}

// IsRedactedURL reports whether a URL has fleet.Redacted where URL puts it.
func IsRedactedURL(raw string) bool {
	return strings.Contains(raw, "://"+fleet.Redacted+"@") || strings.HasSuffix(raw, "?"+fleet.Redacted)
}

// Address returns a URL as a listing shows it: with nothing in place of its login and query.
func Address(raw string) string {
	return strings.TrimSuffix(strings.Replace(URL(raw), fleet.Redacted+"@", "", 1), "?"+fleet.Redacted)
}

var proxyWithLogin = regexp.MustCompile(`proxyURL\\*"?:\s*\\*"?[^\s"]*[@?#]`)

// MayHoldLogin reports whether encoded Clusters, or a patch of one, have a proxy header or a URL with a
// login. It goes by the text, so that it also finds the copies that tools keep in annotations.
func MayHoldLogin(encoded []byte) bool {
	return bytes.Contains(encoded, []byte("proxyHeader")) || urlLogin.Match(encoded) || proxyWithLogin.Match(encoded)
}
