package fleet

import (
	"bytes"
	"encoding/json"
	"math/big"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/storage"

	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
)

func FuzzContinueTokens(f *testing.F) {
	version := store.NewClock(1).Tick()
	for _, seed := range []token{
		{Version: version, Head: version, After: object.NewKey("shop", "web", "east"), Sent: 5}, {Cluster: "east", Member: "abc"},
		{Version: 7, After: "a"}, {Version: version, After: "a", Sent: -1}, {Version: version, After: "a", Cluster: "east", Member: "abc"}, {},
	} {
		f.Add(seed.String())
	}
	f.Add("not base64")
	f.Fuzz(func(t *testing.T, text string) {
		got, err := parseToken(text)
		if err != nil && !apierrors.IsBadRequest(err) {
			t.Fatalf("got %v, want a 400", err)
		}
		if err != nil || text == "" {
			return
		}
		if isCached, isLive := store.IsGatewayVersion(got.Version), got.Cluster != ""; isCached == isLive || isCached && got.Sent < 0 {
			t.Fatalf("%+v continues no one list", got)
		}
		if again, err := parseToken(got.String()); err != nil || again != got {
			t.Fatalf("%+v comes back as %+v, %v", got, again, err)
		}
	})
}

func FuzzResourceVersions(f *testing.F) {
	c := &call{Handler: &Handler{cache: cache.New(nil, cache.Options{Run: 2})}}
	start, now := c.cache.Clock().Now(), c.cache.Clock().Tick()
	for _, seed := range []string{
		"", "0", "007", "-1", "+1", "1e3", "9223372036854775808", "18446744073709551616",
		formatVersion(now), formatVersion(now + 1), formatVersion(start - 1), formatVersion(1<<62 - 1),
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		got, err := c.parsePosition(text)
		number, _ := new(big.Int).SetString("0"+text, 10)
		var right bool
		switch {
		case number == nil || !number.IsUint64():
			right = apierrors.IsBadRequest(err)
		case number.Sign() == 0:
			right = err == nil && got == position{}
		case number.BitLen() <= 62:
			right = err == nil && got == position{member: text}
		case number.IsInt64() && start <= number.Int64() && number.Int64() <= now:
			right = err == nil && got == position{own: number.Int64()}
		default:
			right = apierrors.IsResourceExpired(err) || storage.IsTooLargeResourceVersion(err)
		}
		if !right {
			t.Fatalf("%q gives %+v, %v", text, got, err)
		}
	})
}

func FuzzBodies(f *testing.F) {
	const limit = 1000
	f.Add(runtime.ContentTypeJSON, []byte(` { "a": [1, "b"] } `))
	f.Add(runtime.ContentTypeYAML, []byte("a: &x {b: 1}\nc: *x\n1: .5\n"))
	f.Add(runtime.ContentTypeYAML, []byte("a: &x [*x]"))
	f.Add(runtime.ContentTypeYAML, []byte("a: &x "+strings.Repeat("x", 400)+"\nb: ["+strings.Repeat("*x,", 150)+"]"))
	f.Add(runtime.ContentTypeProtobuf, []byte("k8s\x00\x0a\x0f\x0a\x02v1\x12\x09ConfigMap\x12\x05\x0a\x03\x0a\x01a"))
	f.Add("text/plain; x", []byte("a"))
	h := New(nil, Options{MaxBodyBytes: limit})
	f.Fuzz(func(t *testing.T, mediaType string, raw []byte) {
		req := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", bytes.NewReader(raw))
		req.Header.Set("Content-Type", mediaType)
		b, err := (&call{Handler: h, w: httptest.NewRecorder(), req: req}).readBody(func(int) error { return nil })
		if err != nil {
			if !apierrors.IsBadRequest(err) && !apierrors.IsRequestEntityTooLargeError(err) && !apierrors.IsUnsupportedMediaType(err) {
				t.Fatalf("got %v, want a 400, 413 or 415", err)
			}
			return
		}
		if clean, err := jsonscan.Clean(b.text); err != nil || !bytes.Equal(clean, b.text) || !json.Valid(b.text) {
			t.Fatalf("%q became %q, which is not clean JSON", raw, b.text)
		}
		// Escapes can make a character six bytes long, and an empty node becomes a null.
		if !b.typed && len(b.text) > 10*limit {
			t.Fatalf("%d bytes became %d", len(raw), len(b.text))
		}
	})
}
