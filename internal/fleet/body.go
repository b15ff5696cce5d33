package fleet

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"mime"
	"net/http"
	"reflect"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/fleetgate/fleetgate/internal/budget"
	"github.com/fleetgate/fleetgate/internal/budget/decoding"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
)

// writeWeights are what a write needs for its JSON: without white space, without the fleet's
// names, and as the member's reply.
func writeWeights() decoding.Weights { return decoding.Weights{Object: 32, Byte: 4} }

// body is a request's body as clean JSON. Its text is nil if there is none.
type body struct {
	text []byte
	// mediaType is the one to send it under: JSON, or the type of a patch.
	mediaType string
	// typed is set if it came as protobuf, and so holds the gateway's fields and not the client's.
	typed bool
}

// readBody reads the body, and calls mayConvert before it turns another format into JSON.
func (c *call) readBody(mayConvert func(size int) error) (body, error) {
	raw, err := decoding.Read(c.w, c.req, c.opts.MaxBodyBytes, "--max-body-bytes")
	if err != nil {
		return body{}, err
	}
	if len(bytes.TrimSpace(raw)) == 0 {
		if c.req.Method == http.MethodDelete {
			return body{}, nil
		}
		return body{}, badRequest("the body is empty; send the object or the patch")
	}
	b := body{mediaType: runtime.ContentTypeJSON}
	given := runtime.ContentTypeJSON
	if header := c.req.Header.Get("Content-Type"); header != "" {
		given, _, _ = mime.ParseMediaType(header)
	}
	supported := runtime.ContentTypeJSON + ", " + runtime.ContentTypeYAML + " or " + runtime.ContentTypeProtobuf
	isPatch := c.req.Method == http.MethodPatch
	if isPatch {
		b.mediaType = given
		supported = fmt.Sprintf("%s, %s, %s or %s", types.JSONPatchType, types.MergePatchType, types.StrategicMergePatchType, types.ApplyYAMLPatchType)
	}
	var convert func([]byte) ([]byte, error)
	switch patch := types.PatchType(given); {
	case !isPatch && given == runtime.ContentTypeJSON,
		isPatch && (patch == types.JSONPatchType || patch == types.MergePatchType || patch == types.StrategicMergePatchType):
	case !isPatch && given == runtime.ContentTypeYAML, isPatch && patch == types.ApplyYAMLPatchType:
		if !json.Valid(raw) {
			convert = c.fromYAML
		}
	case !isPatch && given == runtime.ContentTypeProtobuf:
		b.typed, convert = true, c.fromProtobuf
	default:
		return b, statusError(http.StatusUnsupportedMediaType, metav1.StatusReasonUnsupportedMediaType, "the body's Content-Type is %.100q; send %s", given, supported)
	}
	if convert == nil {
		if err = decoding.Reserve(c.req, decoding.JSON(raw, writeWeights())); err == nil {
			b.text, err = jsonscan.Clean(raw)
		}
	} else if err = mayConvert(len(raw)); err != nil {
		return b, err
	} else {
		b.text, err = convert(raw)
	}
	if err != nil && !errors.As(err, new(*apierrors.StatusError)) {
		err = badRequest("the body does not parse as %s: %.300v", given, err)
	}
	return b, err
}

// converted runs a conversion within its cost, of which only the write's part stays reserved.
func (c *call) converted(cost int64, convert func() ([]byte, error)) ([]byte, error) {
	if err := decoding.Reserve(c.req, cost); err != nil {
		return nil, err
	}
	text, err := convert()
	if err != nil {
		return nil, err
	}
	kept := decoding.JSON(text, writeWeights())
	budget.From(c.req.Context()).Release(cost - kept)
	return text, decoding.Reserve(c.req, kept-cost)
}

func (c *call) fromYAML(raw []byte) ([]byte, error) {
	measured, err := decoding.YAML(c.req, raw, decoding.Weights{})
	if err != nil {
		return nil, err
	}
	// The converter bounds the number of aliases, but not the length of the text that each one repeats.
	if measured.Text > c.opts.MaxBodyBytes {
		return nil, apierrors.NewRequestEntityTooLargeError(fmt.Sprintf(
			"the body is too large once its YAML aliases are written out, and the limit is %d bytes (--max-body-bytes)", c.opts.MaxBodyBytes))
	}
	return c.converted(measured.Cost, func() ([]byte, error) {
		if c.params.Get("fieldValidation") == metav1.FieldValidationStrict {
			return yaml.YAMLToJSONStrict(raw) // the member cannot see a repeated key any more
		}
		return yaml.YAMLToJSON(raw)
	})
}

func (c *call) fromProtobuf(raw []byte) ([]byte, error) {
	measured, err := decoding.Protobuf(c.req, raw, func(kind schema.GroupVersionKind) reflect.Type { return c.goTypes[kind] }, decoding.Weights{})
	if err != nil {
		return nil, err
	}
	if measured.Unknown != "" {
		return nil, statusError(http.StatusUnsupportedMediaType, metav1.StatusReasonUnsupportedMediaType,
			"the body sets %s, which the gateway's release of Kubernetes lacks, and would lose it; send JSON", measured.Unknown)
	}
	return c.converted(measured.Cost, func() ([]byte, error) {
		scheme := c.replies.Scheme
		decoded, kind, err := protobuf.NewSerializer(scheme, scheme).Decode(raw, nil, nil)
		if err != nil {
			return nil, err
		}
		decoded.GetObjectKind().SetGroupVersionKind(*kind)
		return json.Marshal(decoded)
	})
}
