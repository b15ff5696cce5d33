package cache

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/url"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/object"
)

const (
	// stallTimeout ends a request that brings nothing for this long.
	stallTimeout = time.Minute
	// maxSmallReply bounds a reply that should hold the metadata of a few objects.
	maxSmallReply = 1 << 20
	// never is a time to wait that does not end.
	never = time.Duration(math.MaxInt64)

	metadataListAccept = "application/json;as=PartialObjectMetadataList;v=v1;g=meta.k8s.io,application/json"
)

var errNoAnswer = errors.New("the member does not answer in time")

// request returns a list or watch of a type as the gateway. It asks for a table with whole
// objects, so that one stream brings both the objects and their cells.
func (t *Type) request(verb, namespace string, query url.Values) member.Request {
	if !t.Resource.Namespaced {
		namespace = ""
	}
	query.Set("includeObject", string(metav1.IncludeObject))
	return member.Request{AsGateway: true, Verb: verb, Resource: t.Resource.GVR, Namespace: namespace, Query: query, Accept: object.TableAccept}
}

// metadataList returns a list of the objects' metadata.
func (t *Type) metadataList(namespace string, query url.Values) member.Request {
	request := t.request("list", namespace, url.Values{})
	request.Query, request.Accept = query, metadataListAccept
	return request
}

// timeRequest returns a timer that ends a request with errNoAnswer. It starts only when the gateway's own
// limits have let the request go, because that wait is not the member's doing.
func timeRequest(request *member.Request, timeout time.Duration, cancel context.CancelCauseFunc) *time.Timer {
	timer := time.AfterFunc(never, func() { cancel(errNoAnswer) })
	request.Admitted = func() { timer.Reset(timeout) }
	return timer
}

// exchange sends a request, and has read take a successful reply. The member has timeout for all of it,
// unless read resets the timer.
func exchange(ctx context.Context, conn *member.Conn, request member.Request, timeout time.Duration, read func(*http.Response, *time.Timer) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	timer := timeRequest(&request, timeout, cancel)
	defer timer.Stop()
	resp, err := conn.Open(ctx, request)
	if err == nil {
		defer func() { _ = resp.Body.Close() }()
		err = read(resp, timer)
	}
	if err != nil && errors.Is(context.Cause(ctx), errNoAnswer) {
		return errNoAnswer
	}
	return err
}

// errUnreadable marks a reply that is not the JSON that was asked for, or is too long.
var errUnreadable = errors.New("the member's reply cannot be read")

// readJSON is exchange for a reply of at most maxBytes, which it decodes into the value given.
func readJSON(ctx context.Context, conn *member.Conn, request member.Request, timeout time.Duration, maxBytes int, into any) error {
	return exchange(ctx, conn, request, timeout, func(resp *http.Response, _ *time.Timer) error {
		text, err := io.ReadAll(io.LimitReader(resp.Body, int64(maxBytes)))
		if err != nil {
			return err
		}
		if err := json.Unmarshal(text, into); err != nil {
			return fmt.Errorf("%w: %w", errUnreadable, err)
		}
		return nil
	})
}
