package view

import (
	"context"
	"io"
	"net/url"

	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/member"
)

// A Stream is a subresource of one object whose bytes the gateway leaves alone: a log, a command's
// terminal, a forwarded port or a proxied call. Call Open to read it, or pass a client through to Member.
type Stream struct {
	Member *member.Member
	// Namespace and Name are the object's in its member.
	Namespace, Name string

	member  *cache.Member
	request member.Request
}

// Stream finds the one member to which a verb on a subresource goes. Only the read of a log may use a bare
// name: anything else can change the object, so it must name its cluster. The member has yet to judge the caller.
func (r *Request) Stream(ctx context.Context, verb, subresource string) (*Stream, error) {
	if err := r.clusters.Check(ctx); err != nil {
		return nil, err
	}
	if verb != "get" && (subresource == "log" || subresource == "proxy") {
		if err := checkWritable(r.Scope); err != nil {
			return nil, err
		}
	}
	m, err := memberOf(ctx, r, verb, verb == "get" && subresource == "log")
	if err != nil {
		return nil, err
	}
	namespace, name := r.query.Namespace, r.query.Name
	return &Stream{
		Member: m.Link, Namespace: namespace, Name: name, member: m,
		request: member.Request{Caller: r.caller, Verb: verb, Resource: r.resource.GVR, Namespace: namespace, Name: name, Subresource: subresource, Accept: "*/*"},
	}, nil
}

// Open reads the stream as the caller, with parameters such as container and follow. The caller closes the result.
func (s *Stream) Open(ctx context.Context, parameters url.Values) (io.ReadCloser, error) {
	conn, request := s.Member.State().Conn, s.request
	if conn == nil {
		return nil, errUnreachable(s.member)
	}
	request.Query = parameters
	resp, err := conn.Open(ctx, request)
	if err != nil {
		return nil, err
	}
	return resp.Body, nil
}
