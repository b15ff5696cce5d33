package karmada

import (
	"net/http"

	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/kubeapi"
	"github.com/fleetgate/fleetgate/internal/route"
	"github.com/fleetgate/fleetgate/internal/view"
)

// conflictFunc returns the error for a name that several clusters hold, as Karmada does on that route.
type conflictFunc func(clusters []string) error

func soleCopy(copies view.Copies, conflict conflictFunc) (view.Item, error) {
	switch len(copies.Items) {
	case 0:
		return view.Item{}, copies.NotFound
	case 1:
		return copies.Items[0], nil
	}
	var clusters []string
	for _, item := range copies.Items {
		clusters = append(clusters, item.Cluster())
	}
	return view.Item{}, conflict(clusters)
}

// locate returns the one cluster that holds the object of a call. It changes nothing.
func locate(req *http.Request, r *route.Request, call *kubeapi.Call, conflict conflictFunc) (string, error) {
	copies, err := call.Request.Find(req.Context(), view.GetOptions{})
	call.Announce()
	if err != nil {
		return "", err
	}
	// The cluster that was meant may be one that did not answer, so only a read proceeds despite a gap.
	acts := req.Method != http.MethodGet || r.Stream() && r.Info.Subresource != "log"
	if acts && len(copies.Items) < 2 && !copies.Gaps.Empty() {
		if copies.Gaps.Unnamed {
			return "", apistatus.Retry("%s", copies.Gaps)
		}
		return "", apistatus.Unavailable("cannot tell which cluster holds the object: %s did not answer; name the cluster", copies.Gaps.Describe())
	}
	item, err := soleCopy(copies, conflict)
	if err != nil {
		return "", err
	}
	return item.Cluster(), nil
}
