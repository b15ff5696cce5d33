// Package decoding says how much memory a body will take once it is decoded, without decoding it.
//
// A body's length says little: two bytes of protobuf make a container of 400 bytes, and four of
// YAML a map. Callers reserve the estimate from the budget first, and decode only then.
package decoding

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"

	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/budget"
)

const (
	// readFactor is the memory that a byte takes while a body of unknown length is put together.
	readFactor     = 2
	maxReviewBytes = 64 << 10
)

// Read returns a request's body, of at most limit bytes, and reserves its memory as it arrives.
// Errors are Statuses. flag names the limit in them.
func Read(w http.ResponseWriter, req *http.Request, limit int64, flag string) ([]byte, error) {
	account := budget.From(req.Context())
	meter := account.Meter(req.Context(), upload{http.MaxBytesReader(w, req.Body, limit), w, account}, readFactor)
	raw, err := io.ReadAll(meter)
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		return nil, apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("the limit is %d bytes (%s)", limit, flag))
	} else if apierrors.IsTooManyRequests(err) {
		return nil, err
	} else if err != nil {
		return nil, cmp.Or(meter.Refusal(), apistatus.BadRequest("the body could not be read: %v", err))
	}
	account.Release(meter.Reserved() - int64(cap(raw)))
	return raw, nil
}

// upload is a body that gives way to other requests while its client is slow.
type upload struct {
	body    io.Reader
	w       http.ResponseWriter
	account *budget.Account
}

func (u upload) Read(p []byte) (int, error) {
	cut := func() { _ = http.NewResponseController(u.w).SetReadDeadline(time.Unix(1, 0)) }
	return u.account.AwaitClient(0, cut, func() (int, error) { return u.body.Read(p) })
}

// Reserve adds a body's estimate to its request's account, or returns the refusal.
func Reserve(req *http.Request, cost int64) error {
	account := budget.From(req.Context())
	err := account.Reserve(req.Context(), cost)
	if apierrors.IsRequestEntityTooLargeError(err) {
		return apierrors.NewRequestEntityTooLargeError(fmt.Sprintf(
			"the body has so many parts that decoding it may take more than the %d bytes that one request may hold (a quarter of --max-request-memory); "+
				"send a smaller one, or send a member's object to /clusters/NAME, where it is passed on as it is", account.Limit()))
	}
	return err
}

// Review decodes a self review, in any format, and leaves the body to be read again.
// Anybody may post one, so no other type is decoded in its place, whatever the body says it is.
func Review(w http.ResponseWriter, req *http.Request, into runtime.Object) error {
	kind := reflect.TypeOf(into).Elem().Name()
	raw, err := Read(w, req, maxReviewBytes, "of a review")
	if err != nil {
		return err
	}
	req.Body = io.NopCloser(bytes.NewReader(raw))
	typed := ToYAML() // the reply repeats the review, in any format
	var measured Measure
	switch { // as the decoder tells the formats apart
	case bytes.HasPrefix(raw, []byte(protobufPrefix)):
		measured, err = Protobuf(req, raw, func(schema.GroupVersionKind) reflect.Type { return reflect.TypeOf(into).Elem() }, typed)
		if err != nil {
			return notA(kind, err)
		}
	case utilyaml.IsJSONBuffer(raw):
		measured.Cost = JSON(raw, typed)
	default:
		measured, err = YAML(req, raw, typed)
		if err != nil {
			return err
		}
	}
	if err := Reserve(req, measured.Cost); err != nil {
		return err
	}
	// With no type in the scheme, the decoder fills the object that it is given.
	_, got, err := serializer.NewCodecFactory(runtime.NewScheme()).UniversalDeserializer().Decode(raw, nil, into)
	switch {
	case got != nil && got.Kind != "" && got.Kind != kind:
		return apistatus.BadRequest("the body is a %.100q and not a %s; send one, or post it to its own path", got.Kind, kind)
	case err != nil:
		return notA(kind, err)
	}
	return nil
}

func notA(kind string, cause error) error {
	return apistatus.BadRequest("the body is not a %s: %.300v", kind, cause)
}
