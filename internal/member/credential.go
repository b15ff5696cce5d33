package member

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc" // the one auth-provider that kubectl still has
	"k8s.io/client-go/rest"

	"github.com/fleetgate/fleetgate/internal/textfile"
)

// fileInterval is how long the content of a token, certificate or CA file is trusted to be current.
const fileInterval = 2 * time.Second

// credential is what a rest.Config, its files and its plugin amount to at one moment.
type credential struct {
	authorization string
	cert, key, ca []byte
	// renewAt and expires are zero for never.
	renewAt, expires time.Time
}

func (c credential) sameCertificates(other credential) bool {
	return bytes.Equal(c.cert, other.cert) && bytes.Equal(c.key, other.key) && bytes.Equal(c.ca, other.ca)
}

func usesFiles(config *rest.Config) bool {
	return config.BearerTokenFile != "" || config.CertFile != "" || config.KeyFile != "" || config.CAFile != ""
}

// usesPlugin follows kubectl, where any other credential takes the place of the plugin.
func usesPlugin(config *rest.Config) bool {
	return config.ExecProvider != nil && config.BearerToken == "" && config.BearerTokenFile == "" &&
		config.Username == "" && config.CertFile == "" && len(config.CertData) == 0
}

func credentialSource(config *rest.Config) string {
	if usesPlugin(config) {
		return fmt.Sprintf("the credential plugin %q", config.ExecProvider.Command)
	}
	return "the disk with the credential's files"
}

func loadCredential(ctx context.Context, config *rest.Config, pluginTimeout time.Duration) (credential, error) {
	var cred credential
	var token []byte
	for _, part := range []struct {
		what, file string
		inline     []byte
		into       *[]byte
		fileWins   bool
	}{
		{"token", config.BearerTokenFile, []byte(config.BearerToken), &token, true},
		{"client certificate", config.CertFile, config.CertData, &cred.cert, false},
		{"client key", config.KeyFile, config.KeyData, &cred.key, false},
		{"certificate authority", config.CAFile, config.CAData, &cred.ca, false},
	} {
		*part.into = part.inline
		if part.file == "" || len(part.inline) > 0 && !part.fileWins {
			continue
		}
		data, err := textfile.Read(part.file)
		if err != nil {
			return credential{}, fmt.Errorf("read the %s: %w", part.what, err)
		}
		if len(bytes.TrimSpace(data)) == 0 {
			return credential{}, fmt.Errorf("the %s file %s is empty", part.what, part.file)
		}
		*part.into = data
		cred.renewAt = time.Now().Add(fileInterval)
	}

	if usesPlugin(config) {
		status, err := runPlugin(ctx, config, pluginTimeout)
		if err != nil {
			return credential{}, fmt.Errorf("%s %w", credentialSource(config), err)
		}
		token, cred.cert, cred.key = []byte(status.Token), []byte(status.ClientCertificateData), []byte(status.ClientKeyData)
		cred.renewAt = time.Time{}
		if status.ExpirationTimestamp != nil {
			cred.expires = status.ExpirationTimestamp.Time
			left := time.Until(cred.expires)
			cred.renewAt = time.Now().Add(max(left-min(left/3, time.Minute), renewPause))
		}
	}

	if bearer := strings.TrimSpace(string(token)); bearer != "" {
		cred.authorization = "Bearer " + bearer
	} else if config.Username != "" {
		cred.authorization = "Basic " + base64.StdEncoding.EncodeToString([]byte(config.Username+":"+config.Password))
	}
	if !httpguts.ValidHeaderFieldValue(cred.authorization) {
		return credential{}, errors.New("the token has a line break or a control character in it; give the token alone, without comments")
	}
	return cred, nil
}

func authProvider(config *rest.Config) (rest.AuthProvider, error) {
	if config.AuthProvider == nil {
		return nil, nil
	}
	settings := *config.AuthProvider
	settings.Config = maps.Clone(settings.Config)
	// client-go keeps one provider per address; two users of one cluster must not share theirs.
	address := fmt.Sprintf("%s#%x", config.Host, sha256.Sum256(fmt.Append(nil, settings.Config)))
	provider, err := rest.GetAuthProvider(address, &settings, keepInMemory{})
	if err != nil {
		return nil, fmt.Errorf("the auth-provider %q cannot be used; use an exec plugin: %w", settings.Name, err)
	}
	return provider, nil
}

// keepInMemory stops a provider from writing refreshed tokens to the operator's kubeconfig.
type keepInMemory struct{}

func (keepInMemory) Persist(map[string]string) error { return nil }
