package chain

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/fleetgate/fleetgate/internal/budget"
)

func TestAReadAsTheCallerIsWholeOrAnError(t *testing.T) {
	first := httptest.NewRequest(http.MethodPost, "/first", strings.NewReader("body"))
	first.Header.Set("Authorization", "Bearer mine")
	transport := newCallerTransport(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		_, _ = io.WriteString(w, req.Method+" "+req.RequestURI+" "+req.Header.Get("Authorization"))
		req.Header.Del("Authorization") // as authentication does
		switch req.URL.Path {
		case "/broken":
			panic(http.ErrAbortHandler)
		case "/endless":
			for req.Context().Err() == nil {
				_, _ = w.Write(make([]byte, 1024))
			}
		}
	}), first)
	first.Header.Del("Authorization")

	for _, c := range []struct {
		method, path string
		code         int
		want         string
	}{
		{"GET", "/broken", http.StatusServiceUnavailable, "broken off"},
		{"GET", "/endless", http.StatusRequestEntityTooLarge, "--max-request-memory"},
		{"DELETE", "/a", http.StatusMethodNotAllowed, "only reads"},
		{"GET", "/a%2Fb?c=d", http.StatusOK, "GET /a%2Fb?c=d Bearer mine"},
	} {
		account := budget.New(16 << 20).Open("ann")
		resp, err := transport.RoundTrip(httptest.NewRequestWithContext(budget.With(t.Context(), account), c.method, c.path, nil))
		if err != nil {
			t.Fatal(err)
		}
		body, _ := io.ReadAll(resp.Body)
		if _ = resp.Body.Close(); resp.StatusCode != c.code || !strings.Contains(string(body), c.want) {
			t.Errorf("%s %s: got %d %.200q, want %d with %q", c.method, c.path, resp.StatusCode, body, c.code, c.want)
		}
		account.Close()
	}
}
