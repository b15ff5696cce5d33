package login

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/datadir"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

const (
	sessionSuffix = ".json"
	// lockWait outlasts another process's refresh.
	lockWait = 2 * requestTimeout
	lockPoll = 20 * time.Millisecond
)

// Cache is a private folder with a file for each gateway's Session. Files are replaced in one step, so a reader needs no lock.
type Cache struct{ folder string }

// NewCache returns the user's cache.
func NewCache() (Cache, error) {
	folder, err := os.UserCacheDir()
	if err != nil {
		return Cache{}, fmt.Errorf("find the folder for logins: %w", err)
	}
	return Cache{filepath.Join(folder, "fleetgate", "logins")}, nil
}

func (c Cache) path(gateway Address) string {
	return filepath.Join(c.folder, fmt.Sprintf("%x", sha256.Sum256([]byte(gateway)))+sessionSuffix)
}

// Save replaces the session of its gateway. A refresh that is under way finishes first, and so cannot bring the old one back.
func (c Cache) Save(ctx context.Context, s *Session) error {
	return withLock(ctx, c.path(s.Gateway), func() error { return c.saveLocked(s) })
}

func (c Cache) saveLocked(s *Session) error {
	data, err := json.Marshal(s)
	if err != nil {
		return err
	}
	return datadir.WriteFile(c.path(s.Gateway), data)
}

// load fails with errOver if the gateway has no usable session.
func (c Cache) load(gateway Address) (*Session, error) {
	s, err := readSession(c.path(gateway))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w, or this machine never had one", errOver)
	} else if err == nil && s.Gateway != gateway {
		return nil, fmt.Errorf("%w, since %s is damaged", errOver, c.path(gateway))
	}
	return s, err
}

// readSession returns an empty session for a damaged file.
func readSession(path string) (*Session, error) {
	data, err := os.ReadFile(path)
	var s Session
	if json.Unmarshal(data, &s) != nil {
		s = Session{}
	}
	return &s, err
}

func (c Cache) files() ([]string, error) {
	entries, err := os.ReadDir(c.folder)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var paths []string
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), sessionSuffix) {
			paths = append(paths, filepath.Join(c.folder, entry.Name()))
		}
	}
	return paths, nil
}

// CheckUnshared fails if a gateway newly names the client of another one that the user is signed in to. Its tokens
// would work there too, and an issuer that remembers the person hands them out without a question.
func (c Cache) CheckUnshared(gateway Address, issuer fleet.LoginIssuer) error {
	paths, err := c.files()
	for _, path := range paths {
		s, _ := readSession(path) // an unreadable one has no client
		if s.Issuer.URL != issuer.URL || s.Issuer.ClientID != issuer.ClientID {
			continue
		}
		if s.Gateway == gateway {
			return nil
		}
		err = fmt.Errorf("%s asks for a token of the client %q at %s, with which it could also act as you at %s; add --allow-shared-client if you trust it that far", gateway, issuer.ClientID, issuer.URL, s.Gateway)
	}
	return err
}

// Forget deletes the session of a gateway, or all if that is empty. It returns whose it has deleted, and the
// path of a damaged one.
func (c Cache) Forget(ctx context.Context, gateway Address) (forgotten []string, _ error) {
	paths, err := c.files()
	for _, path := range paths {
		if gateway != "" && path != c.path(gateway) {
			continue
		}
		name := path
		if s, _ := readSession(path); s.Gateway != "" {
			name = string(s.Gateway)
		}
		if failure := withLock(ctx, path, func() error { return os.Remove(path) }); failure == nil {
			forgotten = append(forgotten, name)
		} else if !errors.Is(failure, fs.ErrNotExist) {
			err = errors.Join(err, failure)
		}
	}
	return forgotten, err
}

// withLock runs work while no other process changes the session at path. The system releases the lock of a process that
// dies. The lock's file is never deleted, or two processes could each lock one of their own.
func withLock(ctx context.Context, path string, work func() error) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	lock, err := os.OpenFile(path+".lock", os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	ctx, cancel := context.WithTimeout(ctx, lockWait)
	defer cancel()
	for {
		switch err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); {
		case err == nil:
			return work()
		case !errors.Is(err, syscall.EWOULDBLOCK):
			return fmt.Errorf("lock %s: %w", lock.Name(), err)
		case !wakeup.Sleep(ctx, lockPoll):
			return fmt.Errorf("another fleetgate process still holds %s", lock.Name())
		}
	}
}
