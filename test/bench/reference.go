package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetgate/fleetgate/test/fleettest"
)

const (
	labelRows    = 200
	floorName    = "floor"
	directName   = "direct"
	baselineName = "baseline"
	// samplesFactor multiplies -samples for the added latency, which is a small difference between medians.
	// It divides them for the list by label, which takes the members and the peer long.
	samplesFactor = 5
)

// reference is a gateway before real API servers.
type reference struct {
	*bench
	members []*member
	gateway *gateway
	earlier *gateway // nil without -baseline
	peer    peer

	total int
	// selector, which is escaped for a URL, matches labelled pods.
	selector string
	labelled int
	// sample is a pod of the first member.
	sample podFacts
}

func (r *reference) measurements() []measurement {
	return []measurement{
		{"list", r.listAll}, {"label", r.listByLabel}, {"get", r.get}, {"proxy", r.proxy}, {"bcs", r.bcs},
		{"scan", r.scan}, {"restricted", r.restricted}, {"images", r.images},
	}
}

func runReference(ctx context.Context, b *bench) (err error) {
	b.out.Title = "Reference"
	if err := findInstruments(); err != nil {
		return err
	}
	r := &reference{bench: b}
	if r.members, err = b.openMembers(ctx); err != nil {
		return err
	}
	if err := r.chooseQueries(); err != nil {
		return err
	}
	b.out.Title = fmt.Sprintf("Reference: %d pods on %d real API servers", r.total, len(r.members))
	var contexts []fleettest.Context
	for _, m := range r.members {
		contexts = append(contexts, fleettest.ContextOf(m.name, m.config))
	}
	progress("starting the gateway")
	if r.gateway, err = b.startGateway(ctx, "reference", contexts); err != nil {
		return err
	}
	synced, err := r.gateway.awaitSync(ctx, r.selector, r.labelled, r.total)
	if err != nil {
		return err
	}
	var before usage
	if b.baseline != "" {
		progress("starting the baseline")
		if r.earlier, err = b.startBinary(ctx, b.baseline, baselineName, contexts); err != nil {
			return err
		}
		if _, err = r.earlier.awaitSync(ctx, r.selector, r.labelled, r.total); err != nil {
			return err
		}
		progress("starting both in turns")
		if synced, before, err = r.compareStarts(ctx, contexts); err != nil {
			return err
		}
	}
	if r.peer, err = r.openPeer(ctx); err != nil {
		return err
	}
	started := b.peer.start != ""
	r.addUsage("Resident after sync", "MB", synced.residentMB, before.residentMB, r.peer.synced.residentMB, r.peer.pids != nil, 1.0/12)
	r.addUsage("Start to synced", "s", synced.ageSeconds, before.ageSeconds, r.peer.synced.ageSeconds, started, 1.0/2)
	r.addUsage("Own CPU until synced", "s", synced.cpuSeconds, before.cpuSeconds, r.peer.synced.cpuSeconds, started, 1.0/5)
	return b.measure(ctx, r.measurements())
}

func (r *reference) addUsage(name, unit string, own, before, peers float64, peerKnown bool, bound float64) {
	figures := []figure{{gatewayName, own}}
	if r.earlier != nil {
		figures = append(figures, figure{baselineName, before})
	}
	if peerKnown {
		figures = append(figures, figure{r.peer.name, peers})
	}
	r.out.add(name, unit, figures...).against(r.peer.name, atMost(bound))
}

// withBaseline adds an entrant that sends own, an administrator's request, to the baseline, if there is one.
func (r *reference) withBaseline(own request, entrants ...entrant) []entrant {
	if r.earlier == nil {
		return entrants
	}
	return append(entrants, enter(baselineName, request{r.earlier.server, own.path, own.pods}))
}

// chooseQueries finds the label whose number of pods is nearest to labelRows.
func (r *reference) chooseQueries() error {
	counts := map[string]int{}
	for _, m := range r.members {
		r.total += len(m.pods)
		for _, pod := range m.pods {
			for _, label := range pod.labels {
				counts[label]++
			}
		}
	}
	if len(counts) == 0 {
		return errors.New("the members' pods have no labels; start from empty members")
	}
	distance := func(label string) int { return max(counts[label]-labelRows, labelRows-counts[label]) }
	r.selector = slices.MinFunc(slices.Sorted(maps.Keys(counts)), func(a, b string) int { return distance(a) - distance(b) })
	r.labelled, r.sample = counts[r.selector], r.members[0].pods[0]
	return nil
}

func (r *reference) count(match func(podFacts) bool) (n int) {
	for _, m := range r.members {
		n += m.count(match)
	}
	return n
}

func (r *reference) samplePath() string {
	return "/api/v1/namespaces/" + r.sample.namespace + "/pods/" + r.sample.name
}

// startFloor starts a server that answers with the bytes of the reply to like.
func (b *bench) startFloor(ctx context.Context, like request) (_ entrant, stop func(), err error) {
	file, err := os.Create(filepath.Join(b.fleet.Dir, "reply"))
	if err != nil {
		return entrant{}, nil, err
	}
	defer func() { _ = os.Remove(file.Name()) }()
	_, err = like.read(ctx, file)
	if err := errors.Join(err, file.Close()); err != nil {
		return entrant{}, nil, err
	}
	floor, stop, err := b.startChild(floorRole, childConfig{Dir: b.fleet.Dir})
	return enter(floorName, request{floor, like.path, like.pods}), stop, err
}

// list times a list at the gateway, the floor, all members in parallel, and the peer.
func (r *reference) list(ctx context.Context, with instrument, rounds int, path string, match func(podFacts) bool) (request, []figure, error) {
	own := request{r.gateway.server, "/fleet" + path, r.count(match)}
	floor, stop, err := r.startFloor(ctx, own)
	if err != nil {
		return own, nil, err
	}
	defer stop()
	direct := enter(directName)
	for _, m := range r.members {
		direct.requests = append(direct.requests, request{m.server, path, m.count(match)})
	}
	figures, err := compare(ctx, with, rounds, math.Min, append(r.withBaseline(own, enter(gatewayName, own), floor, direct), r.peer.reads(path, own.pods)...))
	return own, figures, err
}

func (r *reference) listAll(ctx context.Context) error {
	own, figures, err := r.list(ctx, fresh, r.runs, allPods, func(podFacts) bool { return true })
	if err != nil {
		return err
	}
	r.out.add(fmt.Sprint("List all ", r.total), "ms", figures...).against(floorName, atMost(1.3))
	used, err := readUsage(r.gateway.PID())
	var before usage
	if err == nil && r.earlier != nil {
		before, err = readUsage(r.earlier.PID())
	}
	peers, peerErr := readUsage(r.peer.pids...)
	if err := errors.Join(err, peerErr); err != nil {
		return err
	}
	r.addUsage("Peak after full lists", "MB", used.peakMB, before.peakMB, peers.peakMB, r.peer.pids != nil, 1.0/20)
	return errors.Join(r.gateway.heapProfile(ctx, "list"), r.gateway.profile(ctx, "list", fresh, own))
}

func (r *reference) listByLabel(ctx context.Context) error {
	matches := func(p podFacts) bool { return slices.Contains(p.labels, r.selector) }
	own, figures, err := r.list(ctx, warm, max(1, r.samples/samplesFactor), allPods+"?labelSelector="+r.selector, matches)
	if err != nil {
		return err
	}
	r.out.add(fmt.Sprint(r.labelled, " by label"), "ms", figures...).against(r.peer.name, nil)
	return r.gateway.profile(ctx, "label", warm, own)
}

func (r *reference) get(ctx context.Context) error {
	path, first := r.samplePath(), r.members[0]
	own := request{r.gateway.server, "/fleet" + path + "@" + first.name, 1}
	floor, stop, err := r.startFloor(ctx, own)
	if err != nil {
		return err
	}
	defer stop()
	entrants := r.withBaseline(own, enter(gatewayName, own), floor, enter(directName, request{first.server, path, 1}))
	figures, err := r.rates(ctx, append(entrants, r.peer.reads(path, 1)...)...)
	if err != nil {
		return err
	}
	r.out.add("Gets", "/s", figures...).against(floorName, atLeast(0.5))
	return r.gateway.profile(ctx, "get", r.load, own)
}

func (r *reference) proxy(ctx context.Context) error {
	path, first := r.samplePath(), r.members[0]
	own := request{r.gateway.server, "/clusters/" + first.name + path, 1}
	bare, stop, err := r.startBareProxy(first)
	if err != nil {
		return err
	}
	defer stop()
	entrants := r.withBaseline(own, enter(directName, request{first.server, path, 1}), enter(gatewayName, own), enter(bareProxyName, request{bare, path, 1}))
	if r.peer.proxy != nil {
		entrants = append(entrants, enter(r.peer.name, request{r.peer.proxy, path, 1}))
	}
	times, err := compare(ctx, warm, r.samples*samplesFactor, math.Min, entrants)
	if err != nil {
		return err
	}
	added := times[1:]
	for i := range added {
		added[i].Value -= times[0].Value
	}
	r.out.add("Proxy: added latency", "ms", added...).against(bareProxyName, atMost(1.15))

	entrants[0], entrants[1] = entrants[1], entrants[0]
	rates, err := r.rates(ctx, entrants...)
	if err != nil {
		return err
	}
	r.out.add("Proxy: gets", "/s", rates...).against(directName, atLeast(0.7))
	return r.gateway.profile(ctx, "proxy", r.load, own)
}

func (r *reference) scan(ctx context.Context) error {
	image := r.sample.images[0]
	own := request{
		r.gateway.server, "/fleet" + allPods + "?fieldSelector=" + url.QueryEscape("spec.containers.image="+image),
		r.count(func(p podFacts) bool { return slices.Contains(p.images, image) }),
	}
	figures, err := r.freshTimes(ctx, r.withBaseline(own, enter("scan", own), enter("list all", request{r.gateway.server, "/fleet" + allPods, r.total}))...)
	if err != nil {
		return err
	}
	r.out.add(fmt.Sprintf("Scan for %d by image", own.pods), "ms", figures...).against("list all", atMost(0.5))

	// The kernel counts CPU in hundredths of a second, so one scan is too short to tell.
	before, beforeErr := readUsage(r.gateway.PID())
	began := time.Now()
	for err == nil && time.Since(began) < 2*r.loadTime {
		err = own.check(ctx)
	}
	elapsed := time.Since(began)
	after, afterErr := readUsage(r.gateway.PID())
	if err := errors.Join(err, beforeErr, afterErr); err != nil {
		return err
	}
	r.out.add("Cores busy in a scan", "", figure{gatewayName, (after.cpuSeconds - before.cpuSeconds) / elapsed.Seconds()},
		figure{"machine", float64(runtime.NumCPU())}).against("machine", atLeast(0.75))
	return r.gateway.profile(ctx, "scan", warm, own)
}

// restricted compares a list of all namespaces, by a caller who may read one, with an
// administrator's list of that one.
func (r *reference) restricted(ctx context.Context) error {
	user, namespace := r.fleet.NewUser(), r.sample.namespace
	for _, m := range r.members {
		revoke, err := m.grant(ctx, user, namespace)
		defer revoke()
		if err != nil {
			return err
		}
	}
	pods := r.count(func(p podFacts) bool { return p.namespace == namespace })
	listAt := func(g *gateway) (request, error) {
		caller, err := r.newServer(g.Config("", user))
		if err != nil {
			return request{}, err
		}
		list := request{caller, "/fleet" + allPods, pods}
		return list, fleettest.Await(ctx, fleettest.Timeout, func() error { return list.check(ctx) })
	}
	own, err := listAt(r.gateway)
	if err != nil {
		return err
	}
	admin := request{r.gateway.server, "/fleet/api/v1/namespaces/" + namespace + "/pods", pods}
	entrants := []entrant{enter("restricted", own), enter("administrator", admin)}
	if r.earlier != nil {
		before, err := listAt(r.earlier)
		if err != nil {
			return err
		}
		entrants = append(entrants, enter(baselineName, before))
	}
	figures, err := r.freshTimes(ctx, entrants...)
	if err != nil {
		return err
	}
	r.out.add(fmt.Sprintf("A restricted caller lists %d", own.pods), "ms", figures...).against("administrator", nil)
	return r.gateway.profile(ctx, "restricted", fresh, own)
}

// grant lets a user list the pods of a namespace. The caller must call revoke even after an error.
func (m *member) grant(ctx context.Context, user, namespace string) (revoke func(), err error) {
	roles, bindings := m.api.RbacV1().Roles(namespace), m.api.RbacV1().RoleBindings(namespace)
	role, err := roles.Create(ctx, &rbacv1.Role{
		ObjectMeta: metav1.ObjectMeta{GenerateName: userAgent + "-"},
		Rules:      []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"pods"}, Verbs: []string{"list"}}},
	}, metav1.CreateOptions{})
	if err != nil {
		return func() {}, err
	}
	_, err = bindings.Create(ctx, &rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: role.Name},
		RoleRef:    rbacv1.RoleRef{Kind: "Role", Name: role.Name},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: user}},
	}, metav1.CreateOptions{})
	return func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), fleettest.Timeout)
		defer cancel()
		if err := errors.Join(bindings.Delete(ctx, role.Name, metav1.DeleteOptions{}), roles.Delete(ctx, role.Name, metav1.DeleteOptions{})); err != nil {
			progress("cannot remove the role and binding %s/%s from %s: %v", namespace, role.Name, m.name, err)
		}
	}, err
}
