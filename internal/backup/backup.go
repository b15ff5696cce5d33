// Package backup copies a gateway's persistent state from its etcd to one file, and back.
// Place.Take and Backup.Save make a backup; Decode and Place.Restore put it back. A starting gateway calls Finish.
//
// It copies keys and their stored bytes. So it serves the embedded etcd and a shared one alike, and
// what is encrypted stays so.
package backup

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetgate/fleetgate/internal/etcd"
)

// Backup is a gateway's state at one revision of its etcd.
type Backup struct {
	Taken    time.Time `json:"taken"`
	Prefix   string    `json:"prefix"`
	Revision int64     `json:"revision"`
	// Values are the stored bytes, by their keys below Prefix.
	Values map[string][]byte `json:"values"`
	// Removed are the names of the agents' Clusters that were ever deleted, by UID.
	Removed map[types.UID]string `json:"removed,omitempty"`
	// RestoredAsOf is when the backup was taken that this state was restored from, if it was.
	RestoredAsOf time.Time `json:"restoredAsOf,omitzero"`
}

// valueKeys returns the keys and the folders of keys that a backup holds as Values.
func valueKeys() []string {
	return []string{
		etcd.AuthorityKey, etcd.RunKey,
		etcd.ClustersKey + "/", etcd.AbsentClustersKey + "/",
		etcd.ResourceRegistriesKey + "/", etcd.SecretsKey + "/", etcd.RedeemedKey + "/",
		etcd.RotationsKey + "/", etcd.CredentialsKey + "/",
	}
}

// stateKeys returns all keys and folders of keys that a backup is made from, and that a restore replaces.
func stateKeys() []string { return append(valueKeys(), etcd.RemovedKey+"/", etcd.RestoredKey) }

func isValueKey(key string) bool {
	return slices.ContainsFunc(valueKeys(), func(known string) bool {
		return key == known || strings.HasSuffix(known, "/") && strings.HasPrefix(key, known)
	})
}

// rootOf returns the start of every key under an etcd prefix.
func rootOf(prefix string) string { return strings.TrimSuffix(path.Join("/", prefix), "/") + "/" }

// Without returns a copy that lacks the Clusters of these names.
func (b *Backup) Without(clusters []string) *Backup {
	out := *b
	out.Values = maps.Clone(b.Values)
	for _, name := range clusters {
		delete(out.Values, etcd.ClustersKey+"/"+name)
	}
	return &out
}

// Summary counts the objects for a person.
func (b *Backup) Summary() string {
	count := func(folder, one, many string) string {
		n := 0
		for key := range b.Values {
			if strings.HasPrefix(key, folder+"/") {
				n++
			}
		}
		if n == 1 {
			return "1 " + one
		}
		return fmt.Sprint(n, " ", many)
	}
	clusters := count(etcd.ClustersKey, "Cluster", "Clusters")
	if absent := count(etcd.AbsentClustersKey, "AbsentCluster", "AbsentClusters"); !strings.HasPrefix(absent, "0 ") {
		clusters += ", " + absent
	}
	return fmt.Sprintf("%s, %s, %s and the certificate authority", clusters,
		count(etcd.ResourceRegistriesKey, "ResourceRegistry", "ResourceRegistries"), count(etcd.SecretsKey, "Secret", "Secrets"))
}

// Encrypted reports whether reading any of the values takes an encryption key.
func (b *Backup) Encrypted() bool { return b.holds(etcd.EncryptedPrefix) }

func (b *Backup) holds(valuePrefix string) bool {
	for _, value := range b.Values {
		if bytes.HasPrefix(value, []byte(valuePrefix)) {
			return true
		}
	}
	return false
}

// checkPrefix refuses to move values of the providers that authenticate a value's whole key.
func (b *Backup) checkPrefix(prefix string) error {
	if rootOf(prefix) != rootOf(b.Prefix) && (b.holds(etcd.EncryptedPrefix+"aesgcm:") || b.holds(etcd.EncryptedPrefix+"kms:")) {
		return fmt.Errorf("the backup's values are encrypted for the etcd prefix %s and cannot be read under %s; restore and serve with --etcd-prefix=%[1]s", b.Prefix, prefix)
	}
	return nil
}

// runOf reads a run number. One that is missing or damaged counts as zero, and a restore replaces it.
func runOf(text []byte) uint32 {
	run, err := strconv.ParseUint(string(bytes.TrimSpace(text)), 10, 32)
	if err != nil {
		return 0
	}
	return uint32(run)
}

// nextRun returns the run number to restore, given the target's own. Gateways may have started since the later
// of the two, so it leaves room for them; and the same backup may have been restored elsewhere, so the room is random.
func (b *Backup) nextRun(target []byte) []byte {
	const least, spread = 1 << 14, 1 << 16
	last := max(runOf(b.Values[etcd.RunKey]), runOf(target))
	return fmt.Append(nil, last+least+rand.Uint32N(spread))
}
