package bcs

import (
	"net/http"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/apistatus"
)

// ClusterHeader names the cluster of a request.
const ClusterHeader = "BCS-ClusterID"

// clusterOf returns the name of the cluster that a request is for. An unknown id comes back as it is,
// so that only a caller who may use that name learns that it is unknown.
func (h *Handler) clusterOf(req *http.Request) (string, error) {
	ids := req.Header.Values(ClusterHeader)
	if len(ids) != 1 || strings.TrimSpace(ids[0]) == "" {
		return "", apistatus.BadRequest("send one %s header, with the name or alias of a cluster", ClusterHeader)
	}
	id := fold(ids[0])
	if _, found := h.members.Get(id); found {
		return id, nil
	}
	switch owners := h.withAlias(id); len(owners) {
	case 0:
		return id, nil
	case 1:
		return owners[0], nil
	}
	return "", apistatus.Errorf(http.StatusConflict, metav1.StatusReasonConflict, "%s is %.200q, which is the alias of several clusters; send a cluster's name", ClusterHeader, id)
}

func fold(id string) string { return strings.ToLower(strings.TrimSpace(id)) }

// aliasIndex holds the names of the clusters that have each alias.
type aliasIndex struct {
	outdated <-chan struct{}
	owners   map[string][]string
}

func (h *Handler) withAlias(alias string) []string {
	changed := h.members.Changed()
	index := h.aliases.Load()
	if index == nil || index.outdated != changed {
		index = &aliasIndex{outdated: changed, owners: map[string][]string{}}
		for _, m := range h.members.List() {
			if alias := fold(m.State().Cluster.Annotations[fleet.AliasAnnotation]); alias != "" {
				index.owners[alias] = append(index.owners[alias], m.Name())
			}
		}
		h.aliases.Store(index)
	}
	return index.owners[alias]
}
