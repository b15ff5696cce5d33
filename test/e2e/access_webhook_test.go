package e2e

import (
	"encoding/json"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"github.com/fleetgate/fleetgate/test/fleettest"
)

// webhookRule decides the reads of ConfigMaps and Secrets that it matches. An empty field matches all.
type webhookRule struct {
	verb, namespace, name string
	// labelled and fielded match only requests with such a selector.
	labelled, fielded bool
	deny, fail        bool
	// stall, if set, holds the answer back until it is closed.
	stall <-chan struct{}
}

func (r webhookRule) matches(asked *authorizationv1.ResourceAttributes) bool {
	fits := func(rule, value string) bool { return rule == "" || rule == value }
	return asked != nil && (asked.Resource == "configmaps" || asked.Resource == "secrets") &&
		fits(r.verb, asked.Verb) && fits(r.namespace, asked.Namespace) && fits(r.name, asked.Name) &&
		(!r.labelled || asked.LabelSelector != nil) && (!r.fielded || asked.FieldSelector != nil)
}

func randomWebhookRules(random *rand.Rand, namespaces []string) (rules []webhookRule) {
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	// An exception comes before the rule that it narrows.
	open := pick(namespaces...)
	rules = append(rules, webhookRule{namespace: open, name: pick("a", "b"), deny: true}, webhookRule{namespace: open, verb: pick("", "get")})
	for range 4 {
		rule := webhookRule{verb: pick("", "get", "list", "watch"), namespace: pick(append(namespaces, "")...), name: pick("", "", "a"), deny: random.IntN(2) == 0}
		rule.labelled = !rule.deny && random.IntN(2) == 0
		rules = append(rules, rule)
	}
	return rules
}

// authorizationWebhook follows a user's first matching rule, and leaves the rest to RBAC.
type authorizationWebhook struct {
	// args make an API server ask it before RBAC, and keep none of its answers.
	args  []string
	rules sync.Map
}

func newAuthorizationWebhook(t *testing.T) *authorizationWebhook {
	hook, config := &authorizationWebhook{}, filepath.Join(t.TempDir(), "webhook")
	server := httptest.NewServer(hook)
	t.Cleanup(server.Close)
	noError(t, fleettest.WriteKubeconfig(config, fleettest.ContextOf("webhook", &rest.Config{Host: server.URL})))
	hook.args = []string{
		"--authorization-config=" + tempFile(t, "authorization.yaml", `
apiVersion: apiserver.config.k8s.io/v1
kind: AuthorizationConfiguration
authorizers:
- {type: Node, name: node}
- type: Webhook
  name: webhook
  webhook:
    {timeout: 30s, authorizedTTL: 1ms, unauthorizedTTL: 1ms, subjectAccessReviewVersion: v1, failurePolicy: NoOpinion,
     connectionInfo: {type: KubeConfigFile, kubeConfigFile: `+config+`}}
- {type: RBAC, name: rbac}
`)}
	return hook
}

func (h *authorizationWebhook) set(user string, rules ...webhookRule) { h.rules.Store(user, rules) }

func (h *authorizationWebhook) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	var review authorizationv1.SubjectAccessReview
	if err := json.NewDecoder(req.Body).Decode(&review); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	stored, _ := h.rules.Load(review.Spec.User)
	rules, _ := stored.([]webhookRule)
	if i := slices.IndexFunc(rules, func(r webhookRule) bool { return r.matches(review.Spec.ResourceAttributes) }); i >= 0 {
		if rules[i].fail {
			http.Error(w, "broken", http.StatusBadRequest) // a 500 would be tried again for seconds
			return
		}
		if rules[i].stall != nil {
			select {
			case <-rules[i].stall:
			case <-req.Context().Done():
			}
		}
		review.Status = authorizationv1.SubjectAccessReviewStatus{Allowed: !rules[i].deny, Denied: rules[i].deny}
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(review)
}

func testWebhookDeniesOneName(t *testing.T, g *fleettest.Gateway, north *fleettest.Member, hook *authorizationWebhook) {
	ns, byWebhook, byRBAC := newNamespace(t, north), lab.NewUser(), lab.NewUser()
	addConfigMap(t, north, ns, "open", "")
	addConfigMap(t, north, ns, "closed", "")
	except := webhookRule{name: "closed", deny: true}
	hook.set(byWebhook, except, webhookRule{namespace: ns})
	hook.set(byRBAC, except)
	grantConfigMaps(t, north, ns, byRBAC)
	awaitWhole(t, fleetView(g), configMapsPath(ns), "open@north", "closed@north")
	for _, user := range []string{byWebhook, byRBAC} {
		view := g.Config("/fleet", user)
		awaitCode(t, view, configMapsPath(ns)+"/open@north", http.StatusOK)
		for _, path := range []string{
			configMapsPath(ns) + "/closed@north", configMapsPath(ns) + "/closed", configMapsPath(ns+"@north") + "/closed",
			configMapsPath(ns+"@north") + "?fieldSelector=metadata.name%3Dclosed", configMapsPath(ns+"@north") + "?watch=1&fieldSelector=metadata.name%3Dclosed",
		} {
			if r := httpGet(t, view, path); r.code == http.StatusOK && mentions(string(r.body), "closed") == nil {
				t.Errorf("%s shows %s", r.request, r.body)
			}
			awaitCode(t, view, path, http.StatusForbidden)
		}
	}
}

func testWebhookGrantsANamespace(t *testing.T, g *fleettest.Gateway, north *fleettest.Member, hook *authorizationWebhook) {
	bound, granted, user := newNamespace(t, north), newNamespace(t, north), lab.NewUser()
	addConfigMap(t, north, bound, "by-rbac", "")
	addConfigMap(t, north, granted, "by-webhook", "")
	addConfigMap(t, north, newNamespace(t, north), "not-granted", "")
	grantConfigMaps(t, north, bound, user)
	hook.set(user, webhookRule{namespace: granted})
	view := g.Config("/fleet/strict", user)
	awaitWhole(t, view, everyConfigMap, "by-rbac@north", "by-webhook@north")
	fleettest.Eventually(t, func() error {
		events := string(httpGet(t, view, everyConfigMap+"?watch=1&timeoutSeconds=1").body)
		if strings.Contains(events, "not-granted") {
			t.Errorf("the watch shows too much: %s", events)
		}
		return mentions(events, "by-rbac@north", "by-webhook@north")
	})
}

func testWebhookRequiresASelector(t *testing.T, g *fleettest.Gateway, north *fleettest.Member, hook *authorizationWebhook) {
	ns, user := newNamespace(t, north), lab.NewUser()
	addConfigMap(t, north, ns, "mine", "team=a")
	addConfigMap(t, north, ns, "other", "")
	hook.set(user, webhookRule{namespace: ns, labelled: true}, webhookRule{namespace: ns, fielded: true})
	view := g.Config("/fleet/strict", user)
	awaitWhole(t, view, configMapsPath(ns)+"?labelSelector=team%3Da", "mine@north")
	addSecret(t, north, ns, "key")
	awaitWhole(t, view, "/api/v1/namespaces/"+ns+"/secrets?fieldSelector=type%3DOpaque", "key@north")
	// The member would see no selector in these.
	for _, query := range []string{"", "?labelSelector=fleetgate.dev/cluster%3Dnorth", "?where=true"} {
		awaitCode(t, view, configMapsPath(ns)+query, http.StatusForbidden)
	}
}

func testWebhookFails(t *testing.T, g *fleettest.Gateway, north *fleettest.Member, hook *authorizationWebhook) {
	ns, bound, user := newNamespace(t, north), newNamespace(t, north), lab.NewUser()
	addConfigMap(t, east, ns, "flags", "")
	addConfigMap(t, north, ns, "flags", "")
	addConfigMap(t, north, bound, "by-rbac", "")
	grantConfigMaps(t, east, ns, user)
	grantConfigMaps(t, north, bound, user)
	awaitWhole(t, g.Config("/fleet/strict", user), configMapsPath(ns), "flags@east")
	w := watchConfigMaps(t, g.Config("/fleet/strict", user), ns, metav1.ListOptions{})
	expectEvent(t, w, watch.Added, "flags@east")

	hook.set(user, webhookRule{fail: true})
	grantRule(t, north, bound, userSubject(user), readRule("pods")) // has the caller reviewed again
	if event, _ := receive(t, w); event.Type != watch.Error || !apierrors.IsServiceUnavailable(apierrors.FromObject(event.Object)) {
		t.Errorf("a strict watch got %s %v, want a 503", event.Type, event.Object)
	}
	noError(t, httpGet(t, north.Config(user), configMapsPath(ns)).expect(http.StatusInternalServerError))
	for _, path := range []string{configMapsPath(ns), configMapsPath(ns) + "/flags", configMapsPath(ns) + "?watch=1&timeoutSeconds=1", everyConfigMap} {
		namesGap(t, g, user, path, "north")
	}
	awaitGap(t, g.Config("/fleet", user), everyConfigMap, "north", "flags@east", "by-rbac@north")
	awaitWhole(t, g.Config("/fleet/strict", user), configMapsPath(bound), "by-rbac@north")
	cannotSay(t, lab.Kubectl(t, g.Config("/fleet", user)), "north", "delete", "configmaps", "-n", ns)

	hook.set(user, webhookRule{namespace: ns})
	awaitWhole(t, g.Config("/fleet/strict", user), configMapsPath(ns), "flags@east", "flags@north")
}

func testWebhookStalls(t *testing.T, g *fleettest.Gateway, north *fleettest.Member, hook *authorizationWebhook) {
	bound, granted, user := newNamespace(t, north), newNamespace(t, north), lab.NewUser()
	addConfigMap(t, north, bound, "by-rbac", "")
	addConfigMap(t, north, granted, "by-webhook", "")
	grantConfigMaps(t, north, bound, user)
	stalled := make(chan struct{})
	release := sync.OnceFunc(func() { close(stalled) })
	defer release()
	hook.set(user, webhookRule{namespace: granted, stall: stalled})
	awaitGap(t, g.Config("/fleet", user), everyConfigMap, "north", "by-rbac@north")
	release()
	awaitWhole(t, g.Config("/fleet/strict", user), everyConfigMap, "by-rbac@north", "by-webhook@north")
}
