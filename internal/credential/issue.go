package credential

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"encoding/json"
	"net/http"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

// TokenPrefix starts each token, so that a scanner of leaked secrets can know one. The ID and a secret follow.
const TokenPrefix = "fgt_"

// MaxIssued bounds the records beyond which nothing more is issued on request.
const MaxIssued = 100_000

// HasRoom returns a Status if there is no room for the record of another credential.
func (s *Store) HasRoom(ctx context.Context) error {
	if s.count() >= MaxIssued {
		return apistatus.BadRequest("the gateway has its limit of %d credentials on record; each is dropped %d days after it expires", MaxIssued, keepExpired/(24*time.Hour))
	}
	return s.opts.AdmitWrite(ctx)
}

func (s *Store) count() int {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return len(s.records)
}

// AwaitIssuable returns a Status unless a credential that is issued to a user from now on would be accepted.
func (s *Store) AwaitIssuable(ctx context.Context, name string) error {
	if err := s.CatchUp(ctx); err != nil {
		return err
	}
	s.mu.RLock()
	r := s.revocations.of("", name, time.Now())
	s.mu.RUnlock()
	switch {
	case r == nil:
		return nil
	case r.Reinstated.IsZero():
		return apistatus.Errorf(http.StatusConflict, metav1.StatusReasonConflict, "the user %.200q was revoked by %.200q at %s; to let them back in, first run \"fleetgate user reinstate\"",
			name, r.By, r.At.UTC().Format(time.RFC3339))
	case time.Until(r.Reinstated) < etcdTimeout && wakeup.Sleep(ctx, time.Until(r.Reinstated)):
		return nil
	}
	return apistatus.Unavailable("credentials for %.200q count from %s, and this replica's clock is behind that; try again then", name, r.Reinstated.UTC().Format(time.RFC3339))
}

// Record stores a certificate that is about to be handed out.
func (s *Store) Record(ctx context.Context, c fleet.Credential) error {
	return s.put(ctx, record{Credential: c})
}

// IssueToken makes a token as c describes it, and returns c with its kind and ID.
func (s *Store) IssueToken(ctx context.Context, c fleet.Credential) (token string, _ fleet.Credential, _ error) {
	var id [8]byte
	_, _ = rand.Read(id[:]) // it never fails
	c.Kind, c.ID = fleet.TokenCredential, hex.EncodeToString(id[:])
	token = TokenPrefix + c.ID + "_" + rand.Text() + rand.Text()
	hash := sha256.Sum256([]byte(token))
	return token, c, s.put(ctx, record{Credential: c, Hash: hash[:]})
}

func (s *Store) put(ctx context.Context, r record) error {
	value, err := json.Marshal(r)
	if err != nil {
		return err
	}
	call, cancel := context.WithTimeout(ctx, etcdTimeout)
	defer cancel()
	if _, err := s.opts.Client.Put(call, s.root+RecordsFolder+r.ID, string(value)); err != nil {
		return apistatus.Unavailable("nothing was issued, since the gateway's etcd does not answer; try again: %v", err)
	}
	return s.CatchUp(ctx)
}

// IsToken reports whether a stored value below RecordsFolder is that of a token.
func IsToken(value []byte) bool {
	var r record
	return json.Unmarshal(value, &r) != nil || r.Kind == fleet.TokenCredential
}

// IsOwn reports whether a stored value below RecordsFolder is that of a credential which the gateway has issued.
func IsOwn(value []byte) bool {
	var r record
	return json.Unmarshal(value, &r) == nil && isOwn(r.Credential)
}

func isOwn(c fleet.Credential) bool { return c.Kind == fleet.TokenCredential || c.Authority != "" }

// TokenID returns the ID in one of the gateway's tokens, and whether text has the form of one.
func TokenID(text string) (id string, ok bool) {
	rest, ok := strings.CutPrefix(text, TokenPrefix)
	id, _, found := strings.Cut(rest, "_")
	return id, ok && found
}

// AuthenticateToken implements authenticator.Token for the tokens of IssueToken. It also knows those that are
// revoked or have expired, so that Admit can say so, and no hub is shown them.
func (s *Store) AuthenticateToken(_ context.Context, token string) (*authenticator.Response, bool, error) {
	id, ok := TokenID(token)
	if !ok {
		return nil, false, nil
	}
	r, hash := s.record(id), sha256.Sum256([]byte(token))
	if r == nil || subtle.ConstantTimeCompare(r.Hash, hash[:]) != 1 {
		return nil, false, nil
	}
	return &authenticator.Response{User: NewCaller(&user.DefaultInfo{Name: r.User, Groups: r.Groups}, r.Credential)}, true, nil
}

func (s *Store) record(id string) *record {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.records[id]
}
