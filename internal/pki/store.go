package pki

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apiserver/pkg/storage/value"
	"k8s.io/klog/v2"

	"github.com/fleetgate/fleetgate/internal/etcd"
)

// The errors of Store.Rotate and Store.Finish that mean that nothing was changed.
var (
	ErrOverlap   = errors.New("the overlap of the last rotation has not ended")
	ErrNoOverlap = errors.New("no rotation is in its overlap")
)

// Store holds the authorities that the replicas share through etcd.
type Store struct {
	// First is the authority that the gateway began with. It tells the gateway from others, also once it signs nothing.
	First *Authority

	kv          clientv3.KV
	transformer value.Transformer
	// rotations is the folder with a key for each change. The last in order is in force, so a restore can tell the later of two without decrypting them.
	rotations string
	follower  *etcd.Follower

	mu    sync.Mutex // orders the changes of state, and guards last
	last  string     // the name of the rotation in force
	state atomic.Pointer[Authorities]
}

// Load returns the authorities under an etcd prefix, and makes one if there is none. Of several gateways that
// start at once, all get the same. The stored bytes pass through transformer, and are written again if it
// reports that they use an outdated encryption key.
func Load(ctx context.Context, client *clientv3.Client, prefix string, transformer value.Transformer) (*Store, error) {
	s := &Store{kv: client, transformer: transformer, rotations: path.Join("/", prefix, etcd.RotationsKey) + "/"}
	err := s.update(ctx, path.Join("/", prefix, etcd.AuthorityKey), func(data []byte) (_ []byte, err error) {
		if data != nil {
			s.First, err = parseAuthority(data)
		} else if s.First, err = NewAuthority(); err == nil {
			data = s.First.encode()
		}
		return data, err
	})
	if err == nil {
		_, _, err = s.readLast(ctx)
	}
	if err != nil {
		return nil, err
	}
	background := context.WithoutCancel(ctx)
	s.follower = etcd.NewFollower(client, s.rotations, func(values map[string][]byte, whole bool) { s.follow(background, values, whole) })
	if err := s.follower.List(ctx); err != nil {
		return nil, err
	} else if s.Authorities() == nil {
		return nil, errors.New("the certificate authority has just been replaced by one that cannot be read")
	}
	return s, nil
}

// update stores what change makes of the plain text at key, which is nil if there is none.
func (s *Store) update(ctx context.Context, key string, change func([]byte) ([]byte, error)) error {
	return etcd.Update(ctx, s.kv, key, "the certificate authority", func(stored []byte, _ bool) ([]byte, error) {
		old, stale, err := s.decrypt(ctx, key, stored)
		if err != nil {
			return nil, err
		}
		data, err := change(old)
		if err != nil {
			return nil, fmt.Errorf("the certificate authority at %s in etcd: %w", key, err)
		} else if !stale && bytes.Equal(data, old) {
			return nil, nil
		}
		if data, err = s.transformer.TransformToStorage(ctx, data, value.DefaultContext(key)); err != nil {
			return nil, fmt.Errorf("encrypt the certificate authority: %w", err)
		}
		return data, nil
	})
}

func (s *Store) decrypt(ctx context.Context, key string, stored []byte) (data []byte, stale bool, err error) {
	if stored == nil {
		return nil, false, nil
	}
	if data, stale, err = s.transformer.TransformFromStorage(ctx, stored, value.DefaultContext(key)); err != nil {
		err = fmt.Errorf("decrypt the certificate authority at %s in etcd: %w; --encryption-provider-config must list the provider for secrets that wrote it (identity, if there was none)", key, err)
	}
	return data, stale, err
}

// parse returns the authorities that a stored rotation gives, or without one the first.
func (s *Store) parse(data []byte) (*Authorities, error) {
	if data == nil {
		return &Authorities{Current: s.First}, nil
	}
	var r rotation
	if err := json.Unmarshal(data, &r); err != nil {
		return nil, err
	}
	return r.authorities()
}

// readLast returns the authorities that etcd has now, and the number of their rotation.
func (s *Store) readLast(ctx context.Context) (last *Authorities, number int, _ error) {
	found, err := s.kv.Get(ctx, s.rotations, append(clientv3.WithLastKey(), clientv3.WithKeysOnly())...)
	if err != nil {
		return nil, 0, fmt.Errorf("read the certificate authority from etcd: %w", err)
	}
	if len(found.Kvs) > 0 {
		number, _ = strconv.Atoi(path.Base(string(found.Kvs[0].Key))) // only keyOf makes these
	}
	err = s.update(ctx, s.keyOf(number), func(data []byte) (_ []byte, err error) {
		last, err = s.parse(data)
		return data, err
	})
	return last, number, err
}

func (s *Store) keyOf(rotation int) string { return fmt.Sprintf("%s%08d", s.rotations, rotation) }

func (s *Store) follow(ctx context.Context, values map[string][]byte, whole bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	name := slices.Max(append(slices.Collect(maps.Keys(values)), ""))
	if !whole && (name <= s.last || values[name] == nil) {
		return
	}
	data, _, err := s.decrypt(ctx, s.rotations+name, values[name])
	var next *Authorities
	if err == nil {
		next, err = s.parse(data)
	}
	if err != nil {
		klog.FromContext(ctx).Error(err, "Cannot read the new certificate authority; this replica goes on with the last one")
		return
	}
	s.last = name
	s.publishLocked(*next)
}

// publishLocked puts next in force, without its former authority if the overlap has ended.
func (s *Store) publishLocked(next Authorities) {
	if !time.Now().Before(next.Until) {
		next.Former, next.crossSigned = nil, nil
	}
	old := s.state.Load()
	if old != nil && bytes.Equal(old.Bundle(), next.Bundle()) && old.Until.Equal(next.Until) {
		return
	}
	next.Changed = make(chan struct{})
	s.state.Store(&next)
	if old != nil {
		close(old.Changed)
	}
}

// Authorities returns those in force now.
func (s *Store) Authorities() *Authorities { return s.state.Load() }

// Run follows the rotations of other replicas, and ends each overlap in time, until ctx ends.
func (s *Store) Run(ctx context.Context) error {
	var following sync.WaitGroup
	defer following.Wait()
	following.Go(func() { _ = s.follower.Run(ctx) }) // it never fails
	// A timer for the very moment would be late after the machine has slept.
	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-tick.C:
		}
		s.mu.Lock()
		if now := s.Authorities(); now.Former != nil {
			s.publishLocked(*now)
		}
		s.mu.Unlock()
	}
}

// Position says how current the authorities are.
func (s *Store) Position() etcd.Position { return s.follower.Position() }

// CatchUp returns once a rotation that another replica has made before the call is in force here.
func (s *Store) CatchUp(ctx context.Context) error { return s.follower.CatchUp(ctx) }

// Rotate replaces the current authority with a new one. Both are accepted for the length of the overlap.
func (s *Store) Rotate(ctx context.Context, overlap time.Duration) error {
	return s.change(ctx, func(a *Authorities, now time.Time) (*rotation, error) {
		if now.Before(a.Until) {
			return nil, ErrOverlap
		}
		return newRotation(a.Current, now.Add(overlap))
	})
}

// Finish ends the overlap of the last rotation now.
func (s *Store) Finish(ctx context.Context) error {
	return s.change(ctx, func(a *Authorities, now time.Time) (*rotation, error) {
		if !now.Before(a.Until) {
			return nil, ErrNoOverlap
		}
		return &rotation{Current: a.Current.encode(), Until: now}, nil
	})
}

// change stores the rotation that next makes of the last one. Of two at once, the second fails.
func (s *Store) change(ctx context.Context, next func(*Authorities, time.Time) (*rotation, error)) error {
	last, number, err := s.readLast(ctx)
	if err != nil {
		return err
	}
	r, err := next(last, time.Now().UTC().Truncate(time.Second))
	if err != nil {
		return errors.Join(err, s.CatchUp(ctx))
	}
	err = s.update(ctx, s.keyOf(number+1), func(taken []byte) ([]byte, error) {
		if taken != nil {
			return nil, errors.New("somebody else has just changed it")
		}
		return json.Marshal(r)
	})
	if err != nil {
		return err
	}
	return s.CatchUp(ctx)
}
