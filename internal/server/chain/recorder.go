package chain

import (
	"bufio"
	"net"
	"net/http"
)

// recorder notes the status of a reply. It has the optional methods of the writers of
// net/http itself, because the API server library finds them by type assertion.
type recorder struct {
	http.ResponseWriter
	code int // zero until the header is sent
}

func (r *recorder) Unwrap() http.ResponseWriter { return r.ResponseWriter }

func (r *recorder) status() int {
	if r.code == 0 {
		return http.StatusOK
	}
	return r.code
}

func (r *recorder) WriteHeader(code int) {
	if r.code == 0 && (code >= http.StatusOK || code == http.StatusSwitchingProtocols) {
		r.code = code
	}
	r.ResponseWriter.WriteHeader(code)
}

func (r *recorder) Write(p []byte) (int, error) {
	r.code = r.status()
	return r.ResponseWriter.Write(p)
}

func (r *recorder) Flush() { _ = r.FlushError() }

func (r *recorder) FlushError() error {
	r.code = r.status()
	return http.NewResponseController(r.ResponseWriter).Flush()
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
