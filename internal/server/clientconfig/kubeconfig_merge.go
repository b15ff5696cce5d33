package clientconfig

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"

	"github.com/fleetgate/fleetgate/internal/pki"
)

// Addition is what a user's kubeconfig lacks of an issued one.
type Addition struct {
	// Entries have names that the user's kubeconfig does not. They have a current context only for a login into an empty one.
	Entries *clientcmdapi.Config
	// User names the entry that the new contexts use. Expires is when its certificate does, or zero.
	User    string
	Expires time.Time
	// Reused is that entry, if it is there already and holds another certificate than the issued kubeconfig.
	Reused *clientcmdapi.AuthInfo
	// Retrusted says that Renew changes the authority of a cluster that is there.
	Retrusted bool
}

// ClashError means that an issued kubeconfig cannot be merged without changing an entry.
type ClashError struct {
	// Contexts mean something else in the user's kubeconfig. Otherwise the trouble is with User.
	Contexts []string
	User     string
	// Expired is when the certificate of User ended, or zero if it has another credential.
	Expired time.Time
}

func (e *ClashError) Error() string {
	switch {
	case len(e.Contexts) > 0:
		names := fmt.Sprintf("%q", e.Contexts[:min(len(e.Contexts), 5)])
		if more := len(e.Contexts) - 5; more > 0 {
			names += fmt.Sprintf(" and %d more", more)
		}
		return "your kubeconfig already has the contexts " + names + ", for another server or user"
	case !e.Expired.IsZero():
		return fmt.Sprintf("the certificate of your user %q expired at %s", e.User, e.Expired.Format(time.RFC3339))
	}
	return fmt.Sprintf("your contexts for this gateway have the user %q, which holds another credential", e.User)
}

// Missing returns the entries that a user's kubeconfig needs to have the contexts of c. A context that is there counts if it
// leads to the same place as the same person, and new contexts then get its user. If that user was deleted, it is put back
// with the credential of c: that is how one is renewed. Entries count as Renew leaves them.
func (c Contents) Missing(own *clientcmdapi.Config, now time.Time) (Addition, error) {
	add := Addition{Entries: clientcmdapi.NewConfig()}
	add.Retrusted = slices.ContainsFunc(c.ownClusters(own), func(name string) bool {
		return !bytes.Equal(own.Clusters[name].CertificateAuthorityData, c.Endpoint.Trusted)
	})
	own = own.DeepCopy()
	c.Renew(own)
	if c.IsLogin() {
		if len(own.Contexts) == 0 && own.CurrentContext == "" {
			add.Entries.CurrentContext = c.ReadContext()
		}
		c.Credential = cmp.Or(own.AuthInfos[c.userEntry()], c.Credential) // with what its owner has added, such as "as"
	}
	issued := c.Config()
	var clashes []string
	var ofUser error
	for _, name := range slices.Sorted(maps.Keys(issued.Contexts)) {
		wanted, have := issued.Contexts[name], own.Contexts[name]
		if have == nil {
			if cluster := own.Clusters[wanted.Cluster]; cluster == nil {
				add.Entries.Clusters[wanted.Cluster] = issued.Clusters[wanted.Cluster]
			} else if !sameServer(cluster, issued.Clusters[wanted.Cluster]) {
				return Addition{}, fmt.Errorf("your kubeconfig has a cluster %q with other settings; remove it, or choose other names with --prefix", wanted.Cluster)
			}
			add.Entries.Contexts[name] = wanted
			continue
		}
		user := own.AuthInfos[have.AuthInfo]
		namesake := have.AuthInfo == c.User || strings.HasPrefix(have.AuthInfo, c.User+idMark)
		switch {
		case !sameServer(own.Clusters[have.Cluster], issued.Clusters[wanted.Cluster]), !namesake && !samePerson(user, c.Credential):
			clashes = append(clashes, name)
		case user == nil:
			add.User, add.Entries.AuthInfos[have.AuthInfo] = have.AuthInfo, c.Credential
		default:
			add.User, ofUser = have.AuthInfo, cmp.Or(ofUser, c.checkReuse(have.AuthInfo, user, now))
		}
	}
	if len(clashes) > 0 {
		return Addition{}, &ClashError{Contexts: clashes} // first, so that nobody deletes a user in vain
	} else if ofUser != nil {
		return Addition{}, ofUser
	}

	for _, name := range slices.Sorted(maps.Keys(own.AuthInfos)) {
		// A copy of an OIDC login would have its refresh token spent by the original.
		if add.User == "" && c.Credential.AuthProvider != nil && samePerson(own.AuthInfos[name], c.Credential) {
			add.User = name
		}
	}
	if add.User == "" {
		add.User = c.userEntry()
		if user := own.AuthInfos[add.User]; user == nil {
			add.Entries.AuthInfos[add.User] = c.Credential
		} else if err := c.checkReuse(add.User, user, now); err != nil {
			return Addition{}, err
		}
	}
	for _, context := range add.Entries.Contexts {
		context.AuthInfo = add.User
	}
	user := own.AuthInfos[add.User]
	if user == nil {
		user = c.Credential
	}
	if certificate := certificateOf(user); certificate != nil {
		add.Expires = certificate.NotAfter
		if !bytes.Equal(user.ClientCertificateData, c.Credential.ClientCertificateData) {
			add.Reused = user
		}
	}
	return add, nil
}

// checkReuse says why a user that is there cannot stand in for the credential of c.
func (c Contents) checkReuse(name string, user *clientcmdapi.AuthInfo, now time.Time) error {
	if !samePerson(user, c.Credential) {
		return &ClashError{User: name}
	}
	if certificate := certificateOf(user); certificate != nil && now.After(certificate.NotAfter) {
		return &ClashError{User: name, Expired: certificate.NotAfter}
	}
	return nil
}

func sameServer(a, b *clientcmdapi.Cluster) bool {
	return a != nil && a.Server == b.Server && a.TLSServerName == b.TLSServerName && a.InsecureSkipTLSVerify == b.InsecureSkipTLSVerify &&
		a.CertificateAuthority == b.CertificateAuthority && bytes.Equal(a.CertificateAuthorityData, b.CertificateAuthorityData)
}

// samePerson reports whether two credentials are equal, but for certificates that one authority has given to one user, groups and restrictions.
func samePerson(a, b *clientcmdapi.AuthInfo) bool {
	describe := func(user clientcmdapi.AuthInfo) string {
		var identity []any
		if c := certificateOf(&user); c != nil {
			restrictions, _ := pki.RestrictionsOf(c) // the gateway refuses a certificate whose restrictions it cannot read
			identity = []any{restrictions, c.RawIssuer, c.AuthorityKeyId, c.Subject.CommonName, slices.Sorted(slices.Values(c.Subject.Organization))}
			user.ClientCertificateData, user.ClientKeyData = nil, nil
		}
		user.Extensions = nil
		return digest(identity, user)
	}
	return a != nil && describe(*a) == describe(*b)
}

func certificateOf(user *clientcmdapi.AuthInfo) *x509.Certificate {
	certs, err := cert.ParseCertsPEM(user.ClientCertificateData)
	if err != nil {
		return nil
	}
	return certs[0]
}

// digest returns a hash of some values, in hexadecimal.
func digest(values ...any) string {
	encoded, _ := json.Marshal(values) // what was read from a kubeconfig can be encoded
	return fmt.Sprintf("%x", sha256.Sum256(encoded))
}
