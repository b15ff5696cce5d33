package kubeconfig

import (
	"fmt"
	"os"
	"reflect"
	"slices"
	"time"

	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/fleetgate/fleetgate/internal/registry/datadir"
	"github.com/fleetgate/fleetgate/internal/server/pki"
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

// NewAdmin returns the keeper of the file at path, whose credential comes from authority.
func NewAdmin(path string, authority *pki.Authority) *Admin {
	return &Admin{path: path, authority: authority}
}

// Update writes the file if it is missing, if the endpoint or the clusters have changed,
// or if its credential is due for renewal.
func (a *Admin) Update(endpoint Endpoint, clusters []string) error {
	if time.Since(a.issued) > renewAfter {
		credential, err := a.authority.Client(adminName, []string{user.SystemPrivilegedGroup}, credentialLife)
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

	previous, err := clientcmd.LoadFromFile(a.path)
	if err != nil {
		previous = clientcmdapi.NewConfig() // a missing or broken file has nothing to keep
	}
	data, err := clientcmd.Write(*build(endpoint, a.credential, clusters, previous))
	if err == nil {
		err = datadir.WriteFile(a.path, data)
	}
	if err != nil {
		return fmt.Errorf("write %s: %w", a.path, err)
	}
	a.current, a.endpoint, a.clusters = true, endpoint, clusters
	return nil
}
