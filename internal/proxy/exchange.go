package proxy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/route"
)

// exchange is one request and its reply. To ReverseProxy it is both the transport and the client's
// ResponseWriter, so that it can add what that lacks: a stall timeout, and errors as Statuses.
type exchange struct {
	http.ResponseWriter
	control *http.ResponseController
	ctx     context.Context
	stall   time.Duration

	cluster string
	conn    *member.Conn
	request member.Request

	body     io.ReadCloser // of the member's reply; nil until there is one
	stream   bool          // each part of the reply is flushed
	hijacked bool
}

// RoundTrip sends the client's own request, and not ReverseProxy's copy, which lacks parts of the query and header.
func (x *exchange) RoundTrip(*http.Request) (*http.Response, error) {
	resp, err := x.conn.Do(x.ctx, x.request)
	if err != nil {
		return nil, err
	}
	x.body = resp.Body
	if stream, ok := resp.Body.(io.ReadWriteCloser); ok && resp.StatusCode == http.StatusSwitchingProtocols {
		resp.Body = memberConn{stream}
	} else if err := x.prepare(resp); err != nil {
		return nil, fmt.Errorf("broke off its reply: %w", err)
	}
	for name := range x.Header() {
		if name != "Warning" && resp.Header[name] != nil {
			delete(x.Header(), name) // or ReverseProxy would add the member's values to the gateway's
		}
	}
	return resp, nil
}

// fail answers with a Status. ReverseProxy calls it only before it has begun the reply.
func (x *exchange) fail(w http.ResponseWriter, _ *http.Request, err error) {
	switch {
	case x.hijacked:
		return
	case x.body != nil:
		err = apierrors.NewServiceUnavailable(fmt.Sprintf("cluster %q got the request, but %v", x.cluster, err))
	case !errors.As(err, new(*apierrors.StatusError)):
		err = apierrors.NewBadRequest(err.Error()) // ReverseProxy has refused the client's Upgrade header
	}
	route.WriteError(w, err)
}

// finish must be deferred. It closes the member's reply, which ReverseProxy leaves open when it refuses
// an upgrade. If the request was cancelled, it also stops the panic that aborts the reply, because that is
// routine and the server logs each panic.
func (x *exchange) finish() {
	if x.body != nil {
		_ = x.body.Close()
	}
	if !errors.Is(x.ctx.Err(), context.Canceled) {
		return
	}
	cause := recover()
	switch r := route.From(x.ctx); {
	case cause == nil:
	case cause != http.ErrAbortHandler: //nolint:errorlint // net/http compares it so too
		panic(cause)
	case r != nil && r.Info.Verb == "watch": // it ends cleanly, since a client resumes a watch wherever it ends
	case x.control.SetWriteDeadline(time.Unix(1, 0)) != nil: // a deadline in the past breaks the reply as well
		panic(cause)
	}
}
