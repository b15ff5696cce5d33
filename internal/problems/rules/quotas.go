package rules

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	fleetv1 "github.com/fleetgate/fleetgate/api/fleet/v1"
)

// quotaExhausted passes over a limit of zero, which is a ban, and over the limit on quotas, which a quota uses up itself.
// A rollout may fill it, as long as no workload lacks pods.
func quotaExhausted(quota *corev1.ResourceQuota) []*Finding {
	var full []string
	for _, name := range slices.Sorted(maps.Keys(quota.Status.Hard)) {
		hard, used := quota.Status.Hard[name], quota.Status.Used[name]
		if hard.Sign() > 0 && used.AsApproximateFloat64() >= hard.AsApproximateFloat64() && !strings.HasSuffix(string(name), string(corev1.ResourceQuotas)) {
			full = append(full, fmt.Sprintf("%s %s of %s", name, &used, &hard))
		}
	}
	if len(full) == 0 {
		return nil
	}
	f, namespace := finding(fleetv1.QuotaExhausted, time.Time{}, "it is used up: %s", strings.Join(full, ", ")), quota.Namespace
	f.belongsElsewhere = func(j *judgement) bool {
		return !f.counted && j.rollingIn.Has(namespace) && len(j.templates[namespace]) == 0
	}
	return one(f)
}
