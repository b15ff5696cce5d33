// Package apistatus makes the errors that reach a client as a Kubernetes Status. Each function formats
// its message as fmt.Sprintf does. A message names the cause and the way out.
package apistatus

import (
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Errorf returns a failure with any code and reason.
func Errorf(code int32, reason metav1.StatusReason, format string, args ...any) *apierrors.StatusError {
	return &apierrors.StatusError{ErrStatus: metav1.Status{Status: metav1.StatusFailure, Code: code, Reason: reason, Message: fmt.Sprintf(format, args...)}}
}

// BadRequest returns a 400.
func BadRequest(format string, args ...any) error {
	return Errorf(400, metav1.StatusReasonBadRequest, format, args...)
}

// NotFound returns a 404, which clients take for the absence of the object that they asked for.
func NotFound(format string, args ...any) error {
	return Errorf(404, metav1.StatusReasonNotFound, format, args...)
}

// NotAllowed returns a 405.
func NotAllowed(format string, args ...any) error {
	return Errorf(405, metav1.StatusReasonMethodNotAllowed, format, args...)
}

// Expired returns a 410, which tells a client to list again.
func Expired(format string, args ...any) error {
	return Errorf(410, metav1.StatusReasonExpired, format, args...)
}

// Unavailable returns a 503 that clients do not repeat.
func Unavailable(format string, args ...any) error {
	return Errorf(503, metav1.StatusReasonServiceUnavailable, format, args...)
}

// Retry returns a 503 that clients repeat after a second, up to ten times.
func Retry(format string, args ...any) error {
	err := Errorf(503, metav1.StatusReasonServiceUnavailable, format, args...)
	err.ErrStatus.Details = &metav1.StatusDetails{RetryAfterSeconds: 1}
	return err
}
