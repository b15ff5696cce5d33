package member

import (
	"bytes"
	"encoding/json"
	"io"
	"mime"
	"slices"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/request"
	clientscheme "k8s.io/client-go/kubernetes/scheme"

	"github.com/fleetgate/fleetgate/internal/apistatus"
)

// effect is what a request can do to a member. Whatever is not known to be harmless counts as a change.
type effect uint8

const (
	// reads includes reviews, logs and watches.
	reads effect = iota
	// entersWorkload is a plain GET that the member passes on to a pod, a Service or a node.
	entersWorkload
	// opensSession is an exec, an attach, a port-forward or any other upgraded connection that can carry commands.
	opensSession
	changes
)

// effectOf does not look for dry runs. upgrades says that the request asks for another protocol.
func effectOf(info *request.RequestInfo, upgrades bool) effect {
	isRead := slices.Contains([]string{"get", "list", "watch", "head", "options"}, info.Verb)
	switch {
	case slices.Contains([]string{"exec", "attach", "portforward"}, info.Subresource):
		return opensSession
	case upgrades && (!isPlain(info) || info.Subresource != "log" && (info.Verb != "watch" || info.Subresource != "")):
		return opensSession
	case isRead && info.Subresource == "proxy":
		return entersWorkload
	case isRead, isPlain(info) && info.Verb == "create" && info.Subresource == "" && isReview(info):
		return reads
	}
	return changes
}

// isPlain reports whether a path names a resource, and no proxy on the way could make another of it.
func isPlain(info *request.RequestInfo) bool {
	return info.IsResourceRequest && len(info.Parts) <= 3 && !strings.Contains(info.Path, "//")
}

func isReview(info *request.RequestInfo) bool {
	return (info.APIGroup == authorizationv1.GroupName || info.APIGroup == authenticationv1.GroupName) && strings.HasSuffix(info.Resource, "reviews")
}

// isDryRun reports whether the member will certainly take a change as a dry run. It is for a caller's request that would
// otherwise be refused, and may replace its body by an equal one.
func (c *Conn) isDryRun(m *message) (bool, error) {
	info := m.info
	switch {
	case !isPlain(info) || m.isUpgrade() || !slices.Contains([]string{"create", "update", "patch", "delete", "deletecollection"}, info.Verb):
		return false, nil
	// Others, such as exec and token, ignore the parameter.
	case !slices.Contains([]string{"", "status", "scale", "eviction", "ephemeralcontainers", "resize", "approval"}, info.Subresource):
		return false, nil
	// Another program serves it, which may ignore the parameter too.
	case c.apis() == nil || c.apis().Aggregates(schema.GroupVersion{Group: info.APIGroup, Version: info.APIVersion}):
		return false, nil
	}
	inQuery := isAll(m.url.Query()["dryRun"])
	switch {
	case m.body == nil:
		return inQuery, nil
	case strings.HasPrefix(info.Verb, "delete"): // the options of a deletion come from its body alone, if it has one
		var options metav1.DeleteOptions
		empty, err := m.canonicalBody(&options, schema.GroupVersionKind{Version: "v1", Kind: "DeleteOptions"})
		return empty && inQuery || isAll(options.DryRun), err
	case info.Subresource == "eviction" && !inQuery:
		var eviction policyv1.Eviction
		_, err := m.canonicalBody(&eviction, policyv1.SchemeGroupVersion.WithKind("Eviction"))
		return eviction.DeleteOptions != nil && isAll(eviction.DeleteOptions.DryRun), err
	}
	return inQuery, nil
}

func isAll(dryRun []string) bool { return slices.Contains(dryRun, metav1.DryRunAll) }

// canonicalBody decodes a short body, and replaces it by the JSON of the result. The member can then not read it otherwise.
func (m *message) canonicalBody(into runtime.Object, kind schema.GroupVersionKind) (empty bool, _ error) {
	body, err := readAll(m.body, maxQuestionBytes)
	m.discard()
	m.body, m.length = nil, 0
	if err == nil && len(body) == 0 {
		return true, nil
	}
	mediaType, _, _ := mime.ParseMediaType(m.header.Get("Content-Type"))
	format, known := runtime.SerializerInfoForMediaType(clientscheme.Codecs.SupportedMediaTypes(), mediaType)
	if !known {
		format, _ = runtime.SerializerInfoForMediaType(clientscheme.Codecs.SupportedMediaTypes(), runtime.ContentTypeJSON)
	}
	var decoded runtime.Object
	if err == nil {
		decoded, _, err = format.Serializer.Decode(body, &kind, into)
	}
	if err != nil || decoded != into {
		return false, apistatus.BadRequest("the body is not a %s of at most %d bytes", kind.Kind, maxQuestionBytes)
	}
	into.GetObjectKind().SetGroupVersionKind(kind)
	body, _ = json.Marshal(into) // what was decoded encodes
	m.body, m.length = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	m.header.Set("Content-Type", runtime.ContentTypeJSON)
	m.header.Del("Content-Encoding")
	m.header.Del("Content-Length")
	return false, nil
}
