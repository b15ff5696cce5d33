// Package fleet serves the fleet view: all clusters as one Kubernetes API.
package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"strings"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"
	clientscheme "k8s.io/client-go/kubernetes/scheme"

	"github.com/fleetgate/fleetgate/internal/access"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/discovery"
	"github.com/fleetgate/fleetgate/internal/kubeapi/reply"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/query"
	"github.com/fleetgate/fleetgate/internal/route"
)

// Options configure a Handler. A zero limit means the one in its comment.
type Options struct {
	// Own is the gateway's own API behind its authorization. It gets authenticated requests whose
	// URL is the inner one.
	Own       http.Handler
	Discovery *discovery.Handler
	// Access says what callers may read. It is required.
	Access *access.Checker

	// MaxBodyBytes bounds a body that the gateway parses: 3 MiB.
	MaxBodyBytes int64
	// MaxSelectorBytes and MaxSelectorTerms bound a selector or an expression: 64 KiB and 256.
	MaxSelectorBytes, MaxSelectorTerms int
	// MaxExpressionCost bounds an expression on one object, in the units of CEL: 100,000.
	MaxExpressionCost int
	// MaxWatches and MaxUserWatches bound open watches, in all and of one user: 50,000 and 5,000.
	MaxWatches, MaxUserWatches int
	// MaxSnapshots and MaxUserSnapshots bound the snapshots kept for unfinished paged lists: 1,024 and 128.
	MaxSnapshots, MaxUserSnapshots int
	// SnapshotIdle is how long a paged list may pause: 5 minutes.
	SnapshotIdle time.Duration
	// StallTimeout is how long a client may read nothing: 30 seconds.
	StallTimeout time.Duration
}

// Handler serves the requests of its Route, and authorizes them itself.
type Handler struct {
	cache     *cache.Cache
	opts      Options
	limits    query.Limits
	compiler  *query.Compiler
	replies   *reply.Factory
	goTypes   map[schema.GroupVersionKind]reflect.Type
	watches   *quota
	snapshots *snapshots
	relists   *relists
	// defined remembers what CRDs have lately been found to define.
	defined *utilcache.LRUExpireCache
	// writers remembers who has lately been found to have a kind of write right in some cluster.
	writers  *utilcache.LRUExpireCache
	stopping chan struct{}
}

// New returns a Handler over a cache.
func New(c *cache.Cache, opts Options) *Handler {
	opts.MaxBodyBytes = cmp.Or(opts.MaxBodyBytes, 3<<20)
	opts.StallTimeout = cmp.Or(opts.StallTimeout, 30*time.Second)
	scheme := runtime.NewScheme()
	utilruntime.Must(errors.Join(clientscheme.AddToScheme(scheme), apiextensionsv1.AddToScheme(scheme)))
	return &Handler{
		cache: c, opts: opts, goTypes: scheme.AllKnownTypes(), stopping: make(chan struct{}),
		limits:    query.Limits{Bytes: cmp.Or(opts.MaxSelectorBytes, 64<<10), Terms: cmp.Or(opts.MaxSelectorTerms, 256), Cost: uint64(cmp.Or(opts.MaxExpressionCost, 100000))},
		compiler:  query.NewCompiler(),
		relists:   newRelists(),
		defined:   utilcache.NewLRUExpireCache(maxDefined),
		writers:   utilcache.NewLRUExpireCache(maxWriters),
		replies:   &reply.Factory{Scheme: scheme, StallTimeout: opts.StallTimeout},
		watches:   newQuota("watches", cmp.Or(opts.MaxWatches, 50000), cmp.Or(opts.MaxUserWatches, 5000)),
		snapshots: newSnapshots(cmp.Or(opts.MaxSnapshots, 1024), cmp.Or(opts.MaxUserSnapshots, 128), cmp.Or(opts.SnapshotIdle, 5*time.Minute)),
	}
}

// Run expires idle snapshots until ctx ends, and then ends the open watches cleanly.
func (h *Handler) Run(ctx context.Context) error {
	defer close(h.stopping)
	tick := time.NewTicker(min(max(h.snapshots.idle/4, 100*time.Millisecond), 10*time.Second))
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case now := <-tick.C:
			h.snapshots.expire(now)
		}
	}
}

// Route returns the route of /fleet.
func (h *Handler) Route() route.Route {
	return route.Route{
		Name: "fleet", Path: route.FleetPrefix + "/...", Resolve: route.ResolveViewOptions, Handler: h,
		Admission: route.AdmitByHandler, AllowAnonymous: true, LongLists: true, Audited: h.audited,
	}
}

func (h *Handler) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	c, err := h.newCall(w, req)
	if err == nil {
		err = c.serve()
	}
	if err != nil {
		route.WriteError(w, err)
	}
}

func (h *Handler) newCall(w http.ResponseWriter, req *http.Request) (*call, error) {
	caller, ok := request.UserFrom(req.Context())
	if !ok {
		return nil, apierrors.NewUnauthorized("the request has no authenticated user")
	}
	return &call{Handler: h, w: w, req: req, ctx: req.Context(), route: route.From(req.Context()), caller: caller}, nil
}

// serve answers the request, or returns an error without having written anything.
func (c *call) serve() error {
	info := c.route.Info
	switch {
	case discovery.IsOwnGroup(info.APIGroup):
		return c.readOwnKind()
	case info.Path == "/healthz", info.Path == "/livez", info.Path == "/readyz":
		return c.serveOwn()
	case c.caller.GetName() == user.Anonymous:
		return apierrors.NewUnauthorized("the fleet view is open to authenticated callers only")
	case !info.IsResourceRequest:
		return c.discover()
	}
	if answer := c.selfReview(); answer != nil {
		return answer()
	}
	if err := c.prepare(); err != nil {
		return err
	}
	return c.serveResource()
}

func (c *call) serveResource() error {
	switch info := c.route.Info; {
	case info.Subresource != "":
		return c.subresource()
	case info.Verb == "get":
		return c.get()
	case info.Verb == "list":
		return c.noteExpiry(c.list())
	case info.Verb == "watch":
		return c.noteExpiry(c.watch())
	}
	return c.write()
}

func (c *call) discover() error {
	c.roster = c.awaitRoster()
	members := c.membersOf(c.only())
	if err := c.checkClusters(c.only()); err != nil {
		// client-go drops the message of an error in discovery. So kubectl is told of every type, and
		// gets the error with its real request, and other clients at least print the warning.
		if c.warn(err.Error()); c.kubectl() == "" {
			return err
		}
		members = c.roster.Items
	}
	if c.warnOfUndiscovered(members); strings.HasPrefix(c.route.Info.Path, "/openapi") { // its warnings name clusters
		usable, err := c.usable("get", members)
		if err != nil {
			return err
		}
		members = usable
	}
	links := make([]*member.Member, len(members))
	for i, m := range members {
		links[i] = m.Link
	}
	c.opts.Discovery.Serve(c.w, c.req, c.route.Inner, links)
	return nil
}

func statusError(code int32, reason metav1.StatusReason, format string, args ...any) *apierrors.StatusError {
	return &apierrors.StatusError{ErrStatus: metav1.Status{
		Status: metav1.StatusFailure, Code: code, Reason: reason, Message: fmt.Sprintf(format, args...),
	}}
}

func badRequest(format string, args ...any) error {
	return statusError(http.StatusBadRequest, metav1.StatusReasonBadRequest, format, args...)
}

func expired(format string, args ...any) error {
	return statusError(http.StatusGone, metav1.StatusReasonExpired, format, args...)
}
