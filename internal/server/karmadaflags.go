package server

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
)

// modelingGate is the one feature gate of Karmada's that bears on the kinds stored here.
const modelingGate = "CustomizedClusterResourceModeling"

// KarmadaOptions hold the flags of Karmada's two API servers that have an effect here.
type KarmadaOptions struct {
	// DisableSearch and DisableProxy remove the resources "search" and "proxying".
	DisableSearch, DisableProxy bool
	// DisableModeling leaves the resource models of a new Cluster empty.
	DisableModeling bool
	// Profiling is another way to ask for the library's profiling.
	Profiling bool
}

func (o *KarmadaOptions) addFlags(fs *pflag.FlagSet, gates *pflag.Flag) {
	const unused = "Accepted for Karmada's manifests, without effect: "
	fs.BoolVar(&o.DisableSearch, "disable-search", o.DisableSearch, "Do not serve Karmada's search/cache.")
	fs.BoolVar(&o.DisableProxy, "disable-proxy", o.DisableProxy, "Do not serve proxying/karmada/proxy and proxying/fleet/proxy.")
	fs.BoolVar(&o.Profiling, "enable-pprof", o.Profiling, "The same as --profiling.")
	fs.String("profiling-bind-address", "", unused+"profiles are served on the secure port only.")
	fs.Float32("cluster-api-qps", 0, unused+"--max-member-requests bounds the load on a cluster.")
	fs.Int("cluster-api-burst", 0, unused+"see --cluster-api-qps.")
	gates.Value = &gateFilter{Value: gates.Value, options: o}
}

// gateFilter takes Karmada's gates out of --feature-gates. The library would refuse them, and
// registering them there would change the whole process.
type gateFilter struct {
	pflag.Value
	options *KarmadaOptions
}

func (f *gateFilter) Set(list string) error {
	karmada := []string{
		modelingGate, "ControllerPriorityQueue", "Failover", "FederatedQuotaEnforcement", "GracefulEviction",
		"MultiClusterService", "MultiplePodTemplatesScheduling", "PriorityBasedScheduling", "PropagateDeps",
		"PropagationPolicyPreemption", "ResourceQuotaEstimate", "SchedulingOvercommitProtection",
		"StatefulFailoverInjection", "WorkloadAffinity",
		"ContextualLogging", "LoggingAlphaOptions", "LoggingBetaOptions",
	}
	var rest []string
	for pair := range strings.SplitSeq(list, ",") {
		name, value, _ := strings.Cut(pair, "=")
		if name = strings.TrimSpace(name); !slices.Contains(karmada, name) {
			rest = append(rest, pair)
			continue
		}
		on, err := strconv.ParseBool(strings.TrimSpace(value))
		if err != nil {
			return fmt.Errorf("the gate %s is %q; it must be true or false", name, value)
		}
		if name == modelingGate {
			f.options.DisableModeling = !on
		}
	}
	if len(rest) == 0 {
		return nil
	}
	return f.Value.Set(strings.Join(rest, ","))
}
