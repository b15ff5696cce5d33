package fleet

import (
	"net/http"
	"net/url"
	"strings"

	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/kubeapi/reply"
	"github.com/fleetgate/fleetgate/internal/proxy"
)

// subresource serves what lies under one object. It always goes to the member, as the caller.
func (c *call) subresource() error {
	isRead := c.req.Method == http.MethodGet || c.req.Method == http.MethodHead
	switch c.route.Info.Subresource {
	case "exec", "attach", "portforward":
		return c.connect(false)
	case "log", "proxy":
		if isRead {
			// A proxied GET can open a stream to a kubelet, so only a log counts as a read.
			return c.connect(c.route.Info.Subresource == "log")
		}
		if err := c.refuseUnlessWritable(); err != nil {
			return err
		}
		return c.connect(false)
	}
	if !isRead {
		return c.write()
	}
	format, err := c.negotiate(reply.One)
	if err != nil {
		return err
	}
	m, err := c.holder(true)
	if err != nil {
		return err
	}
	x := c.newExchange(format)
	x.member = m
	if err := x.send(body{}); err != nil {
		return err
	}
	return x.answer()
}

// holder returns the member of the object that the path names.
func (c *call) holder(bareAllowed bool) (*cache.Member, error) {
	if c.plain != nil {
		return c.locate()
	}
	if c.query.Cluster != "" {
		return c.target(c.query.Cluster)
	}
	if !bareAllowed {
		cluster, err := c.placeBare("")
		if err != nil {
			return nil, err
		}
		return c.target(cluster)
	}
	e, err := c.resolve()
	if err != nil {
		return nil, err
	}
	return c.target(e.Cluster.Name)
}

// connect passes a stream through untouched.
func (c *call) connect(bareAllowed bool) error {
	m, err := c.holder(bareAllowed)
	if err != nil {
		return err
	}
	before, _, after := splitProxyName(c.route.Info)
	inner := c.memberURL(before + c.query.Name + after)
	inner.RawQuery = c.route.Inner.RawQuery
	proxy.Options{StallTimeout: c.opts.StallTimeout}.Forward(c.w, c.req, m.Link, inner, c.caller)
	return nil
}

// memberURL returns the request's path with the member's own names. What follows the name keeps
// its escaping and any trailing slash.
func (c *call) memberURL(name string) *url.URL {
	u := &url.URL{Path: c.resource.Path(c.query.Namespace)}
	if name == "" {
		return u
	}
	depth := strings.Count(u.Path, "/") + 1
	u.Path += "/" + name
	rest := func(path string) string {
		if parts := strings.SplitN(path, "/", depth+2); len(parts) == depth+2 {
			return "/" + parts[depth+1]
		}
		return ""
	}
	// A RawPath that does not match its Path is ignored, so an escaped "/" cannot shift the name.
	u.RawPath = u.EscapedPath() + rest(c.route.Inner.EscapedPath())
	u.Path += rest(c.route.Inner.Path)
	return u
}
