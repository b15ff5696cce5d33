package kubeconfig

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/fleetgate/fleetgate/internal/inventory/source"
)

// list is one file, or several that are merged as kubectl merges KUBECONFIG.
type list struct {
	paths []string
	piped map[string][]byte // what pipes gave, as they can be read only once
}

// reading is the outcome of reading a list once.
type reading struct {
	entries []source.Entry
	found   map[string]*clientcmdapi.Config // by path; missing and empty files are left out
	opened  files
	err     error // the first file that could not be read; the others are still followed
}

func newList(value string) (*list, error) {
	names := []string{value}
	if _, err := os.Stat(value); err != nil {
		names = filepath.SplitList(value)
	}
	l := &list{piped: map[string][]byte{}}
	for _, name := range names {
		if name == "" {
			continue
		}
		path, err := absolute(name)
		if err != nil {
			return nil, fmt.Errorf("kubeconfig %s: %w", name, err)
		}
		if slices.Contains(l.paths, path) {
			continue
		}
		l.paths = append(l.paths, path)
		if info, err := os.Stat(path); err == nil && info.Mode()&fs.ModeNamedPipe != 0 {
			if l.piped[path], err = readBounded(path); err != nil {
				return nil, fmt.Errorf("kubeconfig %s: %w", path, err)
			}
		}
	}
	if len(l.paths) == 0 {
		return nil, fmt.Errorf("kubeconfig %q: names no file", value)
	}
	return l, nil
}

// absolute also expands "~/", which shells leave alone in --members=~/file.
func absolute(name string) (string, error) {
	if rest, ok := strings.CutPrefix(name, "~/"); ok {
		home, err := os.UserHomeDir()
		return filepath.Join(home, rest), err
	}
	return filepath.Abs(name)
}

// first reads the list at start, when a broken file is an error, and so is finding no file at all.
func (l *list) first() (reading, error) {
	r := l.read(nil)
	if r.err != nil {
		return r, r.err
	}
	for _, path := range l.paths {
		if _, err := l.content(path, r.opened); err == nil {
			return r, nil
		}
	}
	return r, fmt.Errorf("kubeconfig %s: no such file or directory", strings.Join(l.paths, string(filepath.ListSeparator)))
}

// read reads the list. A file that had content before keeps it while it is missing, empty or broken.
func (l *list) read(before map[string]*clientcmdapi.Config) reading {
	r := reading{found: map[string]*clientcmdapi.Config{}, opened: files{}}
	merged := clientcmdapi.NewConfig()
	for _, path := range slices.Backward(l.paths) { // the first file to define a name wins
		config, err := l.load(path, r.opened)
		if err != nil {
			config = before[path]
			if config != nil || (!errors.Is(err, fs.ErrNotExist) && !errors.Is(err, errBlank)) {
				r.err = fmt.Errorf("kubeconfig %s: %w", path, err)
			}
		}
		if config == nil {
			continue
		}
		r.found[path] = config
		maps.Copy(merged.Clusters, config.Clusters)
		maps.Copy(merged.AuthInfos, config.AuthInfos)
		maps.Copy(merged.Contexts, config.Contexts)
	}
	for _, name := range slices.Sorted(maps.Keys(merged.Contexts)) {
		r.entries = append(r.entries, newEntry(merged, name, r.opened))
	}
	return r
}

func (l *list) load(path string, opened files) (*clientcmdapi.Config, error) {
	data, err := l.content(path, opened)
	if err != nil {
		return nil, err
	}
	if data, err = asText(data); err != nil {
		return nil, err
	}
	return Parse(path, data)
}

func (l *list) content(path string, opened files) ([]byte, error) {
	if data, ok := l.piped[path]; ok {
		return data, nil
	}
	return opened.read(path)
}
