package route

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Status returns err as a failure Status: the one that it wraps, 504 for a passed
// deadline, and otherwise 500.
func Status(err error) metav1.Status {
	var status metav1.Status
	var known apierrors.APIStatus
	switch {
	case errors.As(err, &known):
		status = known.Status()
	case errors.Is(err, context.DeadlineExceeded):
		// No Retry-After: a write may have been sent, and clients would repeat it.
		status = apierrors.NewTimeoutError(err.Error(), 0).Status()
	default:
		status = apierrors.NewInternalError(err).Status()
	}
	status.Kind, status.APIVersion = "Status", "v1"
	status.Status = cmp.Or(status.Status, metav1.StatusFailure)
	if status.Code < http.StatusOK || status.Code > 599 {
		status.Code = http.StatusInternalServerError
	}
	return status
}

// WriteError answers with err as a JSON Status, and with Retry-After if its details ask for one.
func WriteError(w http.ResponseWriter, err error) {
	status := Status(err)
	header := w.Header()
	header.Del("Content-Length")
	header.Del("Content-Encoding")
	header.Set("X-Content-Type-Options", "nosniff")
	if status.Details != nil && status.Details.RetryAfterSeconds > 0 {
		header.Set("Retry-After", strconv.Itoa(int(status.Details.RetryAfterSeconds)))
	}
	WriteJSON(w, int(status.Code), &status)
}

// WriteJSON answers with value as JSON.
func WriteJSON(w http.ResponseWriter, code int, value any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(value) // fails only if the client has gone
}

// HandlerFunc is a handler that either answers, or returns an error for WriteError.
type HandlerFunc func(http.ResponseWriter, *http.Request) error

func (f HandlerFunc) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	if err := f(w, req); err != nil {
		WriteError(w, err)
	}
}
