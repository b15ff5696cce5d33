package chain

import (
	"bufio"
	"cmp"
	"net"
	"net/http"
	"time"

	"github.com/fleetgate/fleetgate/internal/budget"
)

// recorder notes the status of a reply. It has the optional methods of the writers of
// net/http itself, because the API server library finds them by type assertion.
type recorder struct {
	http.ResponseWriter
	code int // zero until the header is sent
	// account, if set, is told when the reply waits for its client.
	account *budget.Account
}

// WithAccount returns the writer and the request for a handler whose memory is charged to account.
// The reply is broken off if its client is slow and other requests need that memory.
func WithAccount(w http.ResponseWriter, req *http.Request, account *budget.Account) (http.ResponseWriter, *http.Request) {
	return &recorder{ResponseWriter: w, account: account}, req.WithContext(budget.With(req.Context(), account))
}

// cut fails all further writes, also that of the reply's end.
func (r *recorder) cut() {
	_ = http.NewResponseController(r.ResponseWriter).SetWriteDeadline(time.Unix(1, 0))
}

func (r *recorder) Unwrap() http.ResponseWriter { return r.ResponseWriter }

func (r *recorder) status() int { return cmp.Or(r.code, http.StatusOK) }

func (r *recorder) WriteHeader(code int) {
	if r.code == 0 && (code >= http.StatusOK || code == http.StatusSwitchingProtocols) {
		r.code = code
	}
	r.ResponseWriter.WriteHeader(code)
}

func (r *recorder) Write(p []byte) (int, error) {
	r.code = r.status()
	return r.account.AwaitClient(len(p), r.cut, func() (int, error) { return r.ResponseWriter.Write(p) })
}

func (r *recorder) Flush() { _ = r.FlushError() }

func (r *recorder) FlushError() error {
	r.code = r.status()
	_, err := r.account.AwaitClient(0, r.cut, func() (int, error) { return 0, http.NewResponseController(r.ResponseWriter).Flush() })
	return err
}

func (r *recorder) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(r.ResponseWriter).Hijack()
	if err == nil && r.code == 0 {
		r.code = http.StatusSwitchingProtocols
	}
	return conn, buffered, err
}

// CloseNotify is here because the library's wrappers drop Flush and Hijack without it.
func (r *recorder) CloseNotify() <-chan bool {
	if notifier, ok := r.ResponseWriter.(interface{ CloseNotify() <-chan bool }); ok {
		return notifier.CloseNotify()
	}
	return nil
}
