package karmada

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/fleetgate/fleetgate/internal/member"
)

// modelingGate is the one feature gate of Karmada's that affects the kinds stored here.
const modelingGate = "CustomizedClusterResourceModeling"

// Flags hold the flags of Karmada's two API servers that have an effect here.
type Flags struct {
	// DisableSearch and DisableProxy remove the resources "search" and "proxying".
	DisableSearch, DisableProxy bool
	// DisableModeling leaves the resource models of a new Cluster empty.
	DisableModeling bool
	// Profiling is another way to ask for the library's profiling.
	Profiling bool
}

// AddFlags adds the flags that fill o, and the request budget in members. It also makes gates, which is
// --feature-gates, accept the gates of Karmada.
func (o *Flags) AddFlags(fs *pflag.FlagSet, gates *pflag.Flag, members *member.Options) {
	fs.BoolVar(&o.DisableSearch, "disable-search", o.DisableSearch, "Do not serve Karmada's search/cache.")
	fs.BoolVar(&o.DisableProxy, "disable-proxy", o.DisableProxy, "Do not serve proxying/karmada/proxy and proxying/fleet/proxy.")
	fs.BoolVar(&o.Profiling, "enable-pprof", o.Profiling, "The same as --profiling.")
	fs.String("profiling-bind-address", "", "Accepted for Karmada's manifests, without effect: profiles are served on the secure port only.")
	fs.Float32Var(&members.QPS, "cluster-api-qps", member.DefaultQPS, "The most requests a second that the cache and the gateway's access reviews send to one member. 0 means the default, and a negative value no limit.")
	fs.IntVar(&members.Burst, "cluster-api-burst", member.DefaultBurst, "The most requests that may exceed --cluster-api-qps after a quiet time. 0 means the default.")
	gates.Value = &gateFilter{Value: gates.Value, flags: o}
}

// gateFilter takes Karmada's gates out of --feature-gates. The library would refuse them, and
// registering them there would change the whole process.
type gateFilter struct {
	pflag.Value
	flags *Flags
}

func (f *gateFilter) Set(list string) error {
	known := []string{
		modelingGate, "ControllerPriorityQueue", "Failover", "FederatedQuotaEnforcement", "GracefulEviction",
		"MultiClusterService", "MultiplePodTemplatesScheduling", "PriorityBasedScheduling", "PropagateDeps",
		"PropagationPolicyPreemption", "ResourceQuotaEstimate", "SchedulingOvercommitProtection",
		"StatefulFailoverInjection", "WorkloadAffinity",
		"ContextualLogging", "LoggingAlphaOptions", "LoggingBetaOptions",
	}
	var rest []string
	for pair := range strings.SplitSeq(list, ",") {
		name, value, _ := strings.Cut(pair, "=")
		name = strings.TrimSpace(name)
		if !slices.Contains(known, name) {
			rest = append(rest, pair)
			continue
		}
		on, err := strconv.ParseBool(strings.TrimSpace(value))
		if err != nil {
			return fmt.Errorf("the gate %s is %q; it must be true or false", name, value)
		}
		if name == modelingGate {
			f.flags.DisableModeling = !on
		}
	}
	if len(rest) == 0 {
		return nil
	}
	return f.Value.Set(strings.Join(rest, ","))
}
