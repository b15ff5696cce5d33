package clientconfig

import (
	"bytes"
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

// ownClusters returns, in order, the cluster entries of c's gateway whose authority it keeps up to date: those that a
// login like c has written, or else the issued ones that trust the replaced authority.
func (c Contents) ownClusters(file *clientcmdapi.Config) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(file.Clusters)), func(name string) bool {
		cluster := file.Clusters[name]
		isOwn := c.Replaced != nil && strings.Contains(name, idMark) && bytes.Equal(cluster.CertificateAuthorityData, c.Replaced)
		if c.IsLogin() {
			isOwn = strings.HasSuffix(name, c.suffix())
		}
		return !isOwn || !strings.HasPrefix(cluster.Server+"/", c.Endpoint.URL+"/")
	})
}

// Renew gives those entries the authority of c, and an earlier login its plugin. It reports whether file has any.
// Their other settings stay.
func (c Contents) Renew(file *clientcmdapi.Config) bool {
	clusters := c.ownClusters(file)
	for _, name := range clusters {
		file.Clusters[name].CertificateAuthority, file.Clusters[name].CertificateAuthorityData = "", c.Endpoint.Trusted
	}
	if user := file.AuthInfos[c.userEntry()]; user != nil && c.IsLogin() {
		user.Exec, user.TokenFile = c.Credential.Exec, c.Credential.TokenFile
		return true
	}
	return len(clusters) > 0
}
