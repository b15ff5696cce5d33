package member

import (
	"encoding/base64"
	"encoding/json"
	"strings"
	"time"
)

// A Credential is the public part of something that the gateway reaches a member with, and that can expire.
type Credential struct {
	// Name says what it is, as in "client certificate".
	Name string
	// Certificates is PEM, and nil for a token. It may have other blocks too, even a key, so it must not be shown as it is.
	Certificates []byte
	// Subject and Expires are those that a token states.
	Subject string
	Expires time.Time
}

// Credentials returns those that somebody has to renew, and so leaves out what a plugin or an OIDC issuer gives.
// known is false if the member's credentials could not be loaded.
func (m *Member) Credentials() (all []Credential, known bool) {
	conn := m.actual.Load().Conn
	if conn == nil {
		return nil, false
	}
	ls := conn.links.Load()
	for prefix, l := range map[string]*link{"": ls.stored, "impersonator's ": ls.impersonator} {
		if l == nil {
			continue
		}
		cred := l.current.Load()
		if cred == nil {
			return nil, false
		}
		if len(cred.ca) > 0 && l == ls.stored {
			all = append(all, Credential{Name: "certificate authority", Certificates: cred.ca})
		}
		if usesPlugin(l.config) {
			continue
		}
		if len(cred.cert) > 0 {
			all = append(all, Credential{Name: prefix + "client certificate", Certificates: cred.cert})
		}
		renewed := loginOf(l.config) != nil && loginOf(l.config).Renews()
		if subject, end := cred.tokenClaims(); !end.IsZero() && !renewed {
			all = append(all, Credential{Name: prefix + "token", Subject: subject, Expires: end})
		}
	}
	return all, true
}

// tokenClaims returns the subject and the expiry of a token that is a JWT, and otherwise zero values.
func (c credential) tokenClaims() (subject string, end time.Time) {
	var claims struct {
		Subject string  `json:"sub"`
		Expiry  float64 `json:"exp"`
	}
	if parts := strings.Split(c.authorization, "."); len(parts) == 3 {
		if data, err := base64.RawURLEncoding.DecodeString(parts[1]); err == nil && json.Unmarshal(data, &claims) == nil && claims.Expiry > 0 {
			return claims.Subject, time.Unix(int64(claims.Expiry), 0)
		}
	}
	return "", time.Time{}
}
