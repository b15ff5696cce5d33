package cache

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetgate/fleetgate/internal/member"
)

const pageSize = 500

// pager is how far a paged list has come.
type pager struct {
	token   string // leads to the next page; empty before the first and after the last
	unpaged bool
	// first and last are the versions of the first and the latest page. They differ if the list has
	// outlived its continue token, and has gone on at a later version.
	first, last string
	renewed     bool // token came with a 410, and has brought no page yet
}

// query returns the parameters of the next page.
func (p *pager) query() url.Values {
	query := url.Values{}
	if !p.unpaged {
		query.Set("limit", strconv.Itoa(pageSize))
	}
	if p.token != "" {
		query.Set("continue", p.token)
	}
	return query
}

// advance takes the metadata of a page that has been read whole.
func (p *pager) advance(meta metav1.ListMeta) error {
	if meta.Continue != "" && meta.Continue == p.token {
		return relistError{errors.New("the member sends the same page again and again")}
	}
	if p.token == "" {
		p.first = meta.ResourceVersion
	}
	p.token, p.last, p.renewed = meta.Continue, meta.ResourceVersion, false
	return nil
}

// renew reports whether a page's error says that its token has expired, and carries one with which the list can go on.
func (p *pager) renew(err error) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok || !isExpired(err) || status.ErrStatus.Continue == "" || p.token == "" || p.renewed || !orderable(p.first) {
		return false
	}
	p.token, p.renewed = status.ErrStatus.Continue, true
	return true
}

func isExpired(err error) bool { return statusCode(err) == http.StatusGone }

// statusCode returns the HTTP status with which a member has answered, or zero.
func statusCode(err error) int {
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		return int(status.ErrStatus.Code)
	}
	return 0
}

// requestPage sends the request for a page, and has decode read the reply. The list keeps its time and its slot
// while data arrives, and takes turns with other lists to decode it.
func (src *source) requestPage(ctx context.Context, slot *listSlot, request member.Request, decode func(http.Header, io.Reader) error) error {
	replied, err := src.typ.cache.workload.startWith(ctx, slot)
	if err != nil {
		return err
	}
	defer replied()
	defer slot.endDecoding()
	return exchange(ctx, src.conn.Load(), request, stallTimeout, func(resp *http.Response, stall *time.Timer) error {
		replied()
		return decode(resp.Header, readerFunc(func(p []byte) (int, error) {
			slot.endDecoding()
			stall.Reset(stallTimeout)
			n, err := resp.Body.Read(p)
			stall.Stop()
			slot.bytes.Add(int64(n))
			src.owner.progress.Store(time.Now().UnixNano())
			return n, cmp.Or(slot.beginDecoding(ctx), err)
		}))
	})
}

// readerFunc lets a function observe each read of a body.
type readerFunc func([]byte) (int, error)

func (r readerFunc) Read(p []byte) (int, error) { return r(p) }
