package e2e

import (
	"bytes"
	"crypto/sha256"
	"encoding/pem"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/fleetgate/fleetgate/test/fleettest"
)

func fingerprintOf(authority []byte) string {
	block, _ := pem.Decode(authority)
	return fmt.Sprintf("sha256:%x", sha256.Sum256(block.Bytes))
}

func TestLoginTrustsOnlyWhatItIsTold(t *testing.T) {
	t.Parallel()
	servedBy := func(authority *fleettest.Authority) []string {
		pair, err := authority.Issue("gateway")
		noError(t, err)
		return []string{"--tls-cert-file=" + tempFile(t, "tls.crt", string(pair.Cert)+string(authority.PEM)), "--tls-private-key-file=" + tempFile(t, "tls.key", string(pair.Key))}
	}
	next, err := fleettest.NewAuthority("next")
	noError(t, err)
	issuer, l := startIssuer(t), newLaptop(t)
	l.installBrowser(t)
	g := loginGateway(t, nil, issuer, issuer.entry(staffMappings), servedBy(lab.CA)...)

	l.fleetgate.Stdin = "yes\n" // a pipe is no person
	noError(t, mentions(l.failLogin(t, issuer, g.URL()), "is not trusted", "--ca-fingerprint "+fingerprintOf(lab.CA.PEM)))
	noError(t, mentions(l.failLogin(t, issuer, g.URL(), "--ca-fingerprint="+fingerprintOf(next.PEM)), "does not have the fingerprint"))
	l.login(t, issuer, g.URL(), "--ca-fingerprint="+fingerprintOf(lab.CA.PEM))
	l.login(t, issuer, g.URL(), "--prefix=more")
	expectCaller(t, l.kubectl, "staff:ann", "staff:dev")

	noError(t, g.Stop())
	g.Args = append(g.Args, servedBy(next)...)
	noError(t, g.Start(t.Context()))
	noError(t, mentions(l.failLogin(t, issuer, g.URL()), "does not verify it", "--ca-fingerprint"))

	// The entries are now in a file that is not the first.
	first := tempFile(t, "first", "")
	l.setenv("KUBECONFIG=" + strings.Join([]string{first, l.kubeconfig}, string(filepath.ListSeparator)))
	noError(t, mentions(l.login(t, issuer, g.URL(), "--certificate-authority="+tempFile(t, "ca.crt", string(next.PEM))), "now trust"))
	for name, cluster := range l.config(t).Clusters {
		if !bytes.Equal(cluster.CertificateAuthorityData, next.PEM) {
			t.Errorf("%s does not trust the new authority alone", name)
		}
	}
	if config, err := clientcmd.LoadFromFile(first); err != nil || len(config.Clusters) > 0 {
		t.Errorf("the first file has got copies: %v, %v", config, err)
	}
	expectCaller(t, l.kubectl.With("--context=more-fleet"), "staff:ann", "staff:dev")
}
