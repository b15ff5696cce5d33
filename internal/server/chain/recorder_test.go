package chain

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/fleetgate/fleetgate/internal/budget"
	"github.com/fleetgate/fleetgate/internal/budget/decoding"
)

func TestAStalledClientIsCutOffForOthers(t *testing.T) {
	for name, tc := range map[string]struct{ http2, upload bool }{
		"reply": {}, "reply over HTTP/2": {http2: true}, "upload": {upload: true}, "upload over HTTP/2": {http2: true, upload: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			memory, holding, ended := budget.New(budget.DefaultBytes), make(chan struct{}), make(chan error, 1)
			server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
				account := memory.Open("slow")
				defer account.Close()
				w, req = WithAccount(w, req, account)
				err := account.Reserve(req.Context(), account.Limit())
				close(holding)
				if tc.upload {
					_, err = decoding.Read(w, req, 1<<20, "")
				}
				for piece := make([]byte, 32<<10); err == nil; {
					_, err = w.Write(piece)
				}
				ended <- err
			}))
			server.EnableHTTP2 = tc.http2
			server.StartTLS()
			defer server.Close()
			var body io.Reader
			if tc.upload {
				unsent, sender := io.Pipe()
				defer func() { _ = sender.Close() }()
				body = unsent
			}
			req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, server.URL, body)
			if err != nil {
				t.Fatal(err)
			}
			resume, read := make(chan struct{}), make(chan error, 1)
			go func() {
				resp, err := server.Client().Do(req)
				<-resume
				if err == nil {
					_, err = io.Copy(io.Discard, resp.Body)
					_ = resp.Body.Close()
				}
				read <- err
			}()
			<-holding
			other := memory.Open("other")
			memory.Open("busy").TryReserve(other.Limit())
			memory.Open("busy too").TryReserve(other.Limit())
			for start := time.Now(); other.Reserve(t.Context(), other.Limit()) != nil; time.Sleep(10 * time.Millisecond) {
				if time.Since(start) > time.Minute {
					t.Error("the other request found no room")
					server.CloseClientConnections()
					break
				}
			}
			if err := <-ended; !apierrors.IsTooManyRequests(err) {
				t.Errorf("the handler got %v", err)
			}
			close(resume)
			if !tc.upload && <-read == nil {
				t.Error("the reply ended as if it were whole")
			}
		})
	}
}
