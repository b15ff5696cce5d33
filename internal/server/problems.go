package server

import (
	"fmt"
	"time"

	"github.com/spf13/pflag"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/problems"
)

// ProblemOptions say whether the gateway looks for problems, and how.
type ProblemOptions struct {
	Enabled bool
	// After is how long a state that healthy objects go through may last.
	After time.Duration
	// Types, if set, are the only custom ones that are checked.
	Types []string
}

func (o *ProblemOptions) addFlags(fs *pflag.FlagSet) {
	fs.BoolVar(&o.Enabled, "problems", o.Enabled, "Look for problems all the time. That keeps the pods, the workloads and the custom resources of all clusters cached.")
	fs.DurationVar(&o.After, "problem-after", o.After, "How long a pod may be unready, a deletion unfinished or a volume in the making, before that is a problem.")
	fs.StringSliceVar(&o.Types, "problem-types", o.Types, `The custom types to check, each as RESOURCE.GROUP or as a group, or "none". The default is all that can have conditions.`)
}

func (o *ProblemOptions) validate() []error {
	if o.After < time.Second {
		return []error{fmt.Errorf("--problem-after is %v; it must be at least 1s", o.After)}
	}
	return nil
}

// open returns nil and no worker if the gateway looks for no problems.
func (o *ProblemOptions) open(c *cache.Cache, members *member.Set) (*problems.Index, []worker) {
	if !o.Enabled {
		return nil, nil
	}
	index := problems.New(problems.Options{Cache: c, Members: members, Patience: o.After, CustomTypes: o.Types})
	return index, []worker{index.Run}
}

func countProblems(index *problems.Index) *fleet.ProblemCount {
	if index == nil {
		return nil
	}
	total := &fleet.ProblemCount{}
	for _, cluster := range index.Counts() {
		for _, n := range cluster.Reasons {
			total.Open += n
		}
		if !cluster.Checked {
			total.Unchecked++
		}
	}
	return total
}
