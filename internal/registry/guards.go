package registry

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/klog/v2"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/timespan"
)

const (
	maxFreeze      = 365 * 24 * time.Hour
	maxReasonBytes = 500
)

func guardAnnotations() [2]string {
	return [...]string{fleet.FreezeAnnotation, fleet.ProtectAnnotation}
}

// changedGuards returns the keys of the guards' annotations in which two Clusters differ.
func changedGuards(c, old *clusterv1alpha1.Cluster) (keys []string) {
	for _, key := range guardAnnotations() {
		now, has := c.Annotations[key]
		if before, had := old.Annotations[key]; has != had || now != before {
			keys = append(keys, key)
		}
	}
	return keys
}

// admitGuards lets only administrators change the guards of c, and notes in each new one who set it and when. old is
// nil for a new Cluster, which may be a renamed one and so keeps what it says of that.
func admitGuards(ctx context.Context, c, old *clusterv1alpha1.Cluster) error {
	caller, _ := request.UserFrom(ctx)
	isNew := old == nil
	if isNew {
		old = &clusterv1alpha1.Cluster{}
	}
	for _, key := range changedGuards(c, old) {
		text, set := c.Annotations[key]
		switch {
		case !member.IsAdministrator(caller):
			return apierrors.NewForbidden(clusterv1alpha1.Resource(clusterv1alpha1.ResourcePluralCluster), c.Name,
				fmt.Errorf("only administrators may set, change or remove the annotation %s; leave it as it is", key))
		case !set, caller.GetName() == user.APIServerUser: // the gateway moves a guard along with a mirror's settings
			continue
		}
		now := time.Now().UTC()
		g, err := parseGuard(text, key == fleet.FreezeAnnotation, now)
		if err != nil {
			return apistatus.BadRequest("the annotation %s of cluster %q cannot be used: %v", key, c.Name, err)
		}
		if !isNew || g.By == "" {
			g.By, g.Since = caller.GetName(), now.Truncate(time.Second)
			if !g.HoldsAt(now) {
				return apistatus.BadRequest("the freeze of cluster %q would have ended already, at %s", c.Name, g.Until.Format(time.RFC3339))
			}
		}
		if was := fleet.GuardsOf(old.Annotations).Freeze; key == fleet.FreezeAnnotation && was.HoldsAt(now) && was.Until.After(g.Until) {
			refusal := apistatus.Errorf(409, metav1.StatusReasonConflict, "cluster %q stays frozen%s, which is for longer; to shorten that, unfreeze it first", c.Name, was.Describe())
			refusal.ErrStatus.Details = &metav1.StatusDetails{Causes: []metav1.StatusCause{{Type: fleet.FrozenForLonger}}}
			return refusal
		}
		c.Annotations[key] = g.Encode()
	}
	return nil
}

func parseGuard(text string, isFreeze bool, now time.Time) (g fleet.Guard, _ error) {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&g); err != nil || decoder.More() {
		return g, errors.New(`it must be JSON such as {"reason":"the sale","for":"2h"} for a freeze, or {} for a protection`)
	}
	if g.For != "" {
		span, err := timespan.Parse(g.For)
		if err != nil || span < time.Second || !g.Until.IsZero() {
			return g, fmt.Errorf("a freeze for %.40q must have a length such as 2h, and no other end", g.For)
		}
		g.For, g.Until = "", now.Add(min(span, 2*maxFreeze)).Round(time.Second)
	}
	switch {
	case len(g.Reason) > maxReasonBytes || strings.ContainsFunc(g.Reason, func(r rune) bool { return !unicode.IsGraphic(r) }):
		return g, fmt.Errorf("the reason must be one line of at most %d bytes", maxReasonBytes)
	case !isFreeze && !g.Until.IsZero():
		return g, errors.New("a protection has no end; freeze the cluster instead")
	case isFreeze && (strings.TrimSpace(g.Reason) == "" || g.Until.IsZero()):
		return g, errors.New("a freeze needs a reason and a length")
	case g.Until.Sub(now) > maxFreeze+time.Second:
		return g, fmt.Errorf("a freeze lasts at most %s", timespan.Format(maxFreeze))
	}
	return g, nil
}

// reportGuards puts the guards that a stored write has changed in the log and in the request's audit event.
func reportGuards(ctx context.Context, log klog.Logger, c, old *clusterv1alpha1.Cluster) {
	caller, _ := request.UserFrom(ctx)
	for _, key := range changedGuards(c, old) {
		value, set := c.Annotations[key]
		if !set {
			value = "removed"
		}
		audit.AddAuditAnnotation(ctx, key, value)
		log.Info("Changed a guard", "by", caller.GetName(), "cluster", c.Name, "guard", strings.TrimPrefix(key, "fleetgate.dev/"), "value", value)
	}
}
