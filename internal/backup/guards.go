package backup

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/etcd"
)

// Guards says, by the names of their Clusters, what a restore does with the guards that were set after its backup.
type Guards struct {
	// Kept stay in force. Lost are on Clusters that the backup lacks or holds encrypted.
	Kept, Lost []string
	// Unread are the Clusters that the replaced state holds encrypted, so that their guards are not known.
	Unread []string
}

// keepGuards gives the Clusters in the values of a restore the guards that hold in the state old, if they last longer than their own.
func keepGuards(values map[string][]byte, old *Backup, now time.Time) (outcome Guards) {
	for _, key := range slices.Sorted(maps.Keys(old.Values)) {
		name, isCluster := strings.CutPrefix(key, etcd.ClustersKey+"/")
		if !isCluster {
			continue
		}
		before, _ := old.cluster(name)
		if before == nil {
			outcome.Unread = append(outcome.Unread, name)
			continue
		}
		var restored unstructured.Unstructured
		readable := json.Unmarshal(values[key], &restored) == nil
		annotations := map[string]string{}
		maps.Copy(annotations, restored.GetAnnotations())
		has, had := fleet.GuardsOf(annotations), fleet.GuardsOf(before.Annotations)
		var keep []string
		if had.Freeze.HoldsAt(now) && (has.Freeze == nil || had.Freeze.Until.After(has.Freeze.Until)) {
			keep = append(keep, fleet.FreezeAnnotation)
		}
		if had.Protect != nil && has.Protect == nil {
			keep = append(keep, fleet.ProtectAnnotation)
		}
		if len(keep) > 0 && !readable {
			outcome.Lost = append(outcome.Lost, name)
		} else if len(keep) > 0 {
			for _, annotation := range keep {
				annotations[annotation] = before.Annotations[annotation]
			}
			restored.SetAnnotations(annotations)
			values[key], _ = restored.MarshalJSON() // it was decoded from JSON
			outcome.Kept = append(outcome.Kept, name)
		}
	}
	return outcome
}
