package hubsources

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/url"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/fleetgate/fleetgate/internal/inventory/source"
)

const (
	argoTypeLabel = "argocd.argoproj.io/secret-type"
	argoOwnServer = "https://kubernetes.default.svc"
)

// argoConfig is the key "config" of a cluster Secret.
type argoConfig struct {
	BearerToken        string `json:"bearerToken"`
	Username           string `json:"username"`
	Password           string `json:"password"`
	ProxyURL           string `json:"proxyUrl"`
	DisableCompression bool   `json:"disableCompression"`
	TLS                struct {
		Insecure   bool   `json:"insecure"`
		ServerName string `json:"serverName"`
		CA         []byte `json:"caData"`
		Cert       []byte `json:"certData"`
		Key        []byte `json:"keyData"`
	} `json:"tlsClientConfig"`
	AWS *struct {
		ClusterName string `json:"clusterName"`
		RoleARN     string `json:"roleARN"`
		Profile     string `json:"profile"`
	} `json:"awsAuthConfig"`
	Exec *struct {
		Command            string            `json:"command"`
		Args               []string          `json:"args"`
		Env                map[string]string `json:"env"`
		APIVersion         string            `json:"apiVersion"`
		ProvideClusterInfo bool              `json:"provideClusterInfo"`
		Config             json.RawMessage   `json:"config"`
	} `json:"execProviderConfig"`
}

func argoCDReader(hub dynamic.Interface, namespace string, g *guard) reader {
	secrets := newSecretInformer[secretBody](hub, namespace, argoTypeLabel+"=cluster", "")
	return readerOf(secrets, func(s *secret) source.Entry { return argoCDEntry(s, g) })
}

func argoCDEntry(s *secret, g *guard) source.Entry {
	data := s.body.Data
	name := cmp.Or(strings.TrimSpace(string(data["name"])), s.Name)
	if u, err := url.Parse(name); err == nil && u.Host != "" {
		name = u.Host + u.Path // Argo CD names a cluster by its URL, which may hold a password
	}
	name = shortAlias(name)
	entry := source.Entry{ID: s.key() + "#" + name, Name: name, Labels: userLabels(s.Labels, argoTypeLabel)}

	var config argoConfig
	var refusal error
	if raw := data["config"]; len(raw) > 0 && json.Unmarshal(raw, &config) != nil {
		refusal = errors.New(`the key "config" is not the JSON of an Argo CD cluster, with certificates in base64`)
	}
	c := connection{
		Endpoint: string(data["server"]), Proxy: config.ProxyURL, NoCompression: config.DisableCompression,
		Insecure: config.TLS.Insecure, ServerName: config.TLS.ServerName, CA: config.TLS.CA,
		keys: keys{
			endpoint: `the key "server"`, proxy: "config.proxyUrl", token: "config.bearerToken",
			ca: "config.tlsClientConfig.caData", cert: "config.tlsClientConfig.certData", key: "config.tlsClientConfig.keyData",
		},
	}
	if refusal == nil {
		refusal = config.credential(&c, g)
	}
	if refusal == nil && !c.hasCredential() && strings.TrimRight(c.Endpoint, "/") == argoOwnServer {
		// A Secret never gets to use the gateway's own credential.
		refusal = errors.New("it stands for Argo CD's own cluster and has no config.bearerToken; add the hub with --inventory local")
	}
	return s.complete("Secret", entry, c, refusal)
}

func (config *argoConfig) credential(c *connection, g *guard) (err error) {
	switch aws, plugin := config.AWS, config.Exec; {
	case aws != nil:
		args := []string{"aws", "--cluster-name", aws.ClusterName}
		if aws.RoleARN != "" {
			args = append(args, "--role-arn", aws.RoleARN)
		}
		if aws.Profile != "" {
			args = append(args, "--profile", aws.Profile)
		}
		c.Exec, err = g.admit("config.awsAuthConfig", clientcmdapi.ExecConfig{Command: "argocd-k8s-auth", Args: args})
	case plugin != nil:
		asked := clientcmdapi.ExecConfig{
			Command: plugin.Command, Args: plugin.Args, Env: envList(plugin.Env),
			APIVersion: plugin.APIVersion, ProvideClusterInfo: plugin.ProvideClusterInfo,
		}
		c.ExecInput = plugin.Config
		if len(plugin.Config) > 0 {
			asked.Config = &runtime.Unknown{Raw: plugin.Config}
		}
		c.Exec, err = g.admit("config.execProviderConfig", asked)
	default:
		c.Token, c.Username, c.Password = config.BearerToken, config.Username, config.Password
		c.Cert, c.Key = config.TLS.Cert, config.TLS.Key
	}
	return err
}
