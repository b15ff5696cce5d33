package fleet

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/access"
	"github.com/fleetgate/fleetgate/internal/budget"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/object"
)

const (
	// liveTimeout bounds a read from members.
	liveTimeout = 30 * time.Second
	// While replies arrive at least this fast, it is their length that takes the time, and no slow member.
	healthyBytesPerSecond = 1 << 20
	// maxWarnings bounds the members' warnings in one reply, and maxWarningBytes each.
	maxWarnings, maxWarningBytes = 16, 1024
	// replyFactor is the memory that a byte of an object takes while it is read, parsed and packed.
	replyFactor = 3
)

// reading is one member's part of a request that does not use the cache.
type reading struct {
	*call
	cluster *store.Cluster
	conn    *member.Conn
	decoder object.Decoder
	bytes   *atomic.Int64
	// warnings are the member's Warning headers.
	warnings []string
}

func (c *call) newReading(m *cache.Member, conn *member.Conn, t *object.Type, bytes *atomic.Int64) *reading {
	return &reading{call: c, cluster: m.Cluster, conn: conn, bytes: bytes, decoder: object.Decoder{Type: t, Cluster: m.Name, MaxBytes: c.cache.MaxObjectBytes()}}
}

// countedBody adds what it reads to a count.
type countedBody struct {
	io.ReadCloser
	bytes *atomic.Int64
}

func (b countedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.bytes.Add(int64(n))
	return n, err
}

// open asks the member, as the caller, for objects with their table cells.
func (r *reading) open(ctx context.Context, path string, params url.Values) (io.ReadCloser, error) {
	for key := range params {
		if params.Get(key) == "" {
			params.Del(key)
		}
	}
	params.Set("includeObject", string(metav1.IncludeObject))
	resp, err := r.conn.As(r.caller, member.NewGet(ctx, path, params, object.TableAccept))
	if err != nil {
		return nil, err
	}
	for _, header := range resp.Header.Values("Warning") {
		if len(r.warnings) < maxWarnings && !slices.Contains(r.warnings, header) {
			r.warnings = append(r.warnings, header)
		}
	}
	if err := member.Failure(resp); err != nil {
		_ = resp.Body.Close()
		return nil, err
	}
	return countedBody{resp.Body, r.bytes}, nil
}

// passOn adds the texts of a member's Warning headers that the reply does not have yet.
func (c *call) passOn(headers []string) {
	if len(headers) == 0 {
		return
	}
	sent, _ := utilnet.ParseWarningHeaders(c.w.Header().Values("Warning"))
	warnings, _ := utilnet.ParseWarningHeaders(headers) // one that does not parse is left out, as clients do
	for _, warning := range warnings {
		warning.Text = strings.ToValidUTF8(warning.Text[:min(len(warning.Text), maxWarningBytes)], "")
		if len(sent) < maxWarnings && !slices.ContainsFunc(sent, func(w utilnet.WarningHeader) bool { return w.Text == warning.Text }) {
			c.warn(warning.Text)
			sent = append(sent, warning)
		}
	}
}

func (r *reading) get(ctx context.Context, params url.Values) (*store.Entry, error) {
	body, err := r.open(ctx, r.resource.Path(r.query.Namespace)+"/"+r.query.Name, params)
	if err != nil {
		return nil, err
	}
	defer func() { _ = body.Close() }()
	account := budget.From(ctx)
	metered := account.Meter(ctx, body, replyFactor)
	text, err := r.decoder.ReadReply(metered)
	if err == nil {
		_, err = r.decoder.ReadObject(text)
	}
	kept := 0
	defer func() { account.Release(metered.Reserved() - int64(kept)) }()
	if refusal := metered.Refusal(); refusal != nil {
		return nil, requestError{refusal}
	} else if err != nil {
		return nil, errBadReply(r.cluster.Name, err)
	}
	e := r.entry()
	kept = e.Size()
	return e, nil
}

// requestError ends a whole request, although it arose while one member was asked.
type requestError struct{ error }

// entry returns the object that the decoder has just read.
func (r *reading) entry() *store.Entry {
	return &store.Entry{Object: r.decoder.Pack(), Cluster: r.cluster}
}

type outcome[T any] struct {
	member   *cache.Member
	stored   bool // the member was asked as the stored credential
	value    T
	warnings []string
	err      error
}

// gather asks members in parallel. It returns the answers, and the gaps for those that gave none.
// A member that lacks the object or the type gives neither. An error stands for the whole request:
// it is the only member's, or the request is at fault and no member accepts it, or every member forbids it.
func gather[T any](c *call, members []*cache.Member, ask func(context.Context, *reading) (T, error)) (values []T, gaps []cache.Gap, err error) {
	return gatherWith(c, members, c.needsWhole(), ask)
}

// gatherWith is gather with the choice of whether to wait for members that fall behind the others.
func gatherWith[T any](c *call, members []*cache.Member, patient bool, ask func(context.Context, *reading) (T, error)) (values []T, gaps []cache.Gap, err error) {
	ctx, cancel := context.WithTimeout(c.ctx, liveTimeout)
	defer cancel()
	outcomes, t := make(chan outcome[T], len(members)), object.NewPassingType(c.kind())
	var bytes atomic.Int64
	asked, alone := 0, c.query.Cluster != "" && len(members) == 1
	for _, m := range members {
		state := m.Link.State()
		switch unserved := c.unserved(m, state, alone); {
		case unserved.State == fleet.Absent:
		case unserved.State != "":
			gaps = append(gaps, cache.Gap{Cluster: m.Cluster, Status: cache.Status{State: unserved.State, Since: state.Health.Since}})
		case state.Conn == nil || state.Health.Down():
			gaps = append(gaps, gapOf(m, state))
		default:
			asked++
			go func() {
				r := c.newReading(m, state.Conn, t, &bytes)
				value, err := ask(ctx, r)
				outcomes <- outcome[T]{m, state.Conn.ActsAsStored(c.caller), value, r.warnings, err}
			}()
		}
	}
	if alone && len(gaps) == 1 && gaps[0].State != fleet.OtherVersion {
		return nil, nil, c.refuseGaps(gaps)
	}
	var forbidden []error
	all := collect(outcomes, asked, &bytes, patient, cancel)
	accepted := slices.ContainsFunc(all, func(o outcome[T]) bool { return o.err == nil })
	for _, o := range all {
		if fatal, ok := errors.AsType[requestError](o.err); ok {
			return nil, nil, fatal.error
		}
		switch c.passOn(o.warnings); {
		case o.err == nil:
			values = append(values, o.value)
		case apierrors.IsNotFound(o.err):
		case alone || !accepted && (apierrors.IsBadRequest(o.err) || apierrors.IsInvalid(o.err) || apierrors.IsMethodNotSupported(o.err)):
			err = o.err
		case apierrors.IsForbidden(o.err):
			// What a member refuses a caller is not missing from that caller's answer.
			if forbidden = append(forbidden, o.err); o.stored || access.RefusesGateway(o.err) {
				gaps = append(gaps, cache.Gap{Cluster: o.member.Cluster, Status: cache.Status{State: fleet.Refused, Since: time.Now()}})
			}
		default:
			gaps = append(gaps, gapOf(o.member, o.member.Link.State()))
		}
	}
	if len(forbidden) == asked && asked > 0 {
		err = forbidden[0]
		if len(gaps) > 0 && len(members) > asked { // one that was not asked may allow it
			err = cmp.Or(c.reportGaps(gaps), err)
		}
	}
	return values, gaps, errors.Join(err, c.ctx.Err())
}

// unserved returns why a member is not asked for the type, or the zero Status. Discovery can lag behind
// a new type, so a member speaks for itself if the request names it, or if it has just taken a write.
func (c *call) unserved(m *cache.Member, state *member.State, named bool) cache.Status {
	status := cache.Unserved(c.resource, state.APIs)
	if status.State == fleet.Absent {
		if t := c.cache.Find(c.resource); named && state.Health.Ready || t != nil && t.Status(m, c.query.Namespace).Behind {
			return cache.Status{}
		}
	}
	return status
}

// collect waits for all outcomes. Once one member has answered, the others get the first wait, and
// are then cancelled. In a fleet whose long replies are finished one after another, that wait starts
// anew with each; one that never ends gains nothing by it. A patient request waits for them all.
func collect[T any](outcomes <-chan outcome[T], count int, bytes *atomic.Int64, patient bool, cancel func()) []outcome[T] {
	all := make([]outcome[T], 0, count)
	var first time.Time
	var waited <-chan time.Time
	for len(all) < count {
		select {
		case o := <-outcomes:
			switch all = append(all, o); {
			case patient:
			case len(all) == 1:
				bytes.Store(0)
				first, waited = time.Now(), time.After(cache.FirstWait)
			case float64(bytes.Load()) >= healthyBytesPerSecond*time.Since(first).Seconds():
				waited = time.After(cache.FirstWait)
			}
		case <-waited:
			cancel()
		}
	}
	return all
}
