package authors

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"io"
	"iter"
	"mime"
	"net/http"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/cbor/direct"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
)

// maxDecodedBytes bounds a reply in YAML or CBOR, which takes many times its size to decode.
const maxDecodedBytes = 128 << 10

// An Outcome is what the reply to a write tells of one object. A Status has at most its UID.
type Outcome struct {
	Name, Version string
	UID           types.UID
	// Ending says that its deletion has begun, and Held that a finalizer or a grace period would delay that.
	Ending, Held bool
}

// OutcomeOf returns that of an object in a reply.
func OutcomeOf(o metav1.Object) Outcome {
	grace := o.GetDeletionGracePeriodSeconds()
	return Outcome{o.GetName(), o.GetResourceVersion(), o.GetUID(), o.GetDeletionTimestamp() != nil, len(o.GetFinalizers()) > 0 || grace != nil && *grace > 0}
}

// readReply calls each for the objects that the reply to a write is about. It decodes only what it needs, and passes over a reply that it cannot read.
func readReply(header http.Header, body []byte, each func(Outcome)) {
	var err error
	if header.Get("Content-Encoding") == "gzip" {
		var zip *gzip.Reader
		if zip, err = gzip.NewReader(bytes.NewReader(body)); err == nil {
			body, err = io.ReadAll(io.LimitReader(zip, member.MaxObservedBytes))
		}
	}
	switch mediaType, _, _ := mime.ParseMediaType(header.Get("Content-Type")); {
	case err != nil:
	case mediaType == runtime.ContentTypeProtobuf:
		readProtobuf(body, each)
	case mediaType == runtime.ContentTypeJSON:
		readJSON(body, each)
	case mediaType == runtime.ContentTypeYAML && len(body) <= maxDecodedBytes:
		body, _ = yaml.YAMLToJSON(body)
		readJSON(body, each)
	case mediaType == runtime.ContentTypeCBOR && len(body) <= maxDecodedBytes:
		var decoded any
		if direct.Unmarshal(body, &decoded) == nil {
			body, _ = json.Marshal(decoded)
			readJSON(body, each)
		}
	}
}

func readJSON(body []byte, each func(Outcome)) {
	body, err := jsonscan.Clean(body)
	if err != nil {
		return
	}
	switch own, kind := outcomeInJSON(body), jsonscan.FindString(body, "kind"); {
	case own.Name != "":
		each(own)
	case kind == "Status":
		each(Outcome{UID: types.UID(jsonscan.FindString(body, "details", "uid"))})
	case kind == "Table":
		for row := range jsonscan.Elements(jsonscan.Find(body, "rows")) {
			if o := jsonscan.Find(row, "object"); len(o) > len("null") {
				each(outcomeInJSON(o))
			} else {
				each(own) // a table of one object has its version
			}
		}
	default:
		for item := range jsonscan.Elements(jsonscan.Find(body, "items")) {
			each(outcomeInJSON(item))
		}
	}
}

func outcomeInJSON(object []byte) Outcome {
	meta := jsonscan.Find(object, "metadata")
	grace := string(jsonscan.Find(meta, "deletionGracePeriodSeconds"))
	return Outcome{
		Name: jsonscan.FindString(meta, "name"), Version: jsonscan.FindString(meta, "resourceVersion"), UID: types.UID(jsonscan.FindString(meta, "uid")),
		Ending: len(jsonscan.Find(meta, "deletionTimestamp")) > len("null"), Held: len(jsonscan.Find(meta, "finalizers")) > len("null") || grace != "" && grace != "0",
	}
}

// The numbers of fields in Kubernetes' messages.
const (
	envelopeType, envelopeRaw, typeKind = 1, 2, 2
	objectMetadata, listItems           = 1, 2
	statusDetails, detailsUID           = 5, 6
	metaName, metaUID, metaVersion      = 1, 5, 6
	metaDeletion, metaGrace             = 9, 10
	metaFinalizers                      = 14
)

func readProtobuf(body []byte, each func(Outcome)) {
	envelope, _ := bytes.CutPrefix(body, []byte("k8s\x00"))
	switch kind, raw := field(field(envelope, envelopeType), typeKind), field(envelope, envelopeRaw); {
	case string(kind) == "Status":
		each(Outcome{UID: types.UID(field(field(raw, statusDetails), detailsUID))})
	case bytes.HasSuffix(kind, []byte("List")):
		for item := range fields(raw, listItems) {
			each(outcomeInProtobuf(item))
		}
	case raw != nil:
		each(outcomeInProtobuf(raw))
	}
}

func outcomeInProtobuf(object []byte) Outcome {
	meta := field(object, objectMetadata)
	grace, _ := protowire.ConsumeVarint(field(meta, metaGrace))
	return Outcome{
		Name: string(field(meta, metaName)), Version: string(field(meta, metaVersion)), UID: types.UID(field(meta, metaUID)),
		Ending: field(meta, metaDeletion) != nil, Held: field(meta, metaFinalizers) != nil || grace > 0,
	}
}

// fields yields the values of one field of a message, as far as that is well formed.
func fields(message []byte, want protowire.Number) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for len(message) > 0 {
			number, typ, n := protowire.ConsumeField(message)
			if n < 0 {
				return
			}
			_, _, tag := protowire.ConsumeTag(message)
			value := message[tag:n]
			if typ == protowire.BytesType {
				value, _ = protowire.ConsumeBytes(value)
			}
			if message = message[n:]; number == want && !yield(value) {
				return
			}
		}
	}
}

func field(message []byte, want protowire.Number) []byte {
	for value := range fields(message, want) {
		return value
	}
	return nil
}
