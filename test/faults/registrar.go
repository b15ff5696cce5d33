package faults

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/fleetgate/fleetgate/test/faults/history"
)

const registriesPath = "/apis/search.karmada.io/v1alpha1/resourceregistries"

// registryObjects returns the paths of one object of each of the gateway's own kinds.
func registryObjects() []string {
	return []string{secretsPath + "/ledger", registriesPath + "/ledger", clustersPath + "/east"}
}

func (r *run) createRegistryObjects(ctx context.Context) error {
	return errors.Join(
		r.admin.ensure(ctx, http.MethodPost, secretsPath, []byte(`{"metadata":{"name":"ledger"}}`)),
		r.admin.ensure(ctx, http.MethodPost, registriesPath, []byte(`{"metadata":{"name":"ledger"},
			"spec":{"targetCluster":{},"resourceSelectors":[{"apiVersion":"v1","kind":"ConfigMap"}]}}`)),
	)
}

// registrar reads and stamps one of the gateway's own objects, again and again.
type registrar struct {
	*run
	client *client
	path   string
}

func (g registrar) work(ctx context.Context, random *rand.Rand) {
	for pause(ctx, between(random, 100*time.Millisecond, time.Second)) {
		g.writing.RLock()
		g.step(ctx)
		g.writing.RUnlock()
	}
}

func (g registrar) step(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	step := history.RegistryStep{Object: g.path, At: g.now(), Written: g.newStamp()}
	if name, isCluster := strings.CutPrefix(g.path, clustersPath+"/"); isCluster {
		step.Cluster = name
	}
	switch current, err := g.client.call(ctx, http.MethodGet, g.path, nil); {
	case err == nil:
		step.Read = current.Metadata.Annotations.Stamp
	case !apierrors.IsNotFound(err):
		return
	}
	_, err := g.client.call(ctx, http.MethodPatch, g.path, fmt.Appendf(nil, `{"metadata":{"annotations":{"stamp":"%d"}}}`, step.Written))
	step.Outcome = outcomeOf(err)
	g.record(func(h *history.History) { h.Registry = append(h.Registry, step) })
}
