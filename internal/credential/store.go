package credential

import (
	"context"
	"encoding/json"
	"errors"
	"path"
	"strings"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/etcd"
)

// The folders below etcd.CredentialsKey. A record and a last use are under the credential's ID.
const (
	RecordsFolder     = "issued/"
	RevocationsFolder = "revoked/"
	usesFolder        = "used/"
)

const (
	// checkInterval is how often the credentials of open streams are checked, and new uses are stored.
	checkInterval = time.Second
	pruneInterval = time.Hour
	etcdTimeout   = 10 * time.Second
)

// Options configure a Store. Only File may be empty.
type Options struct {
	Client *clientv3.Client
	Prefix string
	// File is where a copy of the revocations is kept. Gateway tells it from the copy of another gateway.
	File, Gateway string
	// AuthorityEnd returns when the certificates of one of the gateway's authorities end, or zero if they do not.
	AuthorityEnd func(id string) time.Time
	// TokenFile returns the credentials that the token file has now.
	TokenFile func() []fleet.Credential
	// AdmitWrite returns an error if etcd has no room. A revocation is stored regardless.
	AdmitWrite func(context.Context) error
	// Isolated reports whether this replica may have missed a revocation. It then admits nobody.
	Isolated func() bool
}

// record is the stored form of a credential.
type record struct {
	fleet.Credential
	// Hash is the SHA-256 of a token. That is random and long, so a slow hash would add nothing.
	Hash []byte `json:"hash,omitempty"`
}

// Store holds what the replicas know about credentials. Its methods are safe for concurrent use.
type Store struct {
	opts     Options
	root     string
	follower *etcd.Follower
	log      klog.Logger
	streams  streams
	// uses holds a *use for the ID of each credential that was used here lately.
	uses sync.Map
	// saved is the revocations.version that Options.File holds. Only Run uses it.
	saved uint64

	mu          sync.RWMutex // guards the rest
	records     map[string]*record
	lastUsed    map[string]time.Time
	revocations revocations
}

// Open reads the credentials and the revocations. It follows them only while Run runs.
func Open(ctx context.Context, o Options) (*Store, error) {
	s := newStore(o, klog.FromContext(ctx))
	s.follower = etcd.NewFollower(o.Client, s.root, s.apply)
	s.follower.Minor = func(key string) bool { return !strings.HasPrefix(key, RevocationsFolder) }
	if err := s.readFile(); err != nil {
		return nil, err
	}
	return s, s.follower.List(ctx)
}

func newStore(o Options, log klog.Logger) *Store {
	return &Store{
		opts: o, root: path.Join("/", o.Prefix, etcd.CredentialsKey) + "/", log: log,
		records: map[string]*record{}, lastUsed: map[string]time.Time{}, revocations: newRevocations(),
	}
}

// apply takes changes from etcd.
func (s *Store) apply(values map[string][]byte, whole bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if whole {
		clear(s.records)
		clear(s.lastUsed)
		s.revocations.markAllUnstored()
	}
	for key, value := range values {
		var err error
		if id, ok := strings.CutPrefix(key, RecordsFolder); ok {
			err = set(s.records, id, value)
		} else if id, ok := strings.CutPrefix(key, usesFolder); ok {
			err = set(s.lastUsed, id, value)
		} else if name, ok := strings.CutPrefix(key, RevocationsFolder); ok {
			err = s.revocations.apply(name, value)
		}
		if err != nil {
			s.log.Error(err, "A value in etcd cannot be read", "key", s.root+key)
		}
	}
}

// set decodes a value into a map, or deletes its key if it is nil or does not decode.
func set[T any](into map[string]T, key string, value []byte) error {
	delete(into, key)
	if value == nil || string(value) == "null" {
		return nil
	}
	var decoded T
	err := json.Unmarshal(value, &decoded)
	if err == nil {
		into[key] = decoded
	}
	return err
}

// Run follows etcd, ends the streams of credentials that no longer count, and stores their uses, until ctx ends.
func (s *Store) Run(ctx context.Context) error {
	var workers sync.WaitGroup
	every := func(interval time.Duration, what string, work func(context.Context) error) {
		workers.Go(func() {
			failing := false
			wait.UntilWithContext(ctx, func(ctx context.Context) {
				call, cancel := context.WithTimeout(ctx, etcdTimeout)
				defer cancel()
				err := work(call)
				if err != nil && !failing && ctx.Err() == nil {
					s.log.Error(err, "Cannot keep the record of credentials; trying again", "step", what)
				}
				failing = err != nil
			}, interval)
		})
	}
	workers.Go(func() { wait.UntilWithContext(ctx, func(context.Context) { s.endStreams() }, checkInterval) })
	every(checkInterval, "copy the revocations", func(context.Context) error { return s.writeFile() })
	every(checkInterval, "store lost revocations", s.storeLost)
	every(checkInterval, "store the last uses", func(ctx context.Context) error { return s.storeUses(ctx, useInterval) })
	every(pruneInterval, "drop old records", s.prune)
	err := s.follower.Run(ctx)
	workers.Wait()

	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), checkInterval)
	defer cancel()
	_ = s.storeUses(last, 0) // a last use that is a minute early must not hold up a shutdown
	return errors.Join(err, s.writeFile())
}

// Position says how current the revocations are.
func (s *Store) Position() etcd.Position { return s.follower.Position() }

// CatchUp returns once the Store knows all that any replica has done before the call.
func (s *Store) CatchUp(ctx context.Context) error {
	if err := s.follower.CatchUp(ctx); err != nil {
		return apistatus.Unavailable("the gateway's etcd does not answer; try again: %v", err)
	}
	return nil
}
