package hubsources

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	certutil "k8s.io/client-go/util/cert"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/inventory/source"
)

// connection is how an inventory says that a cluster is reached. It has no place for a file name.
type connection struct {
	Endpoint, Proxy, ServerName string
	Insecure, NoCompression     bool
	CA, Cert, Key               []byte
	Token, Username, Password   string
	Impersonate                 rest.ImpersonationConfig
	// Exec has passed the guard, or is the operator's own.
	Exec *clientcmdapi.ExecConfig
	// ExecInput is the JSON in Exec.Config, which the fingerprint would miss.
	ExecInput []byte

	keys keys
}

// keys are an inventory's names for the parts of a connection, for messages. within says where in the object they all are.
type keys struct{ within, endpoint, proxy, ca, token, cert, key string }

// complete gives the entry of o its connection, or else its problem: refusal, if not nil, or the first fault
// of o or c. Problems begin with the kind and name of o, and never quote a value.
func (o *object[T]) complete(kind string, entry source.Entry, c connection, refusal error) source.Entry {
	origin := kind + " " + o.key() + c.keys.within
	cloneErr := markClone(&entry, strings.ToLower(kind), &o.ObjectMeta)
	// Described even if refused, so that the merge rule can tell which cluster this is.
	config, err := c.describe(&entry)
	err = cmp.Or(refusal, cloneErr, err, c.check())
	if err != nil {
		entry.Problem = origin + ": " + err.Error()
		entry.Fingerprint = entry.Problem
		return entry
	}
	if len(c.CA) == 0 && !c.Insecure {
		entry.MissingCA = origin + ": " + c.keys.ca
	}
	config.Insecure, config.ServerName, config.DisableCompression = c.Insecure, c.ServerName, c.NoCompression
	if !c.Insecure {
		config.CAData = c.CA
	}
	config.CertData, config.KeyData = c.Cert, c.Key
	config.BearerToken, config.Username, config.Password = strings.TrimSpace(c.Token), c.Username, c.Password
	config.Impersonate, config.ExecProvider = c.Impersonate, c.Exec
	content, _ := json.Marshal(c) // strings and bytes always encode
	entry.Config, entry.Fingerprint = config, fmt.Sprintf("%x", sha256.Sum256(content))
	return entry
}

// describe puts the two URLs in entry, without any password, and returns a config that has just them.
func (c connection) describe(entry *source.Entry) (*rest.Config, error) {
	endpoint := strings.TrimRight(strings.TrimSpace(c.Endpoint), "/")
	if endpoint == "" {
		return nil, fmt.Errorf("%s is missing; set it to the URL of the cluster's API server", c.keys.endpoint)
	}
	proxy, err := entry.SetAddress(endpoint, c.keys.endpoint, strings.TrimSpace(c.Proxy), c.keys.proxy)
	entry.Insecure = c.Insecure
	config := &rest.Config{Host: entry.Endpoint}
	if proxy != nil {
		config.Proxy = http.ProxyURL(proxy)
	}
	return config, err
}

func (c connection) check() error {
	if len(c.CA) > 0 && !c.Insecure {
		if _, err := certutil.ParseCertsPEM(c.CA); err != nil {
			return fmt.Errorf("%s holds no PEM certificate", c.keys.ca)
		}
	}
	if len(c.Cert)+len(c.Key) == 0 {
		if !c.hasCredential() {
			return fmt.Errorf("%s is missing, so there is no credential", c.keys.token)
		}
		return nil
	}
	return errors.Join(checkPEM(c.keys.cert, c.Cert), checkPEM(c.keys.key, c.Key))
}

func (c connection) hasCredential() bool {
	return strings.TrimSpace(c.Token) != "" || c.Username != "" || len(c.Cert) > 0 || c.Exec != nil
}

func checkPEM(key string, data []byte) error {
	if block, _ := pem.Decode(data); block == nil {
		return fmt.Errorf("%s is missing, or is not PEM", key)
	}
	return nil
}

// markClone gives entry the name of a clone, if the object that it comes from has one.
func markClone(entry *source.Entry, kind string, object *metav1.ObjectMeta) error {
	var namespace string
	if object.Namespace != "" {
		namespace = "-n " + object.Namespace + " "
	}
	entry.IfClone = fmt.Sprintf(`run "kubectl %sannotate --overwrite %s %s %s=NAME" in the hub`, namespace, kind, object.Name, fleet.CloneKey)
	name, set := object.Annotations[fleet.CloneKey]
	if !set {
		return nil
	}
	if err := fleet.CheckClone(name); err != nil {
		return fmt.Errorf("the annotation %w", err)
	}
	entry.Clone = name
	return nil
}

// userLabels returns the labels without the gateway's own, and without those that begin with one of the
// prefixes.
func userLabels(labels map[string]string, prefixes ...string) map[string]string {
	prefixes = append(prefixes, "fleetgate.dev/")
	labels = maps.Clone(labels)
	maps.DeleteFunc(labels, func(key, _ string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
	})
	return labels
}

// shortAlias bounds free text, so that it cannot make a mirror too large to store.
func shortAlias(text string) string {
	const limit = 256
	return strings.ToValidUTF8(strings.TrimSpace(text[:min(len(text), limit)]), "")
}
