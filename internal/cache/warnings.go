package cache

import (
	"net/http"
	"slices"
	"strings"

	utilnet "k8s.io/apimachinery/pkg/util/net"

	"github.com/fleetgate/fleetgate/internal/cache/store"
)

const (
	// maxWarnings bounds the warnings that are kept of one member for one type, and those of one read.
	maxWarnings     = 8
	maxWarningBytes = 512
)

// withWarnings adds the texts of a reply's Warning headers to some others, within the bounds.
func withWarnings(texts []string, header http.Header) []string {
	warnings, _ := utilnet.ParseWarningHeaders(header["Warning"]) // the well-formed ones are still returned
	for _, warning := range warnings {
		text := strings.Clone(strings.ToValidUTF8(warning.Text[:min(len(warning.Text), maxWarningBytes)], ""))
		if warning.Code == 299 && text != "" && len(texts) < maxWarnings && !slices.Contains(texts, text) {
			texts = append(slices.Clip(texts), text)
		}
	}
	return texts
}

// setWarningsLocked records what a follower's member warns of.
func (t *Type) setWarningsLocked(f *follower, texts []string) {
	if len(texts) == 0 || f.removed {
		delete(t.warnings, f)
	} else {
		t.warnings[f] = texts
	}
	t.warned.Store(len(t.warnings) > 0)
}

// Warnings returns what the included clusters warned of when the type was listed and watched there,
// such as its deprecation. The texts are distinct, sorted and few.
func (t *Type) Warnings(include func(*store.Cluster) bool) []string {
	if !t.warned.Load() {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	var found []string
	for f, texts := range t.warnings {
		if !include(f.member.Cluster) {
			continue
		}
		for _, text := range texts {
			if at, seen := slices.BinarySearch(found, text); !seen {
				found = slices.Insert(found, at, text)
				found = found[:min(len(found), maxWarnings)]
			}
		}
	}
	return found
}
