package access

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/store"
)

func TestUsableAsksAboutSingleClustersOnlyAfterARefusal(t *testing.T) {
	members := []*cache.Member{{Cluster: &store.Cluster{Name: "east"}}, {Cluster: &store.Cluster{Name: "west"}}}
	for name, c := range map[string]struct {
		allowed       string
		err           error
		asked, usable []string
	}{
		"a right to all": {allowed: anyCluster, asked: []string{anyCluster}, usable: []string{"east", "west"}},
		"a right to one": {allowed: "west", asked: []string{anyCluster, "east", "west"}, usable: []string{"west"}},
		"no answer":      {allowed: "none", err: errors.New("refused"), asked: []string{anyCluster}},
	} {
		t.Run(name, func(t *testing.T) {
			var reviews sync.WaitGroup
			questions := make(chan string, 100)
			checker := &Checker{gate: &gate{
				slots: make(chan struct{}, 1), passes: map[passKey]*pass{},
				spawn: func(work func(context.Context)) { reviews.Go(func() { work(t.Context()) }) },
				hub: authorizer.AuthorizerFunc(func(_ context.Context, a authorizer.Attributes) (authorizer.Decision, string, error) {
					if questions <- a.GetName(); a.GetName() == c.allowed {
						return authorizer.DecisionAllow, "", nil
					}
					return authorizer.DecisionNoOpinion, "", c.err
				}),
			}}
			got, err := checker.Usable(t.Context(), &user.DefaultInfo{Name: "ann"}, "get", members)
			if apierrors.IsServiceUnavailable(err) != (c.err != nil) {
				t.Fatalf("got the error %v", err)
			}
			reviews.Wait()
			close(questions)
			var asked, usable []string
			for question := range questions {
				asked = append(asked, question)
			}
			for _, m := range got {
				usable = append(usable, m.Name)
			}
			if slices.Sort(asked); !slices.Equal(slices.Compact(asked), c.asked) || !slices.Equal(usable, c.usable) {
				t.Errorf("asked about %q and got %q, want %q and %q", asked, usable, c.asked, c.usable)
			}
		})
	}
}
