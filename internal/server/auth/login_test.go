package auth

import (
	"encoding/json"
	"strings"
	"testing"

	"k8s.io/apiserver/pkg/apis/apiserver"
	"k8s.io/client-go/util/cert"
)

func TestLoginNamesOneIssuerAndGuessesNone(t *testing.T) {
	certificate, key, err := cert.GenerateSelfSignedCertKey("staff", nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	staff := apiserver.JWTAuthenticator{Issuer: apiserver.Issuer{URL: "https://staff", Audiences: []string{"cli"}, CertificateAuthority: string(certificate) + string(key)}}
	wide := apiserver.JWTAuthenticator{Issuer: apiserver.Issuer{URL: "https://staff", DiscoveryURL: "https://inside", Audiences: []string{"hidden", "cli"}}}
	robots := apiserver.JWTAuthenticator{Issuer: apiserver.Issuer{URL: "https://hidden", Audiences: []string{"hidden"}}}
	for _, c := range []struct {
		options LoginOptions
		entries []apiserver.JWTAuthenticator
		want    string
	}{
		{LoginOptions{}, nil, "no OIDC issuer"},
		{LoginOptions{}, []apiserver.JWTAuthenticator{staff}, `END CERTIFICATE-----\n","clientID":"cli"}`},
		{LoginOptions{}, []apiserver.JWTAuthenticator{robots, staff}, "with --login-issuer"},
		{LoginOptions{Issuer: "https://staff"}, []apiserver.JWTAuthenticator{robots, staff}, `"url":"https://staff"`},
		{LoginOptions{Issuer: "https://staff"}, []apiserver.JWTAuthenticator{robots}, "is not in its --authentication-config"},
		{LoginOptions{}, []apiserver.JWTAuthenticator{wide}, "with --login-client-id"},
		{LoginOptions{ClientID: "cli", CallbackPort: 8000}, []apiserver.JWTAuthenticator{wide}, `"discoveryURL":"https://inside","clientID":"cli","callbackPort":8000`},
	} {
		encoded, err := json.Marshal(c.options.describe(c.entries))
		if got := string(encoded); err != nil || !strings.Contains(got, c.want) || strings.Contains(got, "hidden") || strings.Contains(got, "PRIVATE") {
			t.Errorf("%+v: got %s (error: %v), want %s and nothing hidden", c.options, got, err, c.want)
		}
	}
}
