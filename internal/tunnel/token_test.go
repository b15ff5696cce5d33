package tunnel

import (
	"errors"
	"testing"
	"unicode/utf8"
)

func FuzzOnlyTheSignedTextVerifies(f *testing.F) {
	key, claims := Key("test"), Claims{Cluster: "east", UID: "1", Expires: 2}
	signed := key.Sign(Identity, claims)
	for _, seed := range []string{signed, signed + "\n", signed + ".", signed[:len(signed)-1], "", "fga1..", key.Sign(Invitation, claims), Key("other").Sign(Identity, claims)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, token string) {
		got, err := key.Verify(Identity, token)
		if (err == nil) != (token == signed) || err == nil && got != claims {
			t.Fatalf("got %+v, %v", got, err)
		}
		if _, readErr := Read(Identity, token); err != nil && errors.Is(err, ErrForeign) != (readErr == nil) {
			t.Fatalf("Verify says %v, and Read %v", err, readErr)
		}
	})
}

func FuzzClaimsSurviveAToken(f *testing.F) {
	f.Add("east", "n.o\"n\nce", int64(-1))
	f.Fuzz(func(t *testing.T, cluster, nonce string, expires int64) {
		key, claims := Key("test"), Claims{Cluster: cluster, Nonce: nonce, Expires: expires}
		token := key.Sign(Invitation, claims)
		if cluster == "" || len(token) > maxTokenBytes || !utf8.ValidString(cluster) || !utf8.ValidString(nonce) {
			return
		}
		if got, err := key.Verify(Invitation, token); err != nil || got != claims {
			t.Fatalf("got %+v, %v; want %+v", got, err, claims)
		}
		if _, err := key.Verify(Identity, string(Identity)+token[len(Invitation):]); !errors.Is(err, ErrForeign) {
			t.Fatalf("an invitation dressed as an identity: got %v", err)
		}
	})
}
