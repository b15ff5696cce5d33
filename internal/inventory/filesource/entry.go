package filesource

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/inventory/source"
	"github.com/fleetgate/fleetgate/internal/textfile"
)

const ifClone = `give its cluster or context in the kubeconfig "extensions: [{name: ` + fleet.CloneKey + `, extension: NAME}]"`

func newEntry(config *clientcmdapi.Config, name string, files textfile.Files) source.Entry {
	context := config.Contexts[name]
	entry := source.Entry{ID: context.LocationOfOrigin + "#" + name, Name: name, IfClone: ifClone}
	if err := connect(&entry, config, context, files); err != nil {
		entry.Config = nil
		entry.Problem = fmt.Sprintf("context %q in %s: %v", name, context.LocationOfOrigin, err)
		entry.Fingerprint = entry.Problem
	}
	return entry
}

// connect fills in the connection and the fingerprint of an entry, or says why its context is unusable.
func connect(entry *source.Entry, config *clientcmdapi.Config, context *clientcmdapi.Context, files textfile.Files) error {
	cluster := config.Clusters[context.Cluster].DeepCopy()
	if cluster == nil {
		return fmt.Errorf("its cluster %q is not defined", context.Cluster)
	}
	if cluster.Server == "" {
		return errors.New("its cluster has no server")
	}
	if !strings.Contains(cluster.Server, "://") {
		cluster.Server = "https://" + cluster.Server
	}
	entry.Insecure = cluster.InsecureSkipTLSVerify
	if _, err := entry.SetAddress(cluster.Server, "its server", cluster.ProxyURL, "its proxy-url"); err != nil {
		return err
	}
	clone, err := cloneOf(context, cluster)
	if err != nil {
		return err
	}
	entry.Clone = clone
	ca, err := fileOrData("certificate-authority", cluster.CertificateAuthority, cluster.CertificateAuthorityData, files)
	if err != nil {
		return err
	}
	cluster.CertificateAuthority, cluster.CertificateAuthorityData = "", ca
	if cluster.InsecureSkipTLSVerify && len(ca) > 0 {
		return errors.New("it has both insecure-skip-tls-verify and a certificate authority; remove one")
	}

	// Like kubectl, send no credential over plain HTTP.
	user := clientcmdapi.NewAuthInfo()
	if context.AuthInfo != "" && !strings.HasPrefix(entry.Endpoint, "http://") {
		user = config.AuthInfos[context.AuthInfo].DeepCopy()
		if user == nil {
			return fmt.Errorf("its user %q is not defined", context.AuthInfo)
		}
		if err := prepareUser(user, files); err != nil {
			return err
		}
	}

	content, err := json.Marshal([]any{cluster, user, clone})
	if err != nil {
		return errors.New("it has an extension that cannot be read")
	}
	sum := sha256.Sum256(content)
	entry.Fingerprint = hex.EncodeToString(sum[:])

	entry.Config, err = clientcmd.NewNonInteractiveClientConfig(clientcmdapi.Config{
		Clusters:  map[string]*clientcmdapi.Cluster{context.Cluster: cluster},
		AuthInfos: map[string]*clientcmdapi.AuthInfo{context.AuthInfo: user},
		Contexts:  map[string]*clientcmdapi.Context{"only": context},
	}, "only", &clientcmd.ConfigOverrides{}, nil).ClientConfig()
	return err
}

// cloneOf returns the name that the context, or else its cluster, gives a clone. It may be empty.
func cloneOf(context *clientcmdapi.Context, cluster *clientcmdapi.Cluster) (name string, _ error) {
	extension, set := context.Extensions[fleet.CloneKey]
	if !set {
		extension, set = cluster.Extensions[fleet.CloneKey]
	}
	if !set {
		return "", nil
	}
	if value, ok := extension.(*runtime.Unknown); ok && json.Unmarshal(value.Raw, &name) != nil {
		name = string(value.Raw) // a name that YAML takes for a number
	}
	if err := fleet.CheckClone(name); err != nil {
		return "", fmt.Errorf("its extension %w", err)
	}
	return name, nil
}

// prepareUser checks the user and keeps its plugin away from the terminal. Its files stay out of the
// fingerprint: the connection reads them itself, so that a rotation ends no stream.
func prepareUser(user *clientcmdapi.AuthInfo, files textfile.Files) error {
	if _, err := fileOrData("client-certificate", user.ClientCertificate, user.ClientCertificateData, files); err != nil {
		return err
	}
	if _, err := fileOrData("client-key", user.ClientKey, user.ClientKeyData, files); err != nil {
		return err
	}
	if _, err := fileOrData("tokenFile", user.TokenFile, nil, files); err != nil {
		if user.Token == "" {
			return err
		}
		user.TokenFile = "" // as in kubectl, the token stands in for the file
	}
	if user.Exec != nil {
		const group = "client.authentication.k8s.io"
		if v := user.Exec.APIVersion; v != group+"/v1" && v != group+"/v1beta1" {
			return fmt.Errorf("its exec plugin has apiVersion %q; write the kubeconfig again with a tool that uses %s/v1 or v1beta1", v, group)
		}
		user.Exec.InteractiveMode = clientcmdapi.NeverExecInteractiveMode
	}
	if provider := user.AuthProvider; provider != nil && provider.Name != "oidc" {
		return fmt.Errorf("its auth-provider %q is not supported; use the provider's exec plugin", provider.Name)
	}
	return nil
}

func fileOrData(field, path string, data []byte, files textfile.Files) ([]byte, error) {
	if path == "" {
		return data, nil
	}
	if len(data) > 0 {
		return nil, fmt.Errorf("it has both %s and %s-data; remove one", field, field)
	}
	data, err := readNonBlank(files, path)
	if err != nil {
		return nil, fmt.Errorf("%s %s: %w", field, path, err)
	}
	return data, nil
}
