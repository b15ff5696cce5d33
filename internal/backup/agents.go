package backup

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/internal/etcd"
)

// Outcome says what a restore does with credentials, guards and, by the names of their Clusters, with the backup's agents.
type Outcome struct {
	Credentials Credentials
	Guards      Guards
	// Admitted may connect after the restore.
	Admitted []string
	// Removed were removed in the state that was replaced. Their Clusters are left out.
	Removed []string
	// Encrypted are Clusters that are restored, and that may have agents.
	Encrypted []string
	// Unchecked, if set, is why removals and revocations that the backup does not know of may have been missed.
	Unchecked error
}

// cluster returns the Cluster of a name, or nil if there is none or it is encrypted.
func (b *Backup) cluster(name string) (_ *clusterv1alpha1.Cluster, stored bool) {
	value, stored := b.Values[etcd.ClustersKey+"/"+name]
	var c clusterv1alpha1.Cluster
	if json.Unmarshal(value, &c) != nil {
		return nil, stored
	}
	return &c, true
}

// removals returns the recorded removals that took effect. The record comes first, and the deletion can still fail.
func (b *Backup) removals() map[types.UID]string {
	removed := map[types.UID]string{}
	for uid, name := range b.Removed {
		if c, _ := b.cluster(name); c == nil || c.UID != uid || c.DeletionTimestamp != nil {
			removed[uid] = name
		}
	}
	return removed
}

// isLaterThan reports whether b may be a later state of the gateway that backup was taken of. One that the
// gateway left behind when it moved has a lower run number.
func (b *Backup) isLaterThan(backup *Backup) bool {
	return bytes.Equal(b.Values[etcd.AuthorityKey], backup.Values[etcd.AuthorityKey]) &&
		runOf(b.Values[etcd.RunKey]) >= runOf(backup.Values[etcd.RunKey])
}

// hasLost reports whether the state once admitted the agent of c, and does so no more. That shows the removals
// of which there is no record: those of a build that kept none, and a change to another kind of connection.
func (b *Backup) hasLost(c *clusterv1alpha1.Cluster) bool {
	switch now, stored := b.cluster(c.Name); {
	case stored && now == nil:
		return false
	case stored && now.UID == c.UID:
		return !now.UsesAgent() && now.Generation > c.Generation
	}
	// A restored state never had what was created after its backup.
	return b.RestoredAsOf.IsZero() || c.CreationTimestamp.Time.Before(b.RestoredAsOf)
}

// replacing returns the values that a restore of b stores in place of old, which is empty if there is no state.
// A removed agent stays removed and a used invitation stays used, through this restore and all later ones.
func (b *Backup) replacing(old *Backup) (map[string][]byte, Outcome) {
	values, removed := maps.Clone(b.Values), b.removals()
	maps.Copy(removed, old.removals())
	removedSince := map[string]bool{}
	for uid, name := range removed {
		if _, known := b.Removed[uid]; !known {
			removedSince[name] = true
		}
	}

	outcome := Outcome{Credentials: b.keepCredentials(values, old)}
	for _, key := range slices.Sorted(maps.Keys(b.Values)) {
		name, isCluster := strings.CutPrefix(key, etcd.ClustersKey+"/")
		if !isCluster {
			continue
		}
		c, _ := b.cluster(name)
		if c != nil && c.UsesAgent() && old.isLaterThan(b) && old.hasLost(c) {
			removed[c.UID] = name
		}
		switch {
		case c == nil && removedSince[name], c != nil && c.UsesAgent() && removed[c.UID] != "":
			outcome.Removed = append(outcome.Removed, name)
			delete(values, key)
		case c == nil:
			outcome.Encrypted = append(outcome.Encrypted, name)
		case c.UsesAgent():
			outcome.Admitted = append(outcome.Admitted, name)
		}
	}

	outcome.Guards = keepGuards(values, old, time.Now())
	for uid, name := range removed {
		values[etcd.RemovedKey+"/"+string(uid)] = []byte(name)
	}
	for key, value := range old.Values {
		if strings.HasPrefix(key, etcd.RedeemedKey+"/") {
			values[key] = value
		}
	}
	values[etcd.RestoredKey] = []byte(b.Taken.Format(time.RFC3339))
	return values, outcome
}

// fromValues returns the state that etcd's values amount to, and takes them over.
func fromValues(values map[string][]byte) *Backup {
	b := &Backup{Values: values, Removed: map[types.UID]string{}}
	for key, value := range values {
		if uid, ok := strings.CutPrefix(key, etcd.RemovedKey+"/"); ok {
			b.Removed[types.UID(uid)] = string(value)
			delete(values, key)
		}
	}
	// Without the time, more agents count as removed and none fewer.
	b.RestoredAsOf, _ = time.Parse(time.RFC3339, string(values[etcd.RestoredKey]))
	delete(values, etcd.RestoredKey)
	return b
}
