package view

import (
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func statusError(code int32, reason metav1.StatusReason, format string, args ...any) *apierrors.StatusError {
	return &apierrors.StatusError{ErrStatus: metav1.Status{
		Status: metav1.StatusFailure, Code: code, Reason: reason, Message: fmt.Sprintf(format, args...),
	}}
}

func badRequest(format string, args ...any) error {
	return apierrors.NewBadRequest(fmt.Sprintf(format, args...))
}

// expired tells a client to list again.
func expired(format string, args ...any) error {
	return apierrors.NewResourceExpired(fmt.Sprintf(format, args...))
}

func notAllowed(format string, args ...any) error {
	return statusError(405, metav1.StatusReasonMethodNotAllowed, format, args...)
}

// errRetry is a 503 that clients repeat after a second, up to ten times.
func errRetry(message string) *apierrors.StatusError {
	err := apierrors.NewServiceUnavailable(message)
	err.ErrStatus.Details = &metav1.StatusDetails{RetryAfterSeconds: 1}
	return err
}

func errStarting() error { return errRetry(Gaps{Unnamed: true}.String()) }

func errNoSuchPath() error {
	return statusError(404, metav1.StatusReasonNotFound, "the server could not find the requested resource")
}

func errBadReply(cluster string, cause error) error {
	return statusError(502, metav1.StatusReasonInternalError, "cluster %q accepted the request, but its reply could not be read: %.200v", cluster, cause)
}

func errNameTooLong() error {
	return badRequest("the namespace and name have more than %d bytes; no object has such a name", maxNameBytes)
}

func errRightsChanged() error {
	return expired("what you may see in this view has changed; list again")
}

func errTooOld(version int64) error {
	return expired("too old resource version: %d; the history no longer reaches it, so list again", version)
}

func errMemberVersion(version string) error {
	return expired("resource version %s is one cluster's own, and this request is not limited to one cluster; list again", version)
}

func noSuchCluster(name string) string {
	return fmt.Sprintf("this view has no cluster %.100q; \"fleetgate cluster list\" lists them all", name)
}
