// Package kubeconfig is the source that makes a cluster of each context in the operator's
// kubeconfig files.
package kubeconfig

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"github.com/fleetgate/fleetgate/internal/inventory/source"
)

const (
	pollInterval = 400 * time.Millisecond

	// removalPolls is how many polls must confirm a reading that lacks a cluster before it
	// is believed. Other changes need one.
	removalPolls = 3
)

// Source follows kubeconfig files, and the files that they refer to.
type Source struct {
	followers []*follower
}

// New reads the kubeconfigs. Each value is a path, or a list of paths in the form of KUBECONFIG.
// An error is one line that names the file and quotes no credential.
func New(values []string) (*Source, error) {
	s := &Source{}
	for _, value := range values {
		l, err := newList(value)
		if err != nil {
			return nil, err
		}
		first, err := l.first()
		if err != nil {
			return nil, err
		}
		s.followers = append(s.followers, &follower{list: l, current: first})
	}
	return s, nil
}

// Name implements source.Source.
func (*Source) Name() string { return "kubeconfig" }

// Run implements source.Source.
func (s *Source) Run(ctx context.Context, publish func([]source.Entry)) {
	publish(s.entries())
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			if s.poll(klog.FromContext(ctx)) {
				publish(s.entries())
			}
		}
	}
}

func (s *Source) poll(log klog.Logger) (changed bool) {
	for _, f := range s.followers {
		changed = f.poll(log) || changed
	}
	return changed
}

// entries gives each context once, even if its file was named twice.
func (s *Source) entries() []source.Entry {
	var all []source.Entry
	seen := sets.New[string]()
	for _, f := range s.followers {
		for _, entry := range f.current.entries {
			if !seen.Has(entry.ID) {
				seen.Insert(entry.ID)
				all = append(all, entry)
			}
		}
	}
	return all
}

// follower holds a new reading back until later polls agree with it: half a file can be a valid
// kubeconfig with fewer contexts, or with half a token.
type follower struct {
	list      *list
	current   reading
	next      *reading
	pollsLeft int // until next becomes current
}

// poll reports whether it replaced the current reading.
func (f *follower) poll(log klog.Logger) bool {
	latest := f.next
	if latest == nil {
		latest = &f.current
	}
	if latest.opened.changed() {
		next := f.list.read(f.current.found)
		// A token file that is rewritten all the time must not hold other changes back.
		confirms := f.next != nil && slices.EqualFunc(f.next.entries, next.entries, sameEntry)
		f.next = &next
		if !confirms {
			f.pollsLeft = 1
			if removesAny(f.current.entries, next.entries) {
				f.pollsLeft = removalPolls
			}
			return false
		}
	}
	if f.next == nil {
		return false
	}
	f.pollsLeft--
	if f.pollsLeft > 0 {
		return false
	}
	f.current, f.next = *f.next, nil
	if f.current.err != nil {
		log.Error(f.current.err, "Cannot read a kubeconfig; its clusters stay as they were")
	}
	return true
}

func sameEntry(a, b source.Entry) bool { return a.ID == b.ID && a.Fingerprint == b.Fingerprint }

func removesAny(before, after []source.Entry) bool {
	kept := sets.New[string]()
	for _, entry := range after {
		kept.Insert(entry.ID)
	}
	return slices.ContainsFunc(before, func(entry source.Entry) bool { return !kept.Has(entry.ID) })
}
