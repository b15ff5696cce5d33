package server

import (
	"bytes"
	"io"
	"mime"
	"net/http"
	"reflect"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/budget"
	"github.com/fleetgate/fleetgate/internal/budget/decoding"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/route"
	"github.com/fleetgate/fleetgate/internal/server/chain"
)

// maxPatchCopyBytes bounds what the "copy" operations of a JSON patch add to one of the gateway's
// own objects. The patch itself does not show it.
const maxPatchCopyBytes = 16 << 10

// reserveMemory reserves what a body will cost the gateway's own API, before that decodes it. It comes
// after authorization. The gateway's own controllers need no account.
func (l *Limits) reserveMemory(api http.Handler, memory *budget.Budget, scheme *runtime.Scheme) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		ctx := req.Context()
		caller, known := request.UserFrom(ctx)
		info, _ := request.RequestInfoFrom(ctx)
		if !known || info == nil || !info.IsResourceRequest || req.Method == http.MethodGet || req.ContentLength == 0 ||
			caller.GetName() == user.APIServerUser && member.IsAdministrator(caller) {
			api.ServeHTTP(w, req)
			return
		}
		if budget.From(ctx) == nil {
			account := memory.Open(caller.GetName())
			defer account.Close()
			w, req = chain.WithAccount(w, req, account)
		}
		if info.APIGroup != authenticationv1.GroupName && info.APIGroup != authorizationv1.GroupName { // reviews measure themselves
			if err := l.reserveBody(w, req, scheme); err != nil {
				route.WriteError(w, err)
				return
			}
		}
		api.ServeHTTP(w, req)
	})
}

func (l *Limits) reserveBody(w http.ResponseWriter, req *http.Request, scheme *runtime.Scheme) error {
	raw, err := decoding.Read(w, req, l.BodyBytes, "--max-body-bytes")
	req.Body = io.NopCloser(bytes.NewReader(raw))
	if err != nil || len(raw) == 0 {
		return err
	}
	// The weights are what the library needs to decode an object, track its fields, validate and store it.
	// Indentation weighs more than it costs, so that nothing is stored that would be far larger when a read indents it.
	weights := decoding.Weights{Object: 2500, Value: 1000, Byte: 12, Indent: 100}
	cost := decoding.JSON(raw, weights)
	switch mediaType, _, _ := mime.ParseMediaType(req.Header.Get("Content-Type")); {
	case strings.HasSuffix(mediaType, "yaml"):
		measured, err := decoding.YAML(req, raw, weights)
		if err != nil {
			return err
		}
		cost = measured.Cost
	case mediaType == runtime.ContentTypeProtobuf:
		measured, err := decoding.Protobuf(req, raw, func(kind schema.GroupVersionKind) reflect.Type {
			if kind.Kind == "DeleteOptions" { // clients give it any group
				kind = schema.GroupVersionKind{Version: "v1", Kind: kind.Kind}
			}
			return scheme.AllKnownTypes()[kind]
		}, weights)
		if err != nil {
			return apistatus.BadRequest("the body does not parse as %s: %.300v", mediaType, err)
		}
		cost = measured.Cost
	case strings.HasSuffix(mediaType, "cbor"): // each byte may be an object
		cost = int64(len(raw)) * weights.Object
	}
	return decoding.Reserve(req, cost)
}
