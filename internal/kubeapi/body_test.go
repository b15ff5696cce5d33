package kubeapi

import (
	"bytes"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	clientscheme "k8s.io/client-go/kubernetes/scheme"

	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
)

func FuzzBodies(f *testing.F) {
	const limit = 1000
	f.Add(runtime.ContentTypeJSON, []byte(` { "a": [1, "b"] } `))
	f.Add(runtime.ContentTypeYAML, []byte("a: &x {b: 1}\nc: *x\n1: .5\n"))
	f.Add(runtime.ContentTypeYAML, []byte("a: &x [*x]"))
	f.Add(runtime.ContentTypeYAML, []byte("a: &x "+strings.Repeat("x", 400)+"\nb: ["+strings.Repeat("*x,", 150)+"]"))
	f.Add(runtime.ContentTypeProtobuf, []byte("k8s\x00\x0a\x0f\x0a\x02v1\x12\x09ConfigMap\x12\x05\x0a\x03\x0a\x01a"))
	f.Add("text/plain; x", []byte("a"))
	reader := bodyReader{scheme: clientscheme.Scheme, maxBytes: limit}
	f.Fuzz(func(t *testing.T, mediaType string, raw []byte) {
		req := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", bytes.NewReader(raw))
		req.Header.Set("Content-Type", mediaType)
		b, err := reader.read(httptest.NewRecorder(), req, nil, func(int) error { return nil })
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
