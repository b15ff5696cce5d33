package view

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/storage"

	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/query"
)

// token is a continue token. It carries no rights: each page is judged as a new request.
type token struct {
	// Version and Head name the snapshot of a cached list. After is the last key sent of it, or of a sorted live list.
	// A token with nothing but After goes on from that key in a new snapshot.
	Version int64      `json:"version,omitempty"`
	Head    int64      `json:"head,omitempty"`
	After   object.Key `json:"after,omitempty"`
	// Sent is how many objects of a sorted list have been sent. In a live one, Sum is the sum of their keys' hashes.
	Sent int    `json:"sent,omitempty"`
	Sum  uint64 `json:"sum,omitempty"`

	// At is the time of a list of the past, in Unix nanoseconds. Such a token has nothing else but After.
	At int64 `json:"at,omitempty"`

	// Left is how many objects follow, or zero if that is not known.
	Left int64 `json:"left,omitempty"`

	// Cluster is where a live list goes on: in Namespace if those are read one by one, and with
	// Member, that member's own token, if it has begun there.
	Cluster   string `json:"cluster,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	Member    string `json:"member,omitempty"`
	// Missing are the clusters that have failed a live list so far, with commas between them.
	Missing string `json:"missing,omitempty"`
	// Chunk and Pace carry over what a live list has learned; see liveScan.
	Chunk int           `json:"chunk,omitempty"`
	Pace  time.Duration `json:"pace,omitempty"`
}

func (t token) String() string {
	text, _ := json.Marshal(t) // numbers and strings always encode
	return base64.RawURLEncoding.EncodeToString(text)
}

// parseToken returns the zero token for "".
func parseToken(text string) (t token, err error) {
	if text == "" {
		return t, nil
	}
	raw, err := base64.RawURLEncoding.DecodeString(text)
	decoder := json.NewDecoder(bytes.NewReader(raw))
	decoder.DisallowUnknownFields()
	if err == nil && decoder.Decode(&t) == nil {
		isCached := (store.IsGatewayVersion(t.Version) || t == token{After: t.After, At: t.At}) && t.After != "" && t.Sent >= 0 && t.Cluster == "" && t.Member == ""
		if isLive := t.Cluster != "" && t.Version == 0 && t.Sent >= 0 && t.Chunk >= 0 && t.Pace >= 0; isCached || isLive {
			return t, nil
		}
	}
	return token{}, apistatus.BadRequest("invalid continue token: it is not one that this view gave out; list again without it")
}

// remaining returns the count of a page's ListMeta.
func (t token) remaining() *int64 {
	if t.Left <= 0 {
		return nil
	}
	return &t.Left
}

// countsRemaining reports whether a list tells how many objects follow a page. As in Kubernetes, one that selects among objects does not.
func countsRemaining(q *query.Query) bool {
	return q.Name == "" && !q.SelectsLabels() && !q.SelectsContent()
}

// withToken adds to a 410 the token with which a client can read the rest of its list as that is now.
func withToken(err error, t token) error {
	expired, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok || !apierrors.IsResourceExpired(err) {
		return err
	}
	status := expired.Status()
	status.Continue = t.String()
	status.Message += ", or get the rest, as it is now, with the token in this answer"
	return &apierrors.StatusError{ErrStatus: status}
}

// position is where a read starts, by its resource version and its continue token.
type position struct {
	// own is a version that this run of the gateway issued, or zero.
	own int64
	// member is a version that some member issued, or "".
	member string
	// continued says that the read has a token, and memberPages that the token holds one of a member's.
	continued, memberPages bool
}

// parsePosition tells whose version a request carries. One from another run is expired.
func parsePosition(clock *store.Clock, text string) (position, error) {
	if text == "" {
		return position{}, nil
	}
	number, err := strconv.ParseUint(text, 10, 64)
	version := int64(number)
	switch {
	case err != nil:
		return position{}, apistatus.BadRequest("invalid resource version: %.60q is not a version that this server or a cluster gave out; leave it empty to read the latest", text)
	case number == 0:
		return position{}, nil
	case version > 0 && !store.IsGatewayVersion(version):
		return position{member: text}, nil
	case !clock.SameRun(version):
		return position{}, apistatus.Expired("resource version %s is from another replica or an earlier run of the gateway; list again", text)
	case version > clock.Now():
		return position{}, storage.NewTooLargeResourceVersionError(number, uint64(clock.Now()), 1)
	}
	return position{own: version}, nil
}

func formatVersion(version int64) string { return strconv.FormatInt(version, 10) }
