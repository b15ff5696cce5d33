package view

import (
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetgate/fleetgate/internal/apistatus"
)

func errStarting() error { return apistatus.Retry("%s", Gaps{Unnamed: true}) }

func errNoSuchPath() error {
	return apistatus.NotFound("the server could not find the requested resource")
}

func errBadReply(cluster string, cause error) error {
	return apistatus.Errorf(502, metav1.StatusReasonInternalError, "cluster %q accepted the request, but its reply could not be read: %.200v", cluster, cause)
}

func errNameTooLong() error {
	return apistatus.BadRequest("the namespace and name have more than %d bytes; no object has such a name", maxNameBytes)
}

func errRightsChanged() error {
	return apistatus.Expired("what you may see in this view has changed, or a cluster no longer confirms it; list again")
}

func errTooOld(version int64) error {
	return apistatus.Expired("too old resource version: %d; the change log no longer reaches it, so list again", version)
}

func errListGone() error {
	return apistatus.Expired("the view no longer has the list that this version or token belongs to; list again")
}

func errMemberVersion(version string) error {
	return apistatus.Expired("resource version %s is one cluster's own, and neither this request nor its view gives that cluster's name; list again", version)
}

func noSuchCluster(name string) string {
	return fmt.Sprintf("this view has no cluster %.100q; \"fleetgate cluster list\" lists them all", name)
}
