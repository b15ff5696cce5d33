package cache_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

func TestFeedResumesUnlessTheMembersVersionWentBack(t *testing.T) {
	east := fleettest.New(t, "east").Member("east")
	front, config := east.NewFront(t, ""), east.Config(fleettest.Admin)
	config.Host = front.URL()
	set := member.NewSet(member.Options{})
	set.Apply(member.Spec{Config: config, Cluster: &clusterv1alpha1.Cluster{ObjectMeta: metav1.ObjectMeta{Name: "east"}}})
	c := cache.New(set, cache.Options{WatchTimeout: time.Second})
	ctx, stop := context.WithCancel(t.Context())
	var running errgroup.Group
	running.Go(func() error { return set.Run(ctx) })
	running.Go(func() error { return c.Run(ctx) })
	defer func() {
		stop()
		if err := running.Wait(); err != nil {
			t.Error(err)
		}
	}()
	lease, err := c.Open(member.Resource{GVR: corev1.SchemeGroupVersion.WithResource("configmaps"), Kind: "ConfigMap", Namespaced: true}, "")
	if err != nil {
		t.Fatal(err)
	}
	defer lease.Release()

	peeks := func(c fleettest.Call) bool { return fleettest.Lists("configmaps")(c) && c.Query.Get("limit") == "1" }
	lists := func(c fleettest.Call) bool { return fleettest.Lists("configmaps")(c) && !peeks(c) }
	awaitCalls := func(match fleettest.Match, want int) {
		t.Helper()
		fleettest.Eventually(t, func() error {
			if got := len(front.Calls(match)); got < want {
				return fmt.Errorf("%d calls, want %d", got, want)
			}
			return nil
		})
	}
	awaitCalls(fleettest.Watches("configmaps"), 3)
	if got := len(front.Calls(lists)); got != 1 {
		t.Fatalf("watches that ran out on schedule caused %d lists, want only the first", got)
	}

	front.Handle(peeks, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"metadata":{"resourceVersion":"1"}}`)
	}))
	awaitCalls(lists, 2)
}
