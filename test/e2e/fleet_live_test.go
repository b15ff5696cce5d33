package e2e

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

func addSecret(t *testing.T, m *fleettest.Member, ns, name string) {
	t.Helper()
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, StringData: map[string]string{"home": m.Name}}
	_, err := m.Client.CoreV1().Secrets(ns).Create(t.Context(), secret, metav1.CreateOptions{})
	noError(t, err)
}

func TestFleetReadsSecretsLive(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	front := west.NewFront(t, "")
	g := ownGateway(t, eastAnd(front.Context()))
	view, path := fleetView(g), "/api/v1/namespaces/"+ns+"/secrets"

	// No waiting here: a live read shows a member's change at once.
	addSecret(t, east, ns, "key")
	noError(t, httpGet(t, view, path).lists("key@east"))
	addSecret(t, west, ns, "key")
	noError(t, httpGet(t, view, path).lists("key@east", "key@west"))
	var secret corev1.Secret
	noError(t, httpGet(t, view, path+"/key@west").decode(&secret))
	if secret.Name != "key@west" || string(secret.Data["home"]) != "west" {
		t.Errorf("got %s from %s", secret.Name, secret.Data["home"])
	}
	httpGet(t, view, path+"/key").status(t, http.StatusConflict, "key@east", "key@west")
	out := g.Kubectl(t, fleet.ReadContext).Run(t, "-n", ns, "get", "secrets", "--chunk-size=1")
	noError(t, mentions(out, "CLUSTER", "TYPE", "key@east", "key@west", "Opaque"))
	if report := cachedType(t, g, "secrets"); report != nil || len(front.Calls(fleettest.Watches("secrets"))) > 0 {
		t.Errorf("Secrets are cached although no registry names them: %+v", report)
	}

	if r := httpGet(t, view, path+"?watch=true&timeoutSeconds=1"); r.code/100 != 4 {
		t.Errorf("a watch of uncached Secrets in two clusters: got %d %.300s", r.code, r.body)
	}
	w, err := typedClient(t, view).CoreV1().Secrets(ns).Watch(t.Context(), metav1.ListOptions{LabelSelector: fleet.ClusterLabel + "=west"})
	noError(t, err)
	defer w.Stop()
	expectEvent(t, w, watch.Added, "key@west")

	defer front.Fail(fleettest.Lists("secrets"), http.StatusInternalServerError)()
	awaitGap(t, view, path, "west", "key@east")
	httpGet(t, fleetView(g, "/strict"), path).status(t, http.StatusServiceUnavailable, "west")
}

func TestFleetLiveListDoesNotWaitForAFloodingMember(t *testing.T) {
	t.Parallel()
	ns, front := newNamespace(t), west.NewFront(t, "")
	addSecret(t, east, ns, "key")
	g := ownGateway(t, eastAnd(front.Context()))
	// 3 MB a second for 20 s, in a list that is valid: a gateway that waited would show it, and name no gap.
	item := itemText(ns, "flood", 1, `,"type":"`+strings.Repeat("x", 300<<10)+`"`)
	defer front.Handle(fleettest.Lists("secrets"), http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, err := io.WriteString(w, `{"kind":"List","items":[`)
		for n := 0; n < 200 && err == nil; n++ {
			time.Sleep(100 * time.Millisecond)
			_, err = io.WriteString(w, item+",")
		}
		_, _ = io.WriteString(w, item+"]}")
	}))()
	r := httpGet(t, fleetView(g), "/api/v1/namespaces/"+ns+"/secrets")
	noError(t, errors.Join(r.lists("key@east"), mentions(r.warnings(), "west")))
}
