package tunnel

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// Kind is the first part of a token. It is signed too, so that no token passes for another kind.
type Kind string

const (
	// Invitation lets one agent join.
	Invitation Kind = "fg1"
	// Identity opens one cluster's tunnel.
	Identity Kind = "fga1"

	maxTokenBytes = 2048
)

var (
	// ErrMalformed means that the text is not a whole token of the kind asked for.
	ErrMalformed = errors.New("the token is damaged or incomplete")
	// ErrForeign means that another key signed the token, or that it was changed.
	ErrForeign = errors.New("the token was not issued by this gateway")
)

// Claims are the content of a token.
type Claims struct {
	// Cluster and UID are those of the Cluster, so a later one of the same name is not meant.
	Cluster string    `json:"c"`
	UID     types.UID `json:"u"`
	Expires int64     `json:"e"`

	// The rest are set in an Invitation. Gateway and Pin are those of a Trust.
	Nonce   string `json:"n,omitempty"`
	Gateway string `json:"g,omitempty"`
	Pin     string `json:"p,omitempty"`
	// By stands for the user who had it issued, and Issued is when.
	By     string `json:"b,omitempty"`
	Issued int64  `json:"i,omitempty"`
}

// Expiry returns Expires as a time.
func (c Claims) Expiry() time.Time { return time.Unix(c.Expires, 0).UTC() }

// Key signs and verifies tokens.
type Key []byte

// Sign returns a token.
func (k Key) Sign(kind Kind, c Claims) string {
	content, _ := json.Marshal(c) // strings and numbers always encode
	signed := string(kind) + "." + base64.RawURLEncoding.EncodeToString(content)
	return signed + "." + k.signature(signed)
}

func (k Key) signature(signed string) string {
	mac := hmac.New(sha256.New, k)
	mac.Write([]byte(signed))
	return base64.RawURLEncoding.EncodeToString(mac.Sum(nil))
}

// Verify returns the claims of a token that k signed. They may have expired.
func (k Key) Verify(kind Kind, token string) (Claims, error) {
	c, err := Read(kind, token)
	if err != nil {
		return Claims{}, err
	}
	i := strings.LastIndexByte(token, '.')
	if !hmac.Equal([]byte(token[i+1:]), []byte(k.signature(token[:i]))) {
		return Claims{}, ErrForeign
	}
	return c, nil
}

// Read returns what a token says, without checking its signature.
func Read(kind Kind, token string) (Claims, error) {
	parts := strings.SplitN(token, ".", 3)
	if len(token) > maxTokenBytes || len(parts) != 3 || parts[0] != string(kind) {
		return Claims{}, ErrMalformed
	}
	var c Claims
	content, err := base64.RawURLEncoding.DecodeString(parts[1])
	signature, signatureErr := base64.RawURLEncoding.DecodeString(parts[2])
	if err != nil || signatureErr != nil || len(signature) != sha256.Size || strings.ContainsAny(token, "\r\n") || json.Unmarshal(content, &c) != nil || c.Cluster == "" {
		return Claims{}, ErrMalformed
	}
	return c, nil
}
