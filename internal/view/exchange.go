package view

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/url"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilnet "k8s.io/apimachinery/pkg/util/net"

	"github.com/fleetgate/fleetgate/internal/budget"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
)

// MemberOptions are the parts of a request about one object that its member gets as they are.
type MemberOptions struct {
	// Subresource is empty for the object itself. Subpath holds the segments that follow it.
	Subresource string
	Subpath     []string
	// Parameters are those of the verb in Kubernetes, such as dryRun and fieldManager.
	Parameters url.Values
	// Columns asks for the object's table cells too.
	Columns bool
	// Header and RemoteAddr describe the caller's client, for the member's audit log and field manager.
	Header     map[string][]string
	RemoteAddr string
}

// A Result is a member's answer about one object, under the names that the request used.
type Result struct {
	// Code is the member's code of success, such as 201 for a new object.
	Code int
	Kind schema.GroupVersionKind
	// Status is set in place of Item if the member sent no object, as for most deletions.
	Item   Item
	Status *metav1.Status
}

// GetSubresource reads a subresource such as scale from the object's member, as the caller.
func (r *Request) GetSubresource(ctx context.Context, opts MemberOptions) (*Result, error) {
	err := cmp.Or(r.asked.checkInMembers(), r.clusters.Check(ctx))
	if err != nil {
		return nil, err
	}
	x := newExchange(r, Change{Verb: "get", MemberOptions: opts})
	if x.member, err = memberOf(ctx, r, "get", true); err != nil {
		return nil, err
	}
	if err := x.send(ctx); err != nil {
		return nil, err
	}
	return x.result()
}

// exchange is one request to one member about one object, and its reply.
type exchange struct {
	request *Request
	change  Change
	member  *cache.Member
	name    string // in the member; empty in a create
	naming  object.Naming

	// send sets these. reply is the object, also where whole is a table that holds it.
	code         int
	whole, reply []byte
}

func newExchange(r *Request, change Change) *exchange {
	return &exchange{request: r, change: change, name: r.query.Name, naming: r.query.Naming}
}

// open makes the request, once, as the caller. It returns the body of a success, which the caller closes.
func (x *exchange) open(ctx context.Context) (io.ReadCloser, error) {
	r, conn := x.request, x.member.Link.State().Conn
	if conn == nil {
		return nil, errUnreachable(x.member)
	}
	resp, err := conn.Do(ctx, x.memberRequest())
	if err != nil {
		return nil, err
	}
	warnings, _ := utilnet.ParseWarningHeaders(resp.Header.Values("Warning"))
	for _, warning := range warnings { // all of them, since each may be about another field of a write
		r.warnings = append(r.warnings, warning.Text)
	}
	if err := member.Failure(resp); err != nil {
		_ = resp.Body.Close()
		if failure, ok := errors.AsType[*apierrors.StatusError](err); ok {
			x.renameStatus(&failure.ErrStatus)
		}
		return nil, err
	}
	x.code = resp.StatusCode
	return resp.Body, nil
}

// send makes a request about one object, and reads the reply.
func (x *exchange) send(ctx context.Context) error {
	r := x.request
	body, err := x.open(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = body.Close() }()
	decoder, account := object.Decoder{MaxBytes: r.view.cache.MaxObjectBytes()}, budget.From(ctx)
	if x.change.Verb == "get" {
		metered := account.Meter(ctx, body, replyFactor)
		x.whole, err = decoder.ReadReply(metered)
		if refusal := metered.Refusal(); refusal != nil {
			return refusal
		}
	} else { // the write is done, so its reply is never refused
		x.whole, err = decoder.ReadReply(body)
		account.TryReserve(replyFactor * int64(len(x.whole)-len(x.change.Body)))
	}
	if err != nil {
		return errBadReply(x.member.Name, err)
	}
	x.reply = object.FromTable(x.whole)
	return nil
}

func (x *exchange) memberRequest() member.Request {
	r, c := x.request, &x.change
	out := member.Request{
		Caller: r.caller, Verb: c.Verb, Resource: r.resource.GVR, Namespace: r.query.Namespace, Name: x.name, Subresource: c.Subresource, Subpath: c.Subpath,
		Query: url.Values{}, Accept: runtime.ContentTypeJSON, ContentType: string(c.PatchType), Body: c.Body, Header: c.Header, RemoteAddr: c.RemoteAddr,
	}
	maps.Copy(out.Query, c.Parameters)
	if c.Verb != "deletecollection" {
		out.Query.Del("resourceVersion") // a read gets the latest, and a write carries its version in the body
	}
	if c.Columns {
		out.Accept = object.TableAccept
		out.Query.Set("includeObject", string(metav1.IncludeObject))
	}
	return out
}

// renameStatus gives a member's Status the name that the caller used.
func (x *exchange) renameStatus(status *metav1.Status) {
	details := status.Details
	if details == nil {
		return
	}
	if status.Code != 429 {
		details.RetryAfterSeconds = 0 // the write may have happened, and clients would repeat it
	}
	if details.Name != "" && x.naming == object.Qualified {
		full := object.Join(details.Name, x.member.Name)
		status.Message = strings.Replace(status.Message, strconv.Quote(details.Name), strconv.Quote(full), 1)
		details.Name = full
	}
}

// isDryRun reports whether the member changes nothing. A deletion with a body takes its options from that alone.
func (x *exchange) isDryRun() bool {
	if c := &x.change; (c.Verb == "delete" || c.Verb == "deletecollection") && c.Body != nil {
		return len(jsonscan.Find(c.Body, "dryRun")) > len("null")
	}
	return x.change.Parameters.Has("dryRun") || len(jsonscan.Find(x.change.Body, "deleteOptions", "dryRun")) > len("null")
}

func (x *exchange) replyKind() schema.GroupVersionKind {
	return schema.FromAPIVersionAndKind(jsonscan.FindString(x.reply, "apiVersion"), jsonscan.FindString(x.reply, "kind"))
}

// result puts the fleet's names on the member's reply.
func (x *exchange) result() (*Result, error) {
	result := &Result{Code: x.code, Kind: x.replyKind()}
	if result.Kind == (schema.GroupVersionKind{Version: "v1", Kind: "Status"}) {
		if err := json.Unmarshal(x.reply, &result.Status); err != nil {
			return nil, errBadReply(x.member.Name, err)
		}
		x.renameStatus(result.Status)
		return result, nil
	}
	decoder := object.Decoder{Type: object.NewPassingType(result.Kind), Cluster: x.member.Name, MaxBytes: x.request.view.cache.MaxObjectBytes()}
	if _, err := decoder.ReadObject(x.whole); err != nil {
		return nil, errBadReply(x.member.Name, err)
	}
	o := new(decoder.Pack())
	result.Item = Item{Object: o, Style: object.Style{Naming: x.naming, Version: cachedVersion(x.request, x.member, o)}, cluster: x.member.Cluster}
	return result, nil
}
