package chain

import (
	"context"
	"net/http"
	"time"
)

// untilExpiry returns a request that ends when its client certificate expires. A certificate
// cannot be revoked, and a stream has no end of its own.
func untilExpiry(req *http.Request) (_ *http.Request, release func()) {
	var left time.Duration
	if req.TLS != nil && len(req.TLS.PeerCertificates) > 0 {
		left = time.Until(req.TLS.PeerCertificates[0].NotAfter)
	}
	if left <= 0 { // only another credential can admit this one
		return req, func() {}
	}
	// With a deadline, handlers would take the end for a member's timeout.
	ctx, cancel := context.WithCancel(req.Context())
	timer := time.AfterFunc(left, cancel)
	return req.WithContext(ctx), func() {
		timer.Stop()
		cancel()
	}
}
