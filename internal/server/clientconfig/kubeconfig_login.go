package clientconfig

import (
	"maps"
	"slices"
	"strings"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/fleetgate/fleetgate/api/fleet"
)

// loginUser starts the name of the user entry of "fleetgate login".
const loginUser = "login"

// ForLogin returns the contents of a login, whose credential is a plugin or a token file. Its ID depends on nothing
// that can change, so the next login finds the same entries. If own has them, the prefix and the authority are theirs.
func ForLogin(url string, credential *clientcmdapi.AuthInfo, own *clientcmdapi.Config) Contents {
	c := Contents{Endpoint: Endpoint{URL: url}, User: loginUser, Credential: credential, ID: digest(loginUser, url, credential.TokenFile)[:idDigits]}
	for _, name := range slices.Backward(c.ownClusters(own)) {
		cluster := own.Clusters[name]
		if len(cluster.CertificateAuthorityData) > 0 {
			c.Endpoint.Trusted = cluster.CertificateAuthorityData
		}
		// A deleted context leaves its cluster behind.
		context := strings.TrimSuffix(name, c.suffix())
		if prefix, ok := strings.CutSuffix(context, fleet.ReadContext); ok && own.Contexts[context] != nil && own.Contexts[context].Cluster == name && cluster.Server == url+pathOf(fleet.ReadContext) {
			c.Prefix = prefix
		}
	}
	return c
}

// IsLogin reports whether c comes from ForLogin. A certificate for a user of the same name has no ID.
func (c Contents) IsLogin() bool { return c.User == loginUser && c.ID != "" }

// ownClusters returns, in order, the cluster entries that a login like c has written and that still lead to its gateway.
func (c Contents) ownClusters(file *clientcmdapi.Config) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(file.Clusters)), func(name string) bool {
		return !strings.HasSuffix(name, c.suffix()) || !strings.HasPrefix(file.Clusters[name].Server+"/", c.Endpoint.URL+"/")
	})
}

// Renew gives the entries of an earlier login the authority and the plugin of c, and reports whether file has any.
// Their other settings stay. It does nothing unless c is a login.
func (c Contents) Renew(file *clientcmdapi.Config) bool {
	if !c.IsLogin() {
		return false
	}
	clusters, user := c.ownClusters(file), file.AuthInfos[c.userEntry()]
	for _, name := range clusters {
		file.Clusters[name].CertificateAuthority, file.Clusters[name].CertificateAuthorityData = "", c.Endpoint.Trusted
	}
	if user != nil {
		user.Exec, user.TokenFile = c.Credential.Exec, c.Credential.TokenFile
	}
	return len(clusters) > 0 || user != nil
}
