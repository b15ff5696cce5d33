// Package restriction says which rights a caller's credential takes away: it may be read-only, or limited to some clusters.
//
// A restriction travels in the caller's extras, so it goes wherever the caller does. It can only take
// rights away, and so it does no harm that a hub or --as can state such extras too.
package restriction

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/clusterselector"
)

// cause marks the Status of a request that a restriction has refused.
const cause metav1.CauseType = "RestrictedCredential"

// Restriction is the parsed form of fleet.Restrictions. The zero value takes nothing away.
type Restriction struct {
	ReadOnly bool
	// Clusters is empty for all. A cluster does not match a term such as env!=prod by lacking the label.
	Clusters clusterselector.Selector

	selector string // as it was issued
}

// Of returns the restriction of a caller, who may be nil.
func Of(caller user.Info) Restriction {
	if caller == nil {
		return Restriction{}
	}
	extra := caller.GetExtra()
	return Parse(fleet.Restrictions{ReadOnly: len(extra[fleet.ReadOnlyExtra]) > 0, Clusters: strings.Join(extra[fleet.ClustersExtra], ",")})
}

// Parse reads restrictions. A selector that does not parse leaves no cluster.
func Parse(stated fleet.Restrictions) Restriction {
	r := Restriction{ReadOnly: stated.ReadOnly, selector: stated.Clusters}
	if r.selector != "" {
		terms, err := labels.ParseToRequirements(r.selector)
		if err != nil || len(terms) == 0 {
			terms, _ = labels.ParseToRequirements(fleet.ClusterLabel + "=") // no cluster has an empty name
		}
		r.Clusters = clusterselector.Selector(terms).Definite()
	}
	return r
}

// Any reports whether r takes anything away.
func (r Restriction) Any() bool { return r.ReadOnly || len(r.Clusters) > 0 }

// Reaches reports whether the cluster of a name and labels can be used.
func (r Restriction) Reaches(name string, set labels.Set) bool {
	return r.Clusters.Matches(clusterselector.Cluster{Name: name, Labels: set})
}

// IsExtra reports whether an extra's key is one in which a restriction travels.
func IsExtra(key string) bool { return key == fleet.ReadOnlyExtra || key == fleet.ClustersExtra }

// AddTo returns a copy of some extras that also states the restrictions given.
func AddTo(extra map[string][]string, r fleet.Restrictions) map[string][]string {
	if r == (fleet.Restrictions{}) {
		return extra
	}
	all := map[string][]string{}
	maps.Copy(all, extra)
	if r.ReadOnly {
		all[fleet.ReadOnlyExtra] = []string{"true"}
	}
	if r.Clusters != "" {
		all[fleet.ClustersExtra] = append(slices.Clip(all[fleet.ClustersExtra]), r.Clusters)
	}
	return all
}

// Apply returns a user whom the holder of r impersonates, under that restriction.
func (r Restriction) Apply(to user.Info) user.Info {
	extra := AddTo(to.GetExtra(), fleet.Restrictions{ReadOnly: r.ReadOnly, Clusters: r.selector})
	return &user.DefaultInfo{Name: to.GetName(), UID: to.GetUID(), Groups: to.GetGroups(), Extra: extra}
}

// RefuseReadOnly returns the 403 of a read-only credential. action completes "so it cannot".
func RefuseReadOnly(action string) error {
	return refusal("your credential is read-only, so it cannot " + action + "; ask an administrator for one without --read-only")
}

// Refuse returns the 403 of a credential that is limited to some clusters. action completes "so it cannot".
func (r Restriction) Refuse(action string) error {
	return refusal(fmt.Sprintf("your credential is limited to the clusters that match %.300q, so it cannot %s; ask an administrator for another", r.selector, action))
}

// RefuseCluster is Refuse for a cluster that r does not reach.
func (r Restriction) RefuseCluster(name string) error {
	return r.Refuse(fmt.Sprintf("use cluster %.100q", name))
}

func refusal(message string) error {
	err := apistatus.Errorf(http.StatusForbidden, metav1.StatusReasonForbidden, "%s", message)
	err.ErrStatus.Details = &metav1.StatusDetails{Causes: []metav1.StatusCause{{Type: cause}}}
	return err
}

// IsRefusal reports whether a request has failed because of its credential's restriction.
func IsRefusal(err error) bool { return apierrors.HasStatusCause(err, cause) }
