package clientconfig

import (
	"fmt"
	"os"
	"reflect"
	"slices"
	"time"

	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/fleetgate/fleetgate/internal/datadir"
	"github.com/fleetgate/fleetgate/internal/pki"
	"github.com/fleetgate/fleetgate/internal/server/auth"
)

const (
	credentialLife = 365 * 24 * time.Hour
	renewAfter     = 30 * 24 * time.Hour
)

// Admin is the administrator's kubeconfig file. It is not safe for concurrent use.
type Admin struct {
	path      string
	authority *pki.Authority

	credential pki.Pair
	issued     time.Time
	// What the file holds, if current is set.
	current  bool
	endpoint Endpoint
	clusters []string
}

// NewAdmin returns the Admin for the file at path, whose credential comes from authority.
func NewAdmin(path string, authority *pki.Authority) *Admin {
	return &Admin{path: path, authority: authority}
}

// Update writes the file if it is missing, if the endpoint or the clusters have changed,
// or if its credential is due for renewal.
func (a *Admin) Update(endpoint Endpoint, clusters []string) error {
	if time.Since(a.issued) > renewAfter {
		credential, err := a.authority.Client(auth.AdminName, []string{user.SystemPrivilegedGroup}, credentialLife)
		if err != nil {
			return err
		}
		// Round drops the monotonic reading, which stands still while a laptop sleeps.
		a.credential, a.issued, a.current = credential, time.Now().Round(0), false
	}
	if a.current && reflect.DeepEqual(endpoint, a.endpoint) && slices.Equal(clusters, a.clusters) {
		if _, err := os.Stat(a.path); err == nil {
			return nil
		}
	}

	config := Contents{
		Endpoint:   endpoint,
		User:       auth.AdminName,
		Credential: &clientcmdapi.AuthInfo{ClientCertificateData: a.credential.Cert, ClientKeyData: a.credential.Key},
		Clusters:   clusters,
	}.Config()
	if previous, err := clientcmd.LoadFromFile(a.path); err == nil { // a missing or broken file has nothing to keep
		keepChoices(config, previous)
	}
	data, err := clientcmd.Write(*config)
	if err == nil {
		err = datadir.WriteFile(a.path, data)
	}
	if err != nil {
		return fmt.Errorf("write %s: %w", a.path, err)
	}
	a.current, a.endpoint, a.clusters = true, endpoint, clusters
	return nil
}

// keepChoices carries over what "kubectl config" set: the current context and the namespaces.
func keepChoices(config, previous *clientcmdapi.Config) {
	for name, context := range config.Contexts {
		if old := previous.Contexts[name]; old != nil {
			context.Namespace = old.Namespace
		}
	}
	if config.Contexts[previous.CurrentContext] != nil {
		config.CurrentContext = previous.CurrentContext
	}
}
