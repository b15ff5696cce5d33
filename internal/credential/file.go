package credential

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/datadir"
)

// revocationsFile is the content of Options.File. It outlives an etcd that is damaged or restored.
type revocationsFile struct {
	Gateway     string             `json:"gateway"`
	Revocations []fleet.Revocation `json:"revocations"`
}

func (s *Store) readFile() error {
	if s.opts.File == "" {
		return nil
	}
	data, err := os.ReadFile(s.opts.File)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	var file revocationsFile
	if err == nil {
		err = json.Unmarshal(data, &file)
	}
	if err != nil {
		return fmt.Errorf("the copy of the revocations in %s cannot be read (%w); delete it to go on with those in etcd alone", s.opts.File, err)
	}
	if file.Gateway == s.opts.Gateway {
		for _, r := range file.Revocations {
			s.revocations.add(&r)
		}
	}
	return nil
}

// writeFile brings Options.File up to date.
func (s *Store) writeFile() error {
	s.mu.RLock()
	file, version := revocationsFile{Gateway: s.opts.Gateway}, s.revocations.version
	changed := version != s.saved && s.opts.File != ""
	if changed {
		for _, r := range s.revocations.byKey {
			file.Revocations = append(file.Revocations, *r)
		}
	}
	s.mu.RUnlock()
	if !changed {
		return nil
	}
	data, err := json.Marshal(file)
	if err == nil {
		err = datadir.WriteFile(s.opts.File, data)
	}
	if err == nil {
		s.saved = version
	}
	return err
}
