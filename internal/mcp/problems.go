package mcp

import (
	"context"
	"errors"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cli/reports"
	"github.com/fleetgate/fleetgate/internal/cli/viewclient"
)

const problemsDescription = `List what is broken now in all clusters, with the reason, since when, and the last change before it. Start here for "is anything wrong?". ` +
	`It finds crashes, images that cannot be pulled, pods that cannot start, stuck rollouts, failed Jobs, bad nodes, unreachable clusters and more. Go on with "why".`

type problemsInput struct {
	Namespace   string `json:"namespace,omitempty" jsonschema:"Default: all."`
	Reasons     string `json:"reasons,omitempty" jsonschema:"Keep these, with commas: CrashLoopBackOff,OOMKilled. Default: all."`
	EachCluster bool   `json:"eachCluster,omitempty" jsonschema:"Give each cluster a row, with whole messages. Otherwise the same trouble in many clusters is one row."`
	someClusters
}

func listProblems(ctx context.Context, client *viewclient.Client, in problemsInput, a *answer) error {
	c := command(client, a)
	if in.EachCluster {
		c.Output = "wide"
	}
	a.narrower = `choose a "namespace", some "reasons" or some "clusters"`
	return withoutFindings(c.Problems(ctx, reports.ProblemOptions{Namespace: in.Namespace, Reasons: list(in.Reasons)}))
}

const whyDescription = `Gather the evidence about one object in trouble: its state, pods, warning events, the end of the crashed container's log, what changed just before in it and in ` +
	`its configuration, and how it differs from its healthy copies in other clusters. Use it before "get", "logs", "changes" and "diff". It gives facts, and no verdict.`

type whyInput struct {
	Object    string `json:"object" jsonschema:"TYPE/NAME@CLUSTER, as in deploy/web@east, or cluster/NAME for a whole cluster."`
	Namespace string `json:"namespace,omitempty" jsonschema:"Needed unless the type has none."`
	Tail      int    `json:"tail,omitempty" jsonschema:"The number of log lines, up to 200. Default: 10."`
	someClusters
}

func explain(ctx context.Context, client *viewclient.Client, in whyInput, a *answer) error {
	word, name, badObject := splitObject(in.Object)
	tail, badTail := bounded("tail", in.Tail, fleet.DefaultTail, fleet.MaxTail)
	if err := errors.Join(badObject, badTail); err != nil {
		return err
	}
	a.narrower = `lower "tail", or ask "changes" and "diff" for the last parts`
	return command(client, a).Why(ctx, reports.WhyOptions{Type: word, Name: name, Namespace: in.Namespace, Tail: tail})
}
