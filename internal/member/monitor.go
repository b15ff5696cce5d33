package member

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"regexp"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/klog/v2"
)

const (
	minRetry = 200 * time.Millisecond
	maxRetry = 1500 * time.Millisecond
	// requestedInterval is the least time between two checks that Conn.requestCheck causes.
	requestedInterval = time.Second
	versionInterval   = time.Minute
	renewalTimeout    = 2 * time.Second
	maxDocument       = 32 << 20
	acceptAny         = "*/*"
)

var (
	errRejected = errors.New("the cluster rejected the gateway's credential (401); renew it in the cluster's Secret or kubeconfig")
	failedCheck = regexp.MustCompile(`(?m)^\[-\]([\w./-]{1,64}) failed`)
)

// monitor checks the health and discovery of one Conn, from one goroutine.
type monitor struct {
	set    *Set
	member *Member
	conn   *Conn

	documents  [2]document // of /api and /apis
	discoverAt time.Time
	versionAt  time.Time
	retry      wait.Backoff // while the member is not ready
}

func (m *monitor) run(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(m.conn.life, cancel)()

	timer := time.NewTimer(0)
	m.resetRetry()
	var lastRequested time.Time
	for {
		// While checks are requested too fast, the latest request stays in its channel until the pause is over.
		checkRequests, pause := m.conn.checkRequests, (<-chan time.Time)(nil)
		if left := requestedInterval - time.Since(lastRequested); left > 0 {
			checkRequests, pause = nil, time.After(left)
		}
		select {
		case <-ctx.Done():
			return
		case <-pause:
			continue
		case <-timer.C:
			m.check(ctx, false)
		case <-checkRequests:
			m.check(ctx, true)
			lastRequested = time.Now()
		case done := <-m.conn.refreshes:
			m.check(ctx, true)
			close(done)
		}
		timer.Reset(m.delay())
	}
}

func (m *monitor) resetRetry() {
	m.retry = wait.Backoff{Duration: minRetry, Factor: 2, Steps: math.MaxInt, Cap: m.set.opts.ProbeInterval}
}

func (m *monitor) delay() time.Duration {
	interval := m.set.opts.ProbeInterval
	if m.member.actual.Load().Health.Ready {
		m.resetRetry()
	} else {
		// A fleet that is down as a whole costs at most about a thousand dials a second.
		ceiling := max(maxRetry, time.Duration(len(m.set.List()))*time.Millisecond)
		interval = min(interval, ceiling, m.retry.Step())
	}
	return wait.Jitter(interval*4/5, 0.4)
}

// check probes the member and publishes its health. It also reads the APIs if they are due, or if discover is set.
func (m *monitor) check(ctx context.Context, discover bool) {
	started := time.Now()
	m.conn.checking.Store(&started)
	defer m.conn.checking.Store(nil)

	state := m.member.actual.Load()
	apis, info := state.APIs, state.Version
	reason, err := m.conn.probe(ctx)
	if reason == ReasonNotReachable && state.Health.Ready && time.Since(started) < time.Second {
		reason, err = m.conn.probe(ctx) // one broken connection is not an outage
	}
	if errors.Is(err, errTooManyConnections) {
		return // says nothing about the member
	}
	if err == nil {
		reason, err = m.checkCluster(ctx, state.Health)
	}

	// Discovery is read from a ready member only: one that is starting lists too few types.
	// It needs a credential, so it also finds a bad one where /readyz is open to all.
	if err == nil && (discover || !state.Health.Ready || !started.Before(m.discoverAt)) {
		interval := max(m.set.opts.DiscoveryInterval, time.Duration(len(m.set.List()))*10*time.Millisecond)
		m.discoverAt = started.Add(interval - m.set.opts.ProbeInterval/2)

		switch read, readErr := m.discover(ctx, apis); {
		case readErr == nil:
			apis = read
		case isCredentialFailure(readErr):
			reason, err = ReasonCredential, readErr
		case apis == nil, state.Health.Reason == ReasonCredential, state.Health.Reason == ReasonDiscovery:
			reason, err = ReasonDiscovery, fmt.Errorf("read the cluster's APIs: %w", readErr)
		default:
			klog.FromContext(ctx).V(2).Info("Keeping the last known APIs", "cluster", m.member.name, "err", readErr)
		}
		if err == nil && (info == nil || apis != state.APIs || !state.Health.Ready || !started.Before(m.versionAt)) {
			info = m.version(ctx, info)
		}
	}
	if ctx.Err() != nil || m.conn.life.Err() != nil {
		return
	}

	message := "the cluster is healthy and accepts the gateway's credential"
	if err != nil {
		message = describe(err)
	}
	if reason == ReasonNotReachable {
		m.conn.stored.closeIdle()
		m.conn.impersonating().closeIdle()
	}
	if m.publish(reason, message, apis, info) && reason != state.Health.Reason && (state.Health.Probed || err != nil) {
		klog.FromContext(ctx).Info("Cluster health changed", "cluster", m.member.name, "reason", reason, "message", message)
	}
	if err == nil {
		// A member that is slow about this must not hold up its next check for long.
		ctx, cancel := context.WithTimeout(ctx, renewalTimeout)
		defer cancel()
		m.conn.renewProofs(ctx)
	}
}

// checkCluster finds out whether a member that is ready is the cluster that it should be.
func (m *monitor) checkCluster(ctx context.Context, health Health) (reason string, _ error) {
	switch err := m.conn.stored.confirmCluster(ctx, false); {
	case err == nil:
		return ReasonReady, nil
	case isRefuted(err):
		return ReasonOtherCluster, err
	case isCredentialFailure(err):
		return ReasonCredential, err
	case health.Ready && m.conn.shownUID.Load() != nil:
		// Requests fail meanwhile. An outage would have every type listed again in a member that is busy already.
		return ReasonReady, nil
	default:
		return ReasonDiscovery, fmt.Errorf("it does not say which cluster it is: %w", err)
	}
}

// publish records an outcome, unless the connection has gone out of use meanwhile.
func (m *monitor) publish(reason, message string, apis *APIs, info *version.Info) bool {
	m.set.mu.Lock()
	defer m.set.mu.Unlock()
	next := *m.member.actual.Load()
	if next.Conn != m.conn {
		return false
	}
	next.Health, next.APIs, next.Version = next.Health.then(reason, message), apis, info
	m.set.publishLocked(m.member, next)
	return true
}

// probe asks whether the member is ready. The error is nil if it is.
func (c *Conn) probe(ctx context.Context) (reason string, err error) {
	ctx, cancel := context.WithTimeout(ctx, c.opts.ProbeTimeout)
	defer cancel()

	path := "/readyz"
	r, err := c.stored.ask(ctx, Request{Path: path, Accept: acceptAny})
	if err == nil && r.code == http.StatusNotFound {
		path = "/healthz"
		r, err = c.stored.ask(ctx, Request{Path: path, Accept: acceptAny})
	}
	if err == nil && r.code == http.StatusForbidden {
		// Some clusters hide their health. But one that is starting refuses everything, until it has read its RBAC.
		path = "/api"
		r, err = c.stored.ask(ctx, Request{Path: path, Accept: acceptAny})
	}
	switch {
	case isCredentialFailure(err):
		return ReasonCredential, err
	case err != nil:
		return ReasonNotReachable, err
	case r.code == http.StatusOK:
		return ReasonReady, nil
	case c.tunnelled && (r.code == http.StatusServiceUnavailable || r.code == http.StatusGatewayTimeout): // the agent's own answer
		return ReasonNotReachable, r.unexpected(path)
	}
	err = r.unexpected(path)
	var failed []string
	for _, match := range failedCheck.FindAllSubmatch(r.body, 5) {
		failed = append(failed, string(match[1]))
	}
	if len(failed) > 0 {
		err = fmt.Errorf("%w; failing checks: %s", err, strings.Join(failed, ", "))
	}
	return ReasonNotReady, err
}

// version returns the member's version, or last if that is unchanged or cannot be read.
func (m *monitor) version(ctx context.Context, last *version.Info) *version.Info {
	ctx, cancel := context.WithTimeout(ctx, m.set.opts.ProbeTimeout)
	defer cancel()
	var info version.Info
	if r, err := m.conn.stored.ask(ctx, Request{Path: "/version"}); err != nil || r.code != http.StatusOK || json.Unmarshal(r.body, &info) != nil {
		return last
	}
	m.versionAt = time.Now().Add(versionInterval)
	if last != nil && *last == info {
		return last
	}
	return &info
}
