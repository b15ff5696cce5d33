package cachetest_test

import (
	"testing"
	"testing/synctest"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	authorizationclient "k8s.io/client-go/kubernetes/typed/authorization/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/cachetest"
)

func TestAUserWritesWhereTheRuleAllowsAndTheCacheFollows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := cachetest.Start(t, cache.Options{})
		west := f.Add("west")
		west.Authorize(func(r cachetest.Request) bool { return r.User == "alice" && r.Namespace == "shop" })
		lease, err := f.Cache.Open(cachetest.Pods, "")
		if err != nil {
			t.Fatal(err)
		}
		defer lease.Release()
		synctest.Wait()

		config := west.Config()
		config.Impersonate, config.ContentType = rest.ImpersonationConfig{UserName: "alice"}, "application/json"
		for namespace, allowed := range map[string]bool{"shop": true, "bank": false} {
			review, err := authorizationclient.NewForConfigOrDie(config).SelfSubjectAccessReviews().Create(t.Context(), &authorizationv1.SelfSubjectAccessReview{
				Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{Namespace: namespace}},
			}, metav1.CreateOptions{})
			if err != nil || review.Status.Allowed != allowed {
				t.Fatalf("the review in %s gave %+v, %v", namespace, review, err)
			}
			pods := coreclient.NewForConfigOrDie(config).Pods(namespace)
			_, err = pods.Create(t.Context(), &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "web"}}, metav1.CreateOptions{})
			if allowed && err != nil || !allowed && !apierrors.IsForbidden(err) {
				t.Fatalf("the creation in %s gave %v", namespace, err)
			}
			synctest.Wait()
			if cached := len(lease.Store.Named(namespace, "web", "west")) == 1; cached != allowed {
				t.Errorf("the pod in %s is cached: %t", namespace, cached)
			}
		}
	})
}
