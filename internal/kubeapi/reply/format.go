// Package reply writes stored objects to a client, in the form that it asked for.
package reply

import (
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/munnerz/goautoneg"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/budget"
	"github.com/fleetgate/fleetgate/internal/query"
)

// Shape is what a request returns.
type Shape uint8

// The shapes of a reply.
const (
	One Shape = iota
	List
	Watch
)

type projection uint8

const (
	wholeObject projection = iota
	asTable
	asMetadata
)

// Format is the outcome of content negotiation.
type Format struct {
	// Account, if set, is charged for objects that are converted to YAML or protobuf.
	Account *budget.Account
	// ClusterLabels adds the labels of its cluster to the object in each row of a table.
	ClusterLabels bool
	// Cells, if set, gives the columns of a table in place of the members.
	Cells *query.Cells
	// Now, if set, is the time from which a table's ages are counted.
	Now time.Time

	as          projection
	mediaType   string
	metaVersion string // meta.k8s.io/v1 or v1beta1
	include     metav1.IncludeObjectPolicy
	gzip        bool
}

// IsTable reports whether the client asked for a Table.
func (f Format) IsTable() bool { return f.as == asTable }

// IsWhole reports whether the client asked for whole objects.
func (f Format) IsWhole() bool { return f.as == wholeObject }

// IsProtobuf reports whether the reply is protobuf, for which a list goes through its items twice.
func (f Format) IsProtobuf() bool { return f.mediaType == runtime.ContentTypeProtobuf }

// IsYAML reports whether the reply is YAML, which takes much memory to write.
func (f Format) IsYAML() bool { return f.mediaType == runtime.ContentTypeYAML }

// Negotiate picks a format. JSON wins wherever the client accepts it, since objects are stored so.
// typed says that the type has a protobuf form.
func Negotiate(header http.Header, query url.Values, shape Shape, typed bool) (Format, error) {
	best, found := Format{mediaType: runtime.ContentTypeJSON}, true
	if accept := header.Get("Accept"); accept != "" && accept != "*/*" && accept != runtime.ContentTypeJSON {
		found = false
		for _, clause := range goautoneg.ParseAccept(accept) {
			f, ok := formatOf(clause, shape, typed)
			// A later clause may replace protobuf, but only with the same projection.
			if ok && (!found || f.as == best.as && best.mediaType == runtime.ContentTypeProtobuf) {
				best, found = f, true
			}
		}
	}
	if !found {
		return best, apistatus.Errorf(http.StatusNotAcceptable, metav1.StatusReasonNotAcceptable,
			"none of the media types in Accept can be served for this request; accept application/json")
	}
	if best.as == asTable {
		best.include = metav1.IncludeObjectPolicy(query.Get("includeObject"))
		switch best.include {
		case "", metav1.IncludeMetadata, metav1.IncludeObject, metav1.IncludeNone:
		default:
			return best, apistatus.BadRequest("includeObject is %.40q; use Metadata, Object or None", best.include)
		}
	}
	best.gzip = shape != Watch && AcceptsGzip(header)
	return best, nil
}

func formatOf(clause goautoneg.Accept, shape Shape, typed bool) (Format, bool) {
	f := Format{mediaType: clause.Type + "/" + clause.SubType}
	if as := clause.Params["as"]; as != "" {
		version := clause.Params["v"]
		if clause.Params["g"] != metav1.GroupName || version != "v1" && version != "v1beta1" {
			return f, false
		}
		f.metaVersion = metav1.GroupName + "/" + version
		switch {
		case as == "Table":
			f.as = asTable
		case as == "PartialObjectMetadata" && shape != List, as == "PartialObjectMetadataList" && shape == List:
			f.as = asMetadata
		default:
			return f, false
		}
	}
	switch f.mediaType {
	case "*/*", "application/*", runtime.ContentTypeJSON:
		f.mediaType = runtime.ContentTypeJSON
		return f, clause.Q > 0
	case runtime.ContentTypeYAML:
		return f, clause.Q > 0 && shape != Watch
	case runtime.ContentTypeProtobuf:
		return f, clause.Q > 0 && (f.as == asMetadata || f.as == wholeObject && typed)
	}
	return f, false
}

// AcceptsGzip reports whether a client takes a compressed reply.
func AcceptsGzip(header http.Header) bool {
	for coding := range strings.SplitSeq(header.Get("Accept-Encoding"), ",") {
		name, weight, weighted := strings.Cut(strings.ReplaceAll(coding, " ", ""), ";q=")
		if q, _ := strconv.ParseFloat(weight, 64); name == "gzip" {
			return !weighted || q > 0
		}
	}
	return false
}
