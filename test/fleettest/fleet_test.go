package fleettest_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/fleetgate/fleetgate/test/fleettest"
)

// The product's tests trust that an injected fault really happens, so each is checked here.
func TestHarness(t *testing.T) {
	f := fleettest.New(t, "east")
	east := f.Member("east")
	configMaps := func(t *testing.T, url string) typedcorev1.ConfigMapInterface {
		cfg := east.Config(fleettest.Admin)
		cfg.Host = url
		client, err := kubernetes.NewForConfig(cfg)
		if err != nil {
			t.Fatal(err)
		}
		return client.CoreV1().ConfigMaps("default")
	}
	flags := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "flags"}}
	if _, err := configMaps(t, east.URL()).Create(t.Context(), flags, metav1.CreateOptions{}); err != nil {
		t.Fatal(err)
	}
	get := func(c typedcorev1.ConfigMapInterface, timeout time.Duration) error {
		ctx, cancel := context.WithTimeout(t.Context(), timeout)
		defer cancel()
		_, err := c.Get(ctx, "flags", metav1.GetOptions{})
		return err
	}

	t.Run("users have no rights", func(t *testing.T) {
		user := f.NewUser()
		if got := f.Kubectl(t, east.Config(user)).Fail(t, "get", "pods"); !strings.Contains(got, fmt.Sprintf("User %q cannot list", user)) {
			t.Errorf("kubectl printed %q, want a refusal of %s", got, user)
		}
	})

	t.Run("relay", func(t *testing.T) {
		relay, through := east.NewRelay(t)
		c := configMaps(t, through.Cluster.Server)
		fleettest.Eventually(t, func() error { return get(c, fleettest.Timeout) })
		relay.Silence()
		if err := get(c, 200*time.Millisecond); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("silent relay: got %v, want no answer", err)
		}
		relay.Refuse()
		if err := get(c, 200*time.Millisecond); err == nil {
			t.Error("a refusing relay passed a request")
		}
		relay.Restore()
		fleettest.Eventually(t, func() error { return get(c, fleettest.Timeout) })
		if relay.Accepted() < 2 {
			t.Errorf("accepted %d connections, want a new one after the cut", relay.Accepted())
		}
	})

	t.Run("front", func(t *testing.T) {
		front := east.NewFront(t, "/k8s/clusters/c-1")
		c := configMaps(t, front.URL())
		path := fleettest.Path("/api/v1/namespaces/default/configmaps/flags")
		undo := front.Fail(path, http.StatusForbidden)
		if err := get(c, fleettest.Timeout); !apierrors.IsForbidden(err) {
			t.Errorf("failed path: got %v, want 403", err)
		}
		undo()
		undo = front.Delay(path, time.Hour)
		if err := get(c, 200*time.Millisecond); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("delayed path: got %v, want no answer", err)
		}
		undo()
		if err := get(c, fleettest.Timeout); err != nil {
			t.Error(err)
		}

		w, err := c.Watch(t.Context(), metav1.ListOptions{})
		if err != nil {
			t.Fatal(err)
		}
		if n := front.Open(fleettest.Watches("configmaps")); n != 1 {
			t.Errorf("%d open watches, want 1", n)
		}
		w.Stop()
		fleettest.Eventually(t, func() error {
			if n := front.Open(fleettest.Watches("configmaps")); n != 0 {
				return fmt.Errorf("%d open watches, want none", n)
			}
			return nil
		})
	})

	t.Run("a member keeps its data across a kill", func(t *testing.T) {
		c := configMaps(t, east.URL())
		east.Kill()
		if err := get(c, 200*time.Millisecond); err == nil {
			t.Error("a killed member answered")
		}
		if err := east.Start(t.Context()); err != nil {
			t.Fatal(err)
		}
		if err := get(c, fleettest.Timeout); err != nil {
			t.Error(err)
		}
	})
}
