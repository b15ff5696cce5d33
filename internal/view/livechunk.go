package view

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/utils/ptr"

	"github.com/fleetgate/fleetgate/internal/access"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/object"
)

const (
	// A reply is buffered in blocks that grow from the first size to the second.
	firstBlockBytes, largestBlockBytes = 2 << 10, 64 << 10
	// maxDecoders bounds the replies of one request that are decoded at once.
	maxDecoders = 2
)

// errOverflow ends a reply that is longer than its share. The member is then asked for less.
var errOverflow = errors.New("the reply is longer than expected")

// place is where a member's list goes on. The zero value is its start.
type place struct {
	// namespace is set where the caller's namespaces are read one by one.
	namespace string
	// token is the member's own.
	token string
}

// chunk is a part of one member's list.
type chunk struct {
	cursor  *cursor
	objects rows
	// limit is how many objects were asked for, and seen how many came. A member may ignore the limit.
	limit, seen int
	// received is the length of the replies, and held the memory of the objects.
	received, held int64
	// remaining is how many objects the member has after these, or zero if it has not said.
	remaining int64
	next      place
	last      bool
	version   string
	columns   *object.Columns
	// err is errOverflow or errNoRoom if the chunk must be asked for again.
	err error
}

// round is one request to each of some members, side by side.
type round struct {
	scan   *liveScan
	memory *liveMemory
	// share is what a member may send once the round's replies together have filled the window.
	share int64
	ahead atomic.Int64
	// single is set if one member is asked. Its reply is decoded as it arrives, whatever its length.
	single   bool
	decoders chan struct{}
	// starved ends when a member has got no memory. All of the round then stop, so that a refusal is quick.
	starved context.Context
	starve  context.CancelFunc
}

// read returns the next chunk of a member's list: of all that was asked for, or else of the
// namespaces that the caller may list.
func (ro *round) read(ctx context.Context, r *memberReader, from *cursor, limit int) (*chunk, error) {
	ch := &chunk{cursor: from, limit: limit}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(ro.starved, func() { cancel(errNoRoom) })()
	err := ro.hold(ch, liveMemberBytes)
	if err == nil {
		err = ro.readNamespaces(ctx, r, ch)
	}
	if err != nil && errors.Is(context.Cause(ctx), errNoRoom) {
		err = errNoRoom
	}
	if err != nil {
		ro.memory.free(ch.held)
		ch.objects, ch.held = nil, 0
	}
	if errors.Is(err, errOverflow) || errors.Is(err, errNoRoom) {
		ch.err, err = err, nil
	}
	return ch, err
}

func (ro *round) readNamespaces(ctx context.Context, r *memberReader, ch *chunk) error {
	at, grant := ch.cursor.at, ro.scan.read.liveGrant(r.member)
	namespaces := []string{ro.scan.read.query.Namespace}
	if !grant.All {
		first, _ := slices.BinarySearch(grant.Namespaces, at.namespace)
		namespaces = grant.Namespaces[first:]
	}
	if grant.All && at.namespace != "" || !grant.All && at.token != "" && (len(namespaces) == 0 || namespaces[0] != at.namespace) {
		return requestError{errRightsChanged()}
	}
	var refusal error
	for _, namespace := range namespaces {
		if !grant.All {
			ch.next.namespace = namespace
		}
		if ch.seen >= ch.limit {
			return nil
		}
		meta, err := ro.list(ctx, r, ch, namespace, at.token)
		switch {
		case apierrors.IsForbidden(err) && at.token == "" && !access.RefusesGateway(err):
			refusal = err
		case (apierrors.IsResourceExpired(err) || apierrors.IsGone(err)) && at.token != "" && ro.scan.inOrder:
			return requestError{ro.scan.errCannotContinue(r.member.Name, at, err)}
		case err != nil:
			return err
		case meta.Continue != "" && meta.Continue == at.token:
			return errBadReply(r.member.Name, errors.New("its list does not advance"))
		}
		ch.version, ch.next.token, at.token = meta.ResourceVersion, meta.Continue, ""
		if meta.Continue != "" {
			if grant.All {
				ch.remaining = min(max(ptr.Deref(meta.RemainingItemCount, 0), 0), math.MaxInt32)
			}
			return nil
		}
	}
	ch.last = true
	if ch.columns == nil && !ch.cursor.begun {
		return refusal
	}
	return nil
}

// errCannotContinue passes on a member's offer to go on in its present list, if the page would have begun there.
func (s *liveScan) errCannotContinue(cluster string, at place, cause error) error {
	err, t := apistatus.Expired("cluster %q cannot continue the list; list again", cluster), s.listing.token
	offer, ok := errors.AsType[*apierrors.StatusError](cause)
	if !ok || offer.ErrStatus.Continue == "" || t.Cluster != cluster || t.Member != at.token {
		return err
	}
	t.Member = offer.ErrStatus.Continue
	return withToken(err, t)
}

// list adds one reply to a chunk. It lets the member select by name and labels, which all can.
func (ro *round) list(ctx context.Context, r *memberReader, ch *chunk, namespace, token string) (meta metav1.ListMeta, err error) {
	params := url.Values{"labelSelector": {ro.scan.read.query.MemberLabelSelector()}, "continue": {token}, "limit": {strconv.Itoa(ch.limit - ch.seen)}}
	if name := cmp.Or(ro.scan.name, ro.scan.read.query.Name); name != "" {
		params.Set("fieldSelector", fields.OneTermEqualSelector("metadata.name", name).String())
	}
	// Every member selects Secrets by type, and so keeps the others to itself. A path that is looked for may be in any.
	if field, _, value, _ := ro.scan.read.query.RequiredField(); field == "type" && r.request.is("secrets") && len(ro.scan.read.query.OpenPaths()) == 0 {
		params.Set("fieldSelector", strings.Trim(params.Get("fieldSelector")+","+fields.OneTermEqualSelector(field, value).String(), ","))
	}
	if ro.scan.read.permissions.Grant(r.member.Cluster).BySelectors { // its authorizer must see the selector that it has allowed
		params.Set("fieldSelector", strings.Trim(params.Get("fieldSelector")+","+ro.scan.read.query.MemberFieldSelector(r.member.Name), ","))
	}
	if l, version := ro.scan.listing, ro.scan.read.from.member; version != "" && token == "" {
		params.Set("resourceVersion", version)
		params.Set("resourceVersionMatch", string(l.ResourceVersionMatch))
		if l.ResourceVersionMatch == "" && !l.exact() {
			params.Set("resourceVersionMatch", string(metav1.ResourceVersionMatchNotOlderThan)) // the limit would make it exact
		}
	}
	body, err := r.open(ctx, "list", namespace, "", params)
	if err != nil {
		return meta, err
	}
	defer func() { _ = body.Close() }()
	if r.compressed {
		if err := ro.add(liveGzipBytes); err != nil {
			return meta, err
		}
		defer ro.memory.free(liveGzipBytes)
	}
	if ro.single {
		var received atomic.Int64
		meta, err = ro.decode(r, ch, countedBody{body, &received})
		ch.received += received.Load()
	} else {
		meta, err = ro.bufferAndDecode(r, ch, body)
	}
	if err != nil && !errors.Is(err, errOverflow) && !errors.Is(err, errNoRoom) {
		err = errBadReply(r.member.Name, err)
	}
	return meta, err
}

// bufferAndDecode takes a reply as fast as it comes, so that no slow member occupies a decoder.
func (ro *round) bufferAndDecode(r *memberReader, ch *chunk, body io.Reader) (metav1.ListMeta, error) {
	var blocks net.Buffers
	var buffered int64
	defer func() { ro.memory.free(buffered) }()
	for size, more := int64(firstBlockBytes), true; more; size = min(2*size, largestBlockBytes) {
		if ro.ahead.Load() > ro.memory.window && ch.received > ro.share {
			return metav1.ListMeta{}, errOverflow
		}
		if err := ro.add(size); err != nil {
			return metav1.ListMeta{}, err
		}
		block, n := make([]byte, size), 0
		for buffered += size; more && n < len(block); {
			read, err := body.Read(block[n:])
			n, more = n+read, err == nil
			if err != nil && !errors.Is(err, io.EOF) {
				return metav1.ListMeta{}, err
			}
		}
		blocks, ch.received = append(blocks, block[:n]), ch.received+int64(n)
		ro.ahead.Add(int64(n))
	}
	ro.decoders <- struct{}{}
	defer func() { <-ro.decoders }()
	return ro.decode(r, ch, &blocks)
}

func (ro *round) decode(r *memberReader, ch *chunk, body io.Reader) (metav1.ListMeta, error) {
	window := ro.memory.window
	meta, err := r.decoder.ReadList(body, func(_ *object.Object, skipped error) error {
		size := int64(liveEntryBytes)
		ch.seen++
		if skipped == nil {
			e := r.entry()
			ch.objects, size = append(ch.objects, e), size+int64(e.Size())
		}
		switch held := ch.held + size; {
		case held > window && (!ro.single || 1 < ch.seen && ch.seen <= ch.limit):
			return errOverflow
		case held > 4*window:
			return fmt.Errorf("it ignores the limit of a list, which needs over %d bytes; ask for a part of it, or raise --max-request-memory", 4*window)
		}
		return ro.hold(ch, size)
	})
	ch.columns = r.decoder.Origin().Columns
	return meta, err
}

func (ro *round) hold(ch *chunk, bytes int64) error {
	err := ro.add(bytes)
	if err == nil {
		ch.held += bytes
	}
	return err
}

// add counts memory, or ends the round.
func (ro *round) add(bytes int64) error {
	if ro.starved.Err() != nil || ro.memory.add(bytes) != nil {
		ro.starve()
		return errNoRoom
	}
	return nil
}
