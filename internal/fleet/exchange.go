package fleet

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/budget"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/kubeapi/reply"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
)

// exchange is a request about one object that one member answers.
type exchange struct {
	*call
	member *cache.Member
	name   string // in the member; empty in a create
	naming object.Naming
	format reply.Format
	// customKinds holds, for kinds that the body has a derived name of, whether the member has their CRD.
	customKinds map[schema.GroupKind]bool

	// send sets these. reply is the object, also where whole is a table that holds it.
	code         int
	whole, reply []byte
}

func (c *call) newExchange(format reply.Format) *exchange {
	x := &exchange{call: c, name: c.query.Name, naming: c.query.Naming, format: format, customKinds: map[schema.GroupKind]bool{}}
	if c.plain != nil {
		x.naming = object.Unchanged
	}
	return x
}

func (x *exchange) isRead() bool {
	return x.req.Method == http.MethodGet || x.req.Method == http.MethodHead
}

// send makes the request, once, as the caller.
func (x *exchange) send(b body) error {
	state := x.member.Link.State()
	if state.Conn == nil {
		return x.errUnreachable(x.member)
	}
	resp, err := state.Conn.As(x.caller, x.memberRequest(b))
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	for _, warning := range resp.Header.Values("Warning") {
		x.w.Header().Add("Warning", warning)
	}
	if err := member.Failure(resp); err != nil {
		return x.asAsked(err)
	}
	decoder := object.Decoder{MaxBytes: x.cache.MaxObjectBytes()}
	if account := budget.From(x.ctx); x.isRead() {
		metered := account.Meter(x.ctx, resp.Body, replyFactor)
		if x.whole, err = decoder.ReadReply(metered); metered.Refusal() != nil {
			return metered.Refusal()
		}
	} else { // the write is done, so its reply is never refused
		x.whole, err = decoder.ReadReply(resp.Body)
		account.TryReserve(replyFactor * int64(len(x.whole)-len(b.text)))
	}
	if err != nil {
		return errBadReply(x.member.Name, err)
	}
	x.code, x.reply = resp.StatusCode, object.FromTable(x.whole)
	return nil
}

func errBadReply(cluster string, cause error) error {
	return statusError(http.StatusBadGateway, metav1.StatusReasonInternalError,
		"cluster %q accepted the request, but its reply could not be read: %.200v", cluster, cause)
}

func (x *exchange) memberRequest(b body) *http.Request {
	params := url.Values{}
	maps.Copy(params, x.params)
	params.Del("resourceVersion") // a read gets the latest, and a write carries its version in the body
	if b.typed && !params.Has("fieldValidation") {
		// An older member would warn of empty fields that the client never sent.
		params.Set("fieldValidation", metav1.FieldValidationIgnore)
	}
	req := &http.Request{Method: x.req.Method, URL: x.memberURL(x.name), Header: x.req.Header.Clone(), RemoteAddr: x.req.RemoteAddr}
	for _, name := range []string{"Accept-Encoding", "Content-Encoding", "Content-Length", "Content-Type", "Connection", "Upgrade"} {
		req.Header.Del(name)
	}
	if req.Header.Set("Accept", runtime.ContentTypeJSON); x.format.IsTable() {
		req.Header.Set("Accept", object.TableAccept)
		params.Set("includeObject", string(metav1.IncludeObject))
	}
	if req.Method == http.MethodHead {
		req.Method = http.MethodGet
	}
	if b.text != nil {
		req.Header.Set("Content-Type", b.mediaType)
		req.Body, req.ContentLength = io.NopCloser(bytes.NewReader(b.text)), int64(len(b.text))
	}
	req.URL.RawQuery = params.Encode()
	return req.WithContext(x.ctx)
}

// asAsked gives a member's refusal the name that the client used.
func (x *exchange) asAsked(err error) error {
	if failure, ok := errors.AsType[*apierrors.StatusError](err); ok {
		x.renameStatus(&failure.ErrStatus)
	}
	return err
}

func (x *exchange) renameStatus(status *metav1.Status) {
	details := status.Details
	if details == nil {
		return
	}
	if status.Code != http.StatusTooManyRequests {
		details.RetryAfterSeconds = 0 // the write may have happened, and clients would repeat it
	}
	if details.Name != "" && x.naming == object.Qualified {
		full := object.Join(details.Name, x.member.Name)
		status.Message = strings.Replace(status.Message, strconv.Quote(details.Name), strconv.Quote(full), 1)
		details.Name = full
	}
}

func (x *exchange) replyKind() schema.GroupVersionKind {
	return schema.FromAPIVersionAndKind(jsonscan.FindString(x.reply, "apiVersion"), jsonscan.FindString(x.reply, "kind"))
}

// answer writes the member's reply with the fleet's names.
func (x *exchange) answer() error {
	kind := x.replyKind()
	out := x.replies.New(x.w, x.format, kind, nil)
	defer out.Close()
	out.Code, out.OrJSON = x.code, !x.isRead() // an error would say that the write has failed
	if kind == (schema.GroupVersionKind{Version: "v1", Kind: "Status"}) {
		var status metav1.Status
		if err := json.Unmarshal(x.reply, &status); err != nil {
			return errBadReply(x.member.Name, err)
		}
		x.renameStatus(&status)
		return out.Status(&status)
	}
	decoder := object.Decoder{Type: object.NewPassingType(kind), Cluster: x.member.Name, MaxBytes: x.cache.MaxObjectBytes()}
	if _, err := decoder.ReadObject(x.whole); err != nil {
		return errBadReply(x.member.Name, err)
	}
	o := new(decoder.Pack())
	return out.Object(reply.Item{Object: o, Style: x.style(x.naming, x.cachedVersion(x.member, o))})
}

// cachedVersion returns the version under which reads show a member's object in this state, or zero.
func (c *call) cachedVersion(m *cache.Member, o *object.Object) int64 {
	t := c.cache.Find(c.resource)
	if t == nil {
		return 0
	}
	if state := t.Status(m, c.query.Namespace).State; state != fleet.Synced && state != fleet.Partial && state != fleet.Stale {
		return 0
	}
	return t.Store.VersionOf(object.NewKey(c.query.Namespace, o.Name(), m.Name), o.MemberVersion())
}
