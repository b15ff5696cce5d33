// Package validation holds the rules that the gateway's stored kinds must meet.
package validation

import (
	"net/url"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/fleetgate/fleetgate/internal/redact"
)

// invalid turns the messages of a library check into errors at path.
func invalid(path *field.Path, value string, messages []string) field.ErrorList {
	var errs field.ErrorList
	for _, message := range messages {
		errs = append(errs, field.Invalid(path, value, message))
	}
	return errs
}

// oneOf checks a required field that has one of a few values. rule is the message for an empty one.
func oneOf[T ~string](path *field.Path, value T, rule string, supported ...T) field.ErrorList {
	if value == "" {
		return field.ErrorList{field.Required(path, rule)}
	} else if !slices.Contains(supported, value) {
		return field.ErrorList{field.NotSupported(path, value, supported)}
	}
	return nil
}

// badURL returns the error for an invalid URL. It does not quote a value that may hold a login or a token.
func badURL(path *field.Path, raw, rule string) field.ErrorList {
	if redact.URL(raw) != raw {
		return field.ErrorList{field.Invalid(path, field.OmitValueType{}, rule)}
	}
	return field.ErrorList{field.Invalid(path, raw, rule)}
}

// hostURL parses raw, which must have a host and one of the schemes.
func hostURL(path *field.Path, raw string, schemes ...string) (*url.URL, field.ErrorList) {
	u, err := url.Parse(raw)
	if err != nil || u.Hostname() == "" || !slices.Contains(schemes, u.Scheme) {
		return nil, badURL(path, raw, "must be a URL of the form SCHEME://HOST[:PORT], where SCHEME is one of "+strings.Join(schemes, ", "))
	}
	return u, nil
}
