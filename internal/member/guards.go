package member

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/endpoints/request"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	searchv1alpha1 "github.com/fleetgate/fleetgate/api/search/v1alpha1"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/restriction"
)

// recheckInterval is how soon an open stream ends once it would no longer be let through.
const recheckInterval = time.Second

// checkGuards returns a 403 for a caller's request that a restriction of the credential, a freeze or a protection forbids.
// The gateway's own requests change nothing.
func (c *Conn) checkGuards(a attributes) error {
	if a.caller == nil {
		return nil
	}
	subject := c.guardedBy.Load()
	if err := checkRestriction(a.restriction, subject.State().Cluster, a.RequestInfo); err != nil || a.effect == reads {
		return err
	}
	var refusal error
	if a.restriction.ReadOnly {
		refusal = refuseReadOnly(a.effect)
	} else if a.effect != entersWorkload {
		refusal = subject.refuseChange(a.direct)
	}
	if refusal == nil || a.effect != changes {
		return refusal
	}
	if dry, err := a.isDryRun(); dry || err != nil {
		return err
	}
	return refusal
}

// refuseChange returns the 403 of the guard that forbids a change, if one does.
func (m *Member) refuseChange(direct bool) error {
	for state := range m.withTwins() {
		switch name, guards := state.Cluster.Name, m.set.opts.GuardsOf(state.Cluster); {
		case guards.Freeze.HoldsAt(time.Now()):
			return apistatus.Errorf(http.StatusForbidden, metav1.StatusReasonForbidden,
				`cluster %q is frozen%s, so it takes no change, exec or port-forward; wait, or have an administrator run "fleetgate cluster unfreeze %[1]s"`, name, guards.Freeze.Describe())
		case guards.Protect != nil && !direct:
			return apistatus.Errorf(http.StatusForbidden, metav1.StatusReasonForbidden,
				"cluster %q is protected%s, so it takes no change, exec or port-forward through the fleet view; use its own context: --context %[1]s", name, guards.Protect.Describe())
		}
	}
	return nil
}

func refuseReadOnly(e effect) error {
	if e == changes {
		return restriction.RefuseReadOnly("change anything")
	}
	return restriction.RefuseReadOnly("exec, attach, forward a port or use a proxy")
}

// checkRestriction refuses what a credential may not even read.
func checkRestriction(r restriction.Restriction, cluster *clusterv1alpha1.Cluster, info *request.RequestInfo) error {
	if !r.Any() {
		return nil
	}
	// Through these, a hub leads back to the gateway, which would then not know of the restriction.
	leadsOn := slices.Contains([]string{clusterv1alpha1.GroupName, searchv1alpha1.GroupName, "cluster.core.oam.dev"}, info.APIGroup) && info.Subresource != "" && info.Subresource != "status"
	isKnown := info.IsResourceRequest || describesServer(info) || slices.Contains([]string{"/metrics", "/.well-known/openid-configuration", "/openid/v1/jwks"}, info.Path)
	isKnown = isKnown && (!strings.Contains(info.Path, "//") || info.Subresource == "proxy")
	switch {
	case !r.Reaches(cluster.Name, cluster.Labels):
		return r.RefuseCluster(cluster.Name)
	case len(r.Clusters) > 0 && (leadsOn || !isKnown):
		return r.Refuse("use a path that may lead to other clusters")
	case !r.ReadOnly:
		return nil
	case info.APIGroup == "" && info.Resource == "secrets":
		return restriction.RefuseReadOnly("read or change Secrets")
	case effectOf(info, false) == reads && (!isKnown || !slices.Contains([]string{"", "status", "scale", "log", "ephemeralcontainers", "resize"}, info.Subresource) && !isMetric(info)):
		return restriction.RefuseReadOnly("use a path that is not known to show only objects, logs or metrics")
	}
	return nil
}

// isMetric is for the APIs in whose paths the name of a metric stands where a subresource would.
func isMetric(info *request.RequestInfo) bool {
	return strings.HasSuffix(info.APIGroup, ".metrics.k8s.io")
}

// Restricts returns the refusal that a restriction has for the request of an access review, if it has one, whatever cluster that is in.
func Restricts(r restriction.Restriction, spec authorizationv1.SelfSubjectAccessReviewSpec) error {
	info := infoOf(spec)
	if info == nil || !r.ReadOnly {
		return nil
	}
	if e := effectOf(info, false); e != reads {
		return refuseReadOnly(e)
	}
	return checkRestriction(restriction.Restriction{ReadOnly: true}, &clusterv1alpha1.Cluster{}, info)
}

// whileGuardsAllow ends a stream once a guard or the cluster's labels would keep it from being opened. A shell that
// is open when a freeze begins could otherwise go on changing things.
func (c *Conn) whileGuardsAllow(ctx context.Context, a attributes, cut func(error), send func(context.Context) (*http.Response, error)) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(ctx) // it also ends with the caller's request
	resp, err := send(ctx)
	if err != nil {
		cancel(nil)
		return nil, err
	}
	body, upgraded := resp.Body, resp.StatusCode == http.StatusSwitchingProtocols
	a.isDryRun = func() (bool, error) { return false, nil }
	var recheck func()
	recheck = func() {
		if ctx.Err() != nil {
			return
		}
		refusal := c.checkGuards(a)
		if refusal == nil {
			time.AfterFunc(recheckInterval, recheck)
			return
		}
		if cut != nil {
			cut(refusal)
		}
		cancel(refusal)
		if upgraded { // it outlives its context
			_ = body.Close()
		}
	}
	time.AfterFunc(recheckInterval, recheck)
	return resp, nil
}
