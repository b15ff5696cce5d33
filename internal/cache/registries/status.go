package registries

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetgate/fleetgate/api/fleet"
	searchv1alpha1 "github.com/fleetgate/fleetgate/api/search/v1alpha1"
)

const (
	conditionSynced       = "Synced"
	conditionBackendStore = "BackendStoreUsed"

	maxNamesInMessage = 20

	// maxResourceEntries keeps the status of a large fleet within what etcd stores in one object.
	maxResourceEntries = 3000
	maxMessageRunes    = 200
)

// statusOf keeps the conditions that other controllers wrote.
func statusOf(r *searchv1alpha1.ResourceRegistry, clusters []searchv1alpha1.ClusterSync) searchv1alpha1.ResourceRegistryStatus {
	status := searchv1alpha1.ResourceRegistryStatus{Conditions: slices.Clone(r.Status.Conditions), Clusters: bounded(clusters)}
	synced := syncedCondition(clusters)
	synced.ObservedGeneration = r.Generation
	if len(status.Clusters) < len(clusters) {
		synced.Message += fmt.Sprintf("; status.clusters has room for %d, and `fleetgate status` shows all", len(status.Clusters))
	}
	meta.SetStatusCondition(&status.Conditions, synced)

	if r.Spec.BackendStore == nil {
		meta.RemoveStatusCondition(&status.Conditions, conditionBackendStore)
		return status
	}
	meta.SetStatusCondition(&status.Conditions, metav1.Condition{
		Type: conditionBackendStore, Status: metav1.ConditionFalse, Reason: "NotSupported", ObservedGeneration: r.Generation,
		Message: "spec.backendStore is kept but not used: the gateway serves reads from its own cache",
	})
	return status
}

func syncedCondition(clusters []searchv1alpha1.ClusterSync) metav1.Condition {
	var behind []string
	reason := "Syncing"
	for _, cluster := range clusters {
		if complete(cluster) {
			continue
		}
		behind = append(behind, cluster.Name)
		if slices.ContainsFunc(cluster.Resources, failing) {
			reason = "Incomplete"
		}
	}
	switch {
	case len(clusters) == 0:
		return metav1.Condition{Type: conditionSynced, Status: metav1.ConditionTrue, Reason: "NoClusters", Message: "spec.targetCluster selects no cluster"}
	case len(behind) == 0:
		return metav1.Condition{Type: conditionSynced, Status: metav1.ConditionTrue, Reason: "Synced", Message: fmt.Sprintf("%[1]d of %[1]d clusters are synced", len(clusters))}
	}
	names := strings.Join(behind[:min(len(behind), maxNamesInMessage)], ", ")
	if len(behind) > maxNamesInMessage {
		names += ", ..."
	}
	return metav1.Condition{
		Type: conditionSynced, Status: metav1.ConditionFalse, Reason: reason,
		Message: fmt.Sprintf("%d of %d clusters are not synced: %s", len(behind), len(clusters), names),
	}
}

func complete(cluster searchv1alpha1.ClusterSync) bool {
	return !slices.ContainsFunc(cluster.Resources, func(r searchv1alpha1.ResourceSync) bool { return !fleet.SyncState(r.State).Complete() })
}

func failing(r searchv1alpha1.ResourceSync) bool {
	state := fleet.SyncState(r.State)
	return !state.Complete() && state != fleet.Syncing
}

// bounded copies as many clusters as fit, preferring those that are not synced, and sorts them by name.
func bounded(clusters []searchv1alpha1.ClusterSync) []searchv1alpha1.ClusterSync {
	var kept []searchv1alpha1.ClusterSync
	room := maxResourceEntries
	for _, synced := range []bool{false, true} {
		for _, cluster := range clusters {
			size := max(len(cluster.Resources), 1)
			if complete(cluster) != synced || size > room {
				continue
			}
			room -= size
			cluster.Resources = slices.Clone(cluster.Resources)
			for i := range cluster.Resources {
				cluster.Resources[i].Message = shorten(cluster.Resources[i].Message)
			}
			kept = append(kept, cluster)
		}
	}
	slices.SortFunc(kept, func(a, b searchv1alpha1.ClusterSync) int { return strings.Compare(a.Name, b.Name) })
	return kept
}

// shorten keeps both ends: a wrapped error begins with the action and ends with the cause.
func shorten(message string) string {
	runes := []rune(message)
	if len(runes) <= maxMessageRunes {
		return string(runes)
	}
	return string(runes[:maxMessageRunes/2]) + " ... " + string(runes[len(runes)-maxMessageRunes/2:])
}
