package cache_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	clientcache "k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/cachetest"
	"github.com/fleetgate/fleetgate/internal/member"
)

func everything(cachetest.Request) bool { return true }

// reflect runs client-go's reflector of pods against a member until the test ends.
func (r *rig) reflect(m *cachetest.Member) {
	config := m.Config()
	config.APIPath, config.GroupVersion, config.NegotiatedSerializer = "/api", &corev1.SchemeGroupVersion, serializer.NewCodecFactory(scheme.Scheme).WithoutConversion()
	client, err := rest.RESTClientFor(config)
	if err != nil {
		r.Fatal(err)
	}
	source := clientcache.NewListWatchFromClient(client, "pods", "", fields.Everything())
	ctx, stop := context.WithCancel(klog.NewContext(r.Context(), klog.Logger{}))
	done := make(chan struct{})
	go func() {
		defer close(done)
		clientcache.NewReflector(source, &corev1.Pod{}, clientcache.NewStore(clientcache.MetaNamespaceKeyFunc), 0).RunWithContext(ctx)
	}()
	r.Cleanup(func() {
		stop()
		<-done
	})
}

func TestAThrottlingMemberGetsNoMoreRequestsThanFromAnInformer(t *testing.T) {
	for _, retryAfter := range []time.Duration{0, time.Second, 10 * time.Second} {
		t.Run(fmt.Sprint("Retry-After ", retryAfter), func(t *testing.T) {
			simulate(t, cache.Options{}, func(r *rig) {
				all, twin := r.open(pods, ""), cachetest.NewMember("twin")
				advance(time.Minute)
				twin.Throttle(watches, retryAfter)
				undo := r.west.Throttle(watches, retryAfter)
				// Health checks, and the confirmation of where the connection leads, are for all types together.
				forType := func(r cachetest.Request) bool { return r.IsResourceRequest && r.Resource != "namespaces" }
				discoveries := func(r cachetest.Request) bool { return r.Path == "/apis" }
				sent := len(r.west.Requests(forType))
				r.reflect(twin)
				r.west.CutWatches()
				for _, d := range []time.Duration{30 * time.Second, 570 * time.Second} {
					all.expectAfter(d, fleet.Stale)
					if ours, theirs := len(r.west.Requests(forType))-sent, len(twin.Requests(everything)); ours > theirs {
						r.Errorf("the gateway has sent %d requests, and an informer %d", ours, theirs)
					}
				}
				if more := len(r.west.Requests(discoveries)) - len(r.east.Requests(discoveries)); more > 8 {
					r.Errorf("west's APIs were read %d times more than east's", more)
				}
				undo()
				all.expectAfter(91*time.Second, fleet.Synced)
				r.expectPages(1)
			})
		})
	}
}

func TestAMemberThatThrottlesEverythingIsAskedSeldom(t *testing.T) {
	simulate(t, cache.Options{}, func(r *rig) {
		all := r.open(pods, "")
		sent := len(r.west.Requests(podsIn("")))
		undo := r.west.Throttle(everything, 0)
		r.west.CutWatches()
		all.expectAfter(10*time.Minute, fleet.Stale)
		if n := len(r.west.Requests(podsIn(""))) - sent; n > 15 {
			r.Errorf("got %d requests, where an informer sends about 18", n)
		}
		undo()
		all.expectAfter(91*time.Second, fleet.Synced)
		r.expectPages(1)
	})
}

func TestRetryAfterIsHonouredUpToABound(t *testing.T) {
	for asked, waited := range map[time.Duration]time.Duration{45 * time.Second: 45 * time.Second, time.Hour: 2 * time.Minute} {
		simulate(t, cache.Options{}, func(r *rig) {
			undo := r.west.Throttle(pages, asked)
			all := r.open(pods, "")
			undo()
			r.Apply(r.west, func(spec *member.Spec) { spec.Err = errors.New("the Secret is gone") })
			r.Apply(r.west) // a new connection is no excuse
			all.expectAfter(waited-time.Second, fleet.Unsynced)
			all.expectAfter(2*time.Second, fleet.Synced)
			r.expectPages(2)
		})
	}
}

func TestAStartingWatchCacheIsWaitedFor(t *testing.T) {
	simulate(t, cache.Options{}, func(r *rig) {
		time.AfterFunc(time.Millisecond, r.west.Throttle(watches, time.Second))
		if gaps := r.open(pods, "").AwaitSync(r.Context(), time.Now().Add(cache.FirstWait), everyCluster, ""); len(gaps) > 0 {
			r.Errorf("got the gaps %+v", gaps)
		}
	})
}

func TestSlowFailuresBackOffToo(t *testing.T) {
	simulate(t, cache.Options{}, func(r *rig) {
		r.west.Intercept(func(req cachetest.Request) (*http.Response, error) {
			if !pages(req) {
				return nil, nil
			}
			select {
			case <-time.After(15 * time.Second):
			case <-req.HTTP.Context().Done():
			}
			return cachetest.Reply(http.StatusGatewayTimeout, nil), nil
		})
		r.open(pods, "")
		advance(5 * time.Minute)
		sent := len(r.west.Requests(pages))
		advance(10 * 35 * time.Second)
		if n := len(r.west.Requests(pages)) - sent; n > 10 {
			r.Errorf("got %d lists in the time of 10 with their pauses", n)
		}
	})
}

func TestThrottledChecksBackOff(t *testing.T) {
	simulate(t, cache.Options{}, func(r *rig) {
		r.west.Throttle(checks, time.Second)
		r.open(pods, "").expectAfter(5*time.Minute, fleet.Stale)
		if n := len(r.west.Requests(checks)); n > 17 {
			r.Errorf("got %d lists of one object, where a healthy member gets 60", n)
		}
		r.expectRequests(watches, 1)
	})
}
