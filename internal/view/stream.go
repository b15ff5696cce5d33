package view

import (
	"cmp"
	"context"
	"io"
	"net/url"
	"slices"

	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/member"
)

// A Stream is a subresource of one object whose bytes the gateway leaves alone: a log, a command's
// terminal, a forwarded port, a proxied call or a path of an aggregated API. Call Open to read it, or pass a client through to Member.
type Stream struct {
	Member *member.Member
	// Namespace and Name are the object's in its member.
	Namespace, Name string

	member  *cache.Member
	request member.Request
}

// Stream finds the one member to which a verb on a subresource goes. Only a plain read, of a log or of an aggregated
// API, may use a bare name: anything else can change the object, so it must name its cluster. upgrades says that the client asks
// for another protocol. The member has yet to judge the caller.
func (r *Request) Stream(ctx context.Context, verb, subresource string, upgrades bool) (*Stream, error) {
	if err := cmp.Or(r.asked.checkInMembers(), r.clusters.Check(ctx), r.checkOneObject()); err != nil {
		return nil, err
	}
	aggregated := r.PassesThrough(verb, subresource)
	if verb != "get" && (subresource == "log" || subresource == "proxy" || aggregated) {
		if err := checkWritable(r.Scope); err != nil {
			return nil, err
		}
	}
	enters := upgrades || slices.Contains([]string{"exec", "attach", "portforward", "proxy"}, subresource)
	reads := verb == "get" && (subresource == "log" || aggregated && !enters)
	var m *cache.Member
	var err error
	if reads && aggregated && r.query.Cluster == "" && !slices.Contains(r.resource.Verbs, "get") {
		m, err = soleAggregator(ctx, r)
	} else {
		m, err = memberOf(ctx, r, verb, reads)
	}
	if err != nil {
		return nil, err
	}
	namespace, name := r.query.Namespace, r.query.Name
	return &Stream{
		Member: m.Link, Namespace: namespace, Name: name, member: m,
		request: member.Request{Caller: r.caller, Verb: verb, Resource: r.resource.GVR, Namespace: namespace, Name: name, Subresource: subresource, Accept: "*/*"},
	}, nil
}

// OneOfMany says that the caller holds many streams open, and may be slow to read each. It returns s.
func (s *Stream) OneOfMany() *Stream {
	s.request.SmallWindow = true
	return s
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
