package server

import (
	"encoding/json"
	"fmt"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/route"
)

func (g *Gateway) serveCheck(w http.ResponseWriter, req *http.Request) {
	name := req.URL.Query().Get("cluster")
	m, known := g.members.Get(name)
	switch {
	case req.Method != http.MethodGet:
		route.WriteError(w, apierrors.NewMethodNotSupported(schema.GroupResource{Resource: fleet.CheckPath}, req.Method))
	case !known:
		route.WriteError(w, apierrors.NewBadRequest(fmt.Sprintf(
			"the parameter cluster is %q, which this gateway does not know; if the Cluster is new, try again", name)))
	default:
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(m.Check(req.Context())) // fails only if the client has gone
	}
}
