package hubsources

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"k8s.io/client-go/dynamic"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/internal/inventory/source"
)

const (
	velaPrefix          = "cluster.core.oam.dev"
	velaCredentialLabel = velaPrefix + "/cluster-credential-type"
	velaEndpointLabel   = velaPrefix + "/cluster-endpoint-type"
	velaAliasAnnotation = velaPrefix + "/cluster-alias"
)

// kubeVelaReader lists KubeVela's cluster Secrets. If OCM is followed too, one without an endpoint
// takes it from the ManagedCluster of its name.
func kubeVelaReader(hub dynamic.Interface, o Options, g *guard) reader {
	secrets := newSecretInformer[secretBody](hub, o.KubeVelaNamespace, velaCredentialLabel, "")
	managed := newManagedClusterInformer(hub)
	r := readerOf(secrets, func(s *secret) source.Entry {
		return kubeVelaEntry(s, managed.get("", s.Name), o.KubeVelaUnverified, g)
	})
	if slices.Contains(o.Names, ocm) {
		r.informers = append(r.informers, managed)
	}
	return r
}

func kubeVelaEntry(s *secret, managed *managedCluster, unverified bool, g *guard) source.Entry {
	entry := source.Entry{ID: s.key(), Name: s.Name, Alias: shortAlias(s.Annotations[velaAliasAnnotation]), Labels: userLabels(s.Labels, velaPrefix)}
	data := s.body.Data
	c := connection{Endpoint: string(data["endpoint"]), Proxy: string(data["proxy-url"]), keys: keys{
		endpoint: `the key "endpoint"`, proxy: `the key "proxy-url"`, ca: `the key "ca.crt"`,
		token: `the key "token"`, cert: `the key "tls.crt"`, key: `the key "tls.key"`,
	}}
	ca, hasCA := data["ca.crt"]
	if other, set := data["ca"]; set && !hasCA {
		ca, hasCA, c.keys.ca = other, true, `the key "ca"`
	}
	c.CA = ca
	refusal := kubeVelaCredential(&c, &entry, s, g)

	tunnelled := s.Labels[velaEndpointLabel] == "ClusterProxy"
	switch {
	case (tunnelled || c.Endpoint == "") && managed != nil:
		if err := reachManaged(&c, &entry, managed); err != nil {
			refusal = fmt.Errorf(`it has no usable key "endpoint", and its ManagedCluster cannot stand in: %w`, err)
		}
	case tunnelled:
		refusal = errors.New("the label " + velaEndpointLabel + ` is ClusterProxy, whose tunnel the gateway lacks; set it to Const and add the key "endpoint"`)
	default:
		// This is how KubeVela records a cluster that it joined without verification.
		c.Insecure = unverified && !hasCA
	}
	return s.complete("Secret", entry, c, refusal)
}

// kubeVelaCredential reads only the keys of the type that the Secret's label names.
func kubeVelaCredential(c *connection, entry *source.Entry, s *secret, g *guard) (err error) {
	data, credentialType := s.body.Data, s.Labels[velaCredentialLabel]
	switch credentialType {
	case clusterv1alpha1.CredentialServiceAccountToken:
		c.Token = string(data["token"])
	case clusterv1alpha1.CredentialX509Certificate:
		c.Cert, c.Key, c.keys.token = data["tls.crt"], data["tls.key"], c.keys.cert
	case clusterv1alpha1.CredentialDynamic:
		var asked clientcmdapi.ExecConfig
		if json.Unmarshal(data["exec"], &asked) != nil {
			err = errors.New(`the key "exec" is missing, or is not JSON with a command`)
		} else {
			c.Exec, err = g.admit(`the key "exec"`, asked)
		}
	default:
		return fmt.Errorf("the label %s is %q; use ServiceAccountToken, X509Certificate or Dynamic", velaCredentialLabel, credentialType)
	}
	entry.CredentialType = credentialType
	return err
}
