package fleet

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"

	yamltree "go.yaml.in/yaml/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
)

// body is a request's body as clean JSON. Its text is nil if there is none.
type body struct {
	text []byte
	// mediaType is the one to send it under: JSON, or the type of a patch.
	mediaType string
	// typed is set if it came as protobuf, and so holds the gateway's fields and not the client's.
	typed bool
}

func (c *call) readBody() (body, error) {
	raw, err := io.ReadAll(http.MaxBytesReader(c.w, c.req.Body, c.opts.MaxBodyBytes))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return body{}, apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("the limit is %d bytes (--max-body-bytes)", c.opts.MaxBodyBytes))
	} else if err != nil {
		return body{}, badRequest("the body could not be read: %v", err)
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
	switch patch := types.PatchType(given); {
	case !isPatch && given == runtime.ContentTypeJSON,
		isPatch && (patch == types.JSONPatchType || patch == types.MergePatchType || patch == types.StrategicMergePatchType):
		b.text, err = jsonscan.Clean(raw)
	case !isPatch && given == runtime.ContentTypeYAML, isPatch && patch == types.ApplyYAMLPatchType:
		b.text, err = c.fromYAML(raw)
	case !isPatch && given == runtime.ContentTypeProtobuf:
		b.typed = true
		b.text, err = c.fromProtobuf(raw)
	default:
		return b, statusError(http.StatusUnsupportedMediaType, metav1.StatusReasonUnsupportedMediaType, "the body's Content-Type is %.100q; send %s", given, supported)
	}
	if errors.Is(err, errExpands) {
		return b, apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("%v, and the limit is %d bytes (--max-body-bytes)", err, c.opts.MaxBodyBytes))
	} else if err != nil {
		return b, badRequest("the body does not parse as %s: %.300v", given, err)
	}
	return b, nil
}

func (c *call) fromYAML(raw []byte) ([]byte, error) {
	if text, err := jsonscan.Clean(raw); err == nil {
		return text, nil
	}
	if err := checkAliases(raw, c.opts.MaxBodyBytes); err != nil {
		return nil, err
	}
	if c.params.Get("fieldValidation") == metav1.FieldValidationStrict {
		return yaml.YAMLToJSONStrict(raw) // the member cannot see a repeated key any more
	}
	return yaml.YAMLToJSON(raw)
}

var errExpands = errors.New("the body is too large once its YAML aliases are written out")

// checkAliases measures what a YAML document expands to. The converter bounds the number of
// aliases, but not the length of the text that each one repeats.
func checkAliases(raw []byte, limit int64) error {
	if !bytes.Contains(raw, []byte("&")) || !bytes.Contains(raw, []byte("*")) {
		return nil
	}
	var document yamltree.Node
	if err := yamltree.Unmarshal(raw, &document); err != nil {
		return err
	}
	anchored := map[*yamltree.Node]int64{} // an anchor comes before its aliases
	var size func(*yamltree.Node) int64
	size = func(n *yamltree.Node) int64 {
		if n.Alias != nil {
			return anchored[n.Alias]
		}
		total := max(1, int64(len(n.Value)))
		for _, child := range n.Content {
			total = min(total+size(child), limit+1)
		}
		if n.Anchor != "" {
			anchored[n] = total
		}
		return total
	}
	if size(&document) > limit {
		return errExpands
	}
	return nil
}

func (c *call) fromProtobuf(raw []byte) ([]byte, error) {
	scheme := c.replies.Scheme
	decoded, kind, err := protobuf.NewSerializer(scheme, scheme).Decode(raw, nil, nil)
	if err != nil {
		return nil, err
	}
	decoded.GetObjectKind().SetGroupVersionKind(*kind)
	return json.Marshal(decoded)
}
