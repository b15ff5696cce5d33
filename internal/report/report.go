// Package report answers questions about the whole fleet: which images run where, how a namespace differs between
// clusters, what stands in the way of an upgrade, what expires, what a user may do, whether each cluster
// can be reached, what is wrong, and why.
//
// Each report is a method of Service. It reads through the view, as its caller, and goes on around what it cannot read.
// That is then among the report's gaps. An error means that there is no report, and carries a Kubernetes Status.
package report

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/budget"
	"github.com/fleetgate/fleetgate/internal/image"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/object/refs"
	"github.com/fleetgate/fleetgate/internal/view"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

// baseBytes is what a report reserves for its goroutines and buffers. It also bounds how many run at once.
const baseBytes = 3 << 20

const onlyRecorded = "this has only the types that were recorded then"

// Service makes reports. Its methods are safe for concurrent use.
type Service struct {
	view *view.View
	// mayCheck returns a Status unless a caller may learn about the gateway's own credentials.
	mayCheck func(context.Context, user.Info) error
	people   People
	images   image.Parser
}

// New returns a Service that reads a view. mayCheck guards what is about the gateway's own credentials.
func New(v *view.View, mayCheck func(context.Context, user.Info) error, people People) *Service {
	return &Service{view: v, mayCheck: mayCheck, people: people}
}

// Request is what all reports are asked with.
type Request struct {
	Caller user.Info
	// Selector chooses clusters by their labels, and Clusters by name. Without either, the report is about all.
	Selector labels.Selector
	Clusters []string
	// Strict asks for an error in place of an incomplete report.
	Strict bool
	// At, if set, asks Diff or Images about the fleet as it was then.
	At time.Time
	// Progress, if set, is told how far the report is. It may be called from several goroutines, and must not block.
	Progress func(step string, done, total int)
}

// run is one report while it is made.
type run struct {
	Request
	view     *view.View
	scope    view.Scope
	clusters view.Clusters
	// members are those that the report is about, in order of name.
	members []*member.Member
	memory  *budget.Tally
	// tooLarge is the refusal of a report that needs more memory than a limit.
	tooLarge func(limit int64) error
	coverage
}

// begin finds a report's clusters. narrower says how to ask for less, should the report be too large.
func (s *Service) begin(ctx context.Context, req Request, narrower string) (*run, error) {
	r := &run{Request: req, view: s.view, scope: view.Scope{Clusters: req.Selector, Naming: object.Unchanged, At: req.At}}
	if r.Progress == nil {
		r.Progress = func(string, int, int) {}
	}
	account := budget.From(ctx)
	r.tooLarge = func(limit int64) error {
		return apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("the report needs over %d bytes, a quarter of --max-request-memory; %s", limit, narrower))
	}
	r.memory = account.Tally(r.tooLarge)
	if err := account.Reserve(ctx, min(baseBytes, account.Limit()/4)); err != nil {
		return nil, err
	}
	r.clusters = s.view.Clusters(ctx, req.Caller, r.scope)
	if err := r.clusters.Check(ctx); err != nil {
		return nil, err
	}
	r.clusters.Members(ctx)
	var err error
	if r.members, _, err = r.clusters.Usable(ctx); err != nil {
		return nil, err
	}
	slices.SortFunc(r.members, func(a, b *member.Member) int { return strings.Compare(a.Name(), b.Name()) })
	if len(req.Clusters) > 0 {
		return r, r.keepNamed()
	}
	switch {
	case len(r.members) == 0 && !r.clusters.Known():
		return nil, errStarting()
	case len(r.members) == 0:
		return nil, apistatus.BadRequest(`this view has no cluster that you may use; "fleetgate cluster list" lists them all`)
	case !r.clusters.Known():
		r.addGap("", "", fleet.GapUnavailable, "the gateway has not read all its sources of clusters yet")
	}
	return r, nil
}

func errStarting() error {
	return apistatus.Retry("the gateway has not read all its sources of clusters yet; try again")
}

// memberNamed returns one of the report's members, or nil.
func (r *run) memberNamed(name string) *member.Member {
	if i, found := slices.BinarySearchFunc(r.members, name, func(m *member.Member, name string) int { return strings.Compare(m.Name(), name) }); found {
		return r.members[i]
	}
	return nil
}

// keepNamed narrows the report to the clusters that the request names.
func (r *run) keepNamed() error {
	named := slices.Compact(slices.Sorted(slices.Values(r.Clusters)))
	var kept []*member.Member
	for _, name := range named {
		m := r.memberNamed(name)
		if m == nil && !r.clusters.Known() {
			return errStarting()
		} else if m == nil {
			return apistatus.BadRequest(`this view has no cluster %.300q; "fleetgate cluster list" lists them all, and --context %s has them`, name, fleet.ReadContext)
		}
		kept = append(kept, m)
	}
	term, err := labels.NewRequirement(fleet.ClusterNameKey, selection.In, named)
	if err != nil {
		return err
	}
	r.members, r.scope.Clusters = kept, labels.NewSelector().Add(*term)
	return nil
}

// finish returns the head of the report. Whatever was cut short by the end of ctx must not pass for an answer.
func (r *run) finish(ctx context.Context, kind string) (head fleet.ReportHead, _ error) {
	if err := context.Cause(ctx); err != nil {
		return head, err
	}
	head.APIVersion, head.Kind, head.Coverage = fleet.ReportsAPIVersion, kind, r.summary()
	if r.Strict && !head.Complete {
		return head, apistatus.Unavailable("the report is incomplete, and the view without /strict shows what is known; the first gap is %.1000s", head.Gaps[0])
	}
	return head, nil
}

// hold counts memory of the report's answer, outside a scan. It waits a while for the report's other reads to give theirs back.
func (r *run) hold(ctx context.Context, bytes int) error { return holdIn(ctx, r.memory, bytes) }

func holdIn(ctx context.Context, memory *budget.Tally, bytes int) error {
	err := memory.Add(bytes)
	for try := 1; try < maxTries && apierrors.IsTooManyRequests(err) && wakeup.Sleep(ctx, time.Second); try++ {
		err = memory.Add(0)
	}
	return err
}

// borrow reserves memory for a moment's work, beside what the report holds. The caller calls release, also after an error.
func borrow(ctx context.Context, bytes int64) (release func(), err error) {
	for try := 1; ; try++ {
		account := budget.From(ctx).Another()
		if err = account.Reserve(ctx, bytes); try == maxTries || !apierrors.IsTooManyRequests(err) {
			return account.Close, err
		}
		account.Close()
	}
}

// counter returns a function that reports one more of a step's parts as done.
func (r *run) counter(step string, total int) func() {
	var mu sync.Mutex
	done := 0
	r.Progress(step, 0, total)
	return func() {
		mu.Lock()
		defer mu.Unlock()
		done++
		r.Progress(step, done, total)
	}
}

// checkNamespace accepts a namespace's name, or none.
func checkNamespace(namespace string) error {
	if strings.Contains(namespace, fleet.Separator) {
		return apistatus.BadRequest("the namespace %.300q is in one cluster only; give it without @CLUSTER, and name the clusters apart", namespace)
	} else if namespace != "" && len(validation.IsDNS1123Label(namespace)) > 0 {
		return apistatus.BadRequest("%.300q is no namespace's name, which has only lower-case letters, digits and dashes", namespace)
	}
	return nil
}

// chooseTypes returns those of a report's types that a caller has named as RESOURCE.GROUP, or all if it has named none.
func chooseTypes(all []schema.GroupVersionResource, named []string) (chosen []schema.GroupVersionResource, _ error) {
	var names []string
	for _, t := range all {
		if names = append(names, t.GroupResource().String()); len(named) == 0 || slices.Contains(named, t.GroupResource().String()) {
			chosen = append(chosen, t)
		}
	}
	for _, name := range named {
		if !slices.Contains(names, name) {
			return nil, apistatus.BadRequest("%s has %.300q, which this report does not read; it reads %s", fleet.TypesParameter, name, fleet.NameSome(names))
		}
	}
	return chosen, nil
}

// objectName returns TYPE/NAME as kubectl takes it. Only a kind that is not Kubernetes' own gets its group.
func objectName(kind schema.GroupKind, name string) string {
	if refs.IsBuiltIn(kind.Group) {
		kind.Group = ""
	}
	return strings.ToLower(kind.String()) + "/" + name
}
