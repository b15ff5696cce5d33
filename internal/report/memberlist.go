package report

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/access"
	"github.com/fleetgate/fleetgate/internal/budget"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/restriction"
	"github.com/fleetgate/fleetgate/internal/view"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

const (
	// A report reads so many clusters at once, and so many types of each.
	parallelClusters, parallelTypes = 8, 4
	pageObjects                     = 500
	// maxTries bounds the requests for a page that the gateway or the member has no room for just now.
	maxTries = 5

	forbiddenToYou = "forbidden to you"
)

// memberReader reads one member itself, as the report's caller. Nothing that it reads is cached. It is safe for concurrent use.
type memberReader struct {
	*run
	member *member.Member
	// gaveUp is set once the member has kept a request waiting in vain. It is asked nothing more.
	gaveUp atomic.Pointer[error]
}

// reportError ends a whole report, where other errors leave a gap.
type reportError struct{ error }

func (e reportError) Unwrap() error { return e.error }

// eachMember calls read for each of the report's members that is up, and makes gaps of the others.
// An error of read ends the report.
func (r *run) eachMember(ctx context.Context, step string, read func(context.Context, *memberReader) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelClusters)
	done := r.counter(step, len(r.members))
	for _, m := range r.members {
		group.Go(func() error {
			defer done()
			if gap, down := r.clusters.Down(m.Name()); down && r.At.IsZero() {
				r.addGap(m.Name(), "", fleet.GapUnavailable, gap.Cause())
				return nil
			} else if ctx.Err() != nil {
				return ctx.Err()
			}
			return read(ctx, &memberReader{run: r, member: m})
		})
	}
	return group.Wait()
}

// eachType calls read for each of some types of one member, a few at a time. An error of read ends the report.
func eachType[T any](ctx context.Context, types []T, read func(context.Context, T) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelTypes)
	for _, t := range types {
		group.Go(func() error { return read(ctx, t) })
	}
	return group.Wait()
}

// list calls visit with each object that a query selects in the member, or with the one that it names.
// An error of visit becomes a reportError. restricted says that only some namespaces could be read.
func (m *memberReader) list(ctx context.Context, q view.Query, visit func(view.Item) error) (restricted bool, _ error) {
	q.Cluster = m.member.Name()
	for token, tries := "", 1; ; {
		if cause := m.gaveUp.Load(); cause != nil {
			return false, *cause
		}
		page, err := m.readPage(ctx, q, token, visit)
		_, retry := apierrors.SuggestsClientDelay(err)
		switch {
		case errors.As(err, new(reportError)):
			return false, err
		case apierrors.IsNotFound(err) && token == "": // the object, or its whole type
			return false, nil
		case retry && tries < maxTries && wakeup.Sleep(ctx, wait.Jitter(time.Duration(tries)*time.Second/2, 1)):
			tries++
		case retry || errors.Is(err, context.DeadlineExceeded) || apierrors.IsTimeout(err):
			m.gaveUp.Store(&err)
			return false, err
		case err != nil:
			return false, err
		case page.Continue == "":
			return page.Grant != nil && !page.Grant(q.Cluster).All, nil
		default:
			token, tries = page.Continue, 1
		}
	}
}

// readPage has an account of its own, so that the report holds a page's memory only while it looks at it.
func (m *memberReader) readPage(ctx context.Context, q view.Query, token string, visit func(view.Item) error) (*view.Page, error) {
	account := budget.From(ctx).Another()
	defer account.Close()
	ctx = budget.With(ctx, account)
	scope := view.Scope{Naming: m.scope.Naming, Source: view.Live, Intent: view.Decide, At: m.At}
	request, err := m.view.Resolve(ctx, m.Caller, scope, q)
	if err != nil {
		return nil, err
	}
	if q.Name != "" {
		item, err := request.Get(ctx, view.GetOptions{})
		if err == nil {
			err = ending(visit(item))
		}
		return &view.Page{}, err
	}
	page, err := request.List(ctx, view.ListOptions{Limit: pageObjects, Continue: token})
	if err != nil {
		return nil, err
	} else if !page.Gaps.Empty() {
		return nil, view.GapsError{Gaps: page.Gaps, Err: errors.New(page.Gaps.String())}
	}
	for item, err := range page.Items {
		if err == nil {
			err = ending(visit(item))
		}
		if err != nil {
			return nil, err
		}
	}
	return page, nil
}

func ending(err error) error {
	if err != nil {
		return reportError{err}
	}
	return nil
}

// refusesCaller reports whether a read has failed for lack of the caller's own rights, or outside the scope of the
// member's entry, and not because the member refuses the gateway.
func (m *memberReader) refusesCaller(err error) bool {
	state := m.member.State()
	return restriction.IsRefusal(err) || apierrors.IsForbidden(err) && !access.RefusesGateway(err) && (state.Scope != nil || state.Conn != nil && !state.Conn.ActsAsStored(m.Caller))
}

// noteFailure makes a gap of what a read of the member has lacked. It returns the errors that end the report.
func (m *memberReader) noteFailure(what string, err error) error {
	cluster := m.member.Name()
	fatal, isFatal := errors.AsType[reportError](err)
	refusal, hasGaps := errors.AsType[view.GapsError](err)
	switch {
	case err == nil:
	case isFatal:
		return fatal.error
	case m.refusesCaller(err):
		m.addGap(cluster, what, fleet.GapForbidden, forbiddenToYou)
	case hasGaps && len(refusal.Gaps.Items) == 1:
		m.addGap(cluster, what, fleet.GapUnavailable, refusal.Gaps.Items[0].Cause())
	default:
		m.addGap(cluster, what, fleet.GapUnavailable, err.Error())
	}
	return nil
}
