package access_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/fleetgate/fleetgate/internal/access"
	"github.com/fleetgate/fleetgate/internal/cache/cachetest"
)

// These are the times of docs/reference/authorization.md. The grace is short so that outages can outlast it.
const (
	rbacPromise    = 10 * time.Second
	webhookPromise = time.Minute
	modelGrace     = 30 * time.Second
)

// right is ann's right to use a verb on the pods of a namespace.
type right struct {
	verb      access.Verb
	namespace string
}

// model changes a member at random, and knows until when each of its rights may be shown.
type model struct {
	*server
	until map[right]time.Time
	// unreachable is whether the member is cut off, and back is when it last stopped being so.
	unreachable bool
	back        time.Time
	start       func()
}

// note extends the rights that the member gives now by the time promised for the next change.
func (m *model) note(promise time.Duration) {
	for _, verb := range []access.Verb{access.Get, access.List, access.Watch} {
		for _, namespace := range []string{"a", "b", "c"} {
			if m.allows(verb, namespace) {
				m.until[right{verb, namespace}] = time.Now().Add(promise)
			}
		}
	}
}

// change grants, narrows or revokes a right.
func (m *model) change(random *rand.Rand) {
	namespace := []string{"", "a", "b"}[random.IntN(3)]
	verbs := [][]access.Verb{nil, nil, only(access.List), only(access.Watch), only(access.Get)}[random.IntN(5)]
	name := "in-" + namespace
	_, bound := m.bindings[name]
	switch n := random.IntN(4); {
	case n < 2 && m.script.webhook:
		if m.script.forbidden == nil {
			m.note(webhookPromise)
		} else {
			m.note(rbacPromise)
		}
		m.set(func(s *script) { s.grants = []rule{{namespace: namespace, verbs: verbs}}[:1-len(s.grants)] })
	case !bound:
		m.bind(name, rule{namespace: namespace, verbs: verbs})
	case n == 3:
		m.note(rbacPromise)
		m.editRole(name, verbs...)
	default:
		m.note(rbacPromise)
		m.unbind(name)
	}
}

type fault int

const (
	healthy fault = iota
	slow
	failing
	hanging
	stopped
	// watchesRefused leaves the reviews alone.
	watchesRefused
)

// fail replaces the member's fault by another.
func (m *model) fail(next fault) {
	if m.unreachable {
		m.back = time.Now()
	}
	m.unreachable = next == hanging || next == stopped
	m.start()
	m.set(func(s *script) {
		s.latency, s.code = 0, 0
		switch next {
		case slow:
			s.latency = 300 * time.Millisecond
		case failing:
			s.code = http.StatusInternalServerError
		case hanging:
			s.latency = forever
		}
	})
	if next == stopped {
		m.start = m.Stop()
	}
	if next == watchesRefused {
		m.start = m.Fail(func(r cachetest.Request) bool { return r.APIGroup == rbacv1.GroupName }, http.StatusTooManyRequests)
		m.CutWatches()
	}
}

func (m *model) mayShow(r right) bool {
	until := m.until[r]
	if m.unreachable || time.Since(m.back) < rbacPromise {
		until = until.Add(modelGrace)
	}
	return m.allows(r.verb, r.namespace) || !time.Now().After(until)
}

func TestNoRightOutlastsItsPromise(t *testing.T) {
	for seed := range uint64(8) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			simulateWith(t, access.Options{Grace: modelGrace}, func(f *fixture) {
				f.remove("west")
				f.east.set(func(s *script) {
					s.webhook = seed&1 != 0
					if seed&2 != 0 {
						s.forbidden = []string{"rolebindings"}
					}
				})
				m, random := &model{server: f.east, until: map[right]time.Time{}, start: func() {}}, rand.New(rand.NewPCG(seed, 0))
				// The UID keeps the watch from sharing its decisions with the list, whose requests would renew them.
				attrs := request(access.Watch, "")
				attrs.Caller = &user.DefaultInfo{Name: "ann", UID: "watcher"}
				watch := f.open(attrs)
				watched, cluster := watch.Peek(f.members), f.members()[0].Cluster
				// observe calls judge with all that requests and the open watch are now given.
				observe := func(judge func(r right, shown bool)) {
					if watched.Stale() {
						next := watch.Peek(f.members)
						if describeGrant(next.Grant(cluster)) != describeGrant(watched.Grant(cluster)) && next.LastChange(access.Latest) <= watched.LastChange(access.Latest) {
							f.Fatalf("%s became %s, without a version", f.describe(watched), f.describe(next))
						}
						watched = next
					}
					for verb, p := range map[access.Verb]*access.Permissions{access.Watch: watched, access.List: f.peek(listPods(""))} {
						for _, namespace := range []string{"a", "b", "c"} {
							judge(right{verb, namespace}, p.Grant(cluster).All || slices.Contains(p.Grant(cluster).Namespaces, namespace))
						}
					}
					judge(right{access.Get, "a"}, f.peek(getPod("web")).Reaches(cluster))
				}
				run := func(d time.Duration) {
					for end := time.Now().Add(d); time.Now().Before(end); cachetest.Advance(time.Duration(1+random.IntN(2000)) * time.Millisecond) {
						observe(func(r right, shown bool) {
							if shown && !m.mayShow(r) {
								f.Fatalf("%v is still allowed, %v after it had to end", r, time.Since(m.until[r]))
							}
						})
					}
				}
				for range 25 {
					m.change(random)
					run([]time.Duration{0, 0, time.Second, 5 * time.Second}[random.IntN(4)])
					m.fail([]fault{healthy, healthy, slow, failing, failing, hanging, stopped, watchesRefused}[random.IntN(8)])
					run([]time.Duration{3 * time.Second, 12 * time.Second, 65 * time.Second}[random.IntN(3)])
					if random.IntN(4) > 0 {
						m.fail(healthy)
						run(5 * time.Second)
					}
				}

				// Allowing nothing would keep the promise too, so the answers must end up exact.
				m.fail(healthy)
				run(2 * webhookPromise)
				observe(func(r right, shown bool) {
					if shown != m.allows(r.verb, r.namespace) {
						f.Errorf("in the end, %v is allowed: %t", r, shown)
					}
				})
			})
		})
	}
}
