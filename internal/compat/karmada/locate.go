package karmada

import (
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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
			starting := apierrors.NewServiceUnavailable(copies.Gaps.String())
			starting.ErrStatus.Details = &metav1.StatusDetails{RetryAfterSeconds: 1}
			return "", starting
		}
		return "", apierrors.NewServiceUnavailable("cannot tell which cluster holds the object: " + copies.Gaps.Describe() + " did not answer; name the cluster")
	}
	item, err := soleCopy(copies, conflict)
	if err != nil {
		return "", err
	}
	return item.Cluster(), nil
}
