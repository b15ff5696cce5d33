package mcp

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cli/reports"
	"github.com/fleetgate/fleetgate/internal/cli/viewclient"
	"github.com/fleetgate/fleetgate/internal/diff"
)

const diffDescription = `Compare the copies of one object, or all objects of a namespace, between clusters. Use it for drift, and for "why does it work there and not here?". ` +
	`It leaves out status and what controllers make. The values of Secrets are hidden. To compare two times, use "changes".`

type diffInput struct {
	Object    string `json:"object,omitempty" jsonschema:"TYPE/NAME without a cluster, or types with commas. Default: the whole namespace."`
	Namespace string `json:"namespace,omitempty" jsonschema:"Needed unless the type has none."`
	Skip      string `json:"skip,omitempty" jsonschema:"Types or TYPE/NAME to leave out, with commas."`
	Ignore    string `json:"ignore,omitempty" jsonschema:"Paths to leave out, with commas: spec.replicas."`
	someClusters
	someTime
}

func compare(ctx context.Context, client *viewclient.Client, in diffInput, a *answer) error {
	types, name, badObject := typesOrObject(in.Object)
	client, badTime := in.view(client)
	if err := errors.Join(badObject, badTime); err != nil {
		return err
	} else if name == "" && in.Namespace == "" {
		return errors.New(`give a "namespace" to compare, or one "object" as TYPE/NAME`)
	}
	result, err := command(client, a).Compare(ctx, reports.DiffOptions{Namespace: in.Namespace, Name: name, Types: types, Skip: list(in.Skip), Ignore: list(in.Ignore)})
	if err != nil {
		return err
	}
	return writeComparison(ctx, &result, a)
}

func writeComparison(ctx context.Context, result *fleet.Comparison, a *answer) error {
	if a.cover(result.Coverage); len(result.Clusters) < 2 && len(result.Gaps) == 0 {
		return errors.New(`there is only one cluster to compare; give at least two "clusters", or read an object with "get"`)
	}
	a.narrower = `name one "object", or fewer "clusters"`
	others := slices.DeleteFunc(slices.Clone(result.Items), func(o fleet.ComparedObject) bool { return !o.Differs() && len(o.Unknown) == 0 })
	a.linef("Compared in %s. Objects that are the same in all of them: %d of %d.", fleet.NameSome(result.Clusters), len(result.Items)-len(others), len(result.Items))
	for _, o := range others {
		a.line(describeCopies(o))
	}
	if slices.ContainsFunc(others, func(o fleet.ComparedObject) bool {
		return slices.ContainsFunc(o.Variants, func(v fleet.Variant) bool { return len(v.Paths) >= diff.MaxPaths })
	}) {
		a.leaveOut(`any paths after the first %d at which a copy differs; put those in "ignore" to see the next`, diff.MaxPaths)
	}
	told := false
	// The values come last, so that they push no object out. Finding them takes quadratic time, and so ends with the room.
	for _, o := range others {
		for i := 1; i < len(o.Variants); i++ {
			if a.full() || ctx.Err() != nil {
				a.leaveOut("the values of further differences")
				return ctx.Err()
			}
			if text, ok := diff.Unified(o.Variants[0], o.Variants[i]); ok {
				a.lines("\n" + o.Object + "\n" + text)
			} else {
				a.lines("\n" + o.Object + ": the values in " + fleet.NameSome(o.Variants[i].Clusters) + ` are not shown; read them with "get"`)
				if !told {
					told = true
					a.leaveOut(`the values of some differences, which are too many; read them with "get"`)
				}
			}
		}
	}
	return nil
}

// describeCopies says in one line which clusters agree on an object.
func describeCopies(o fleet.ComparedObject) string {
	var parts []string
	if len(o.Missing) > 0 {
		parts = append(parts, "missing in "+fleet.NameSome(o.Missing))
	}
	if len(o.Unknown) > 0 {
		parts = append(parts, "not read in "+fleet.NameSome(o.Unknown))
	}
	for i, v := range o.Variants {
		if i == 0 {
			parts = append(parts, "most common form in "+fleet.NameSome(v.Clusters))
		} else {
			parts = append(parts, "differs in "+fleet.NameSome(v.Clusters)+" at "+diff.NamePaths(v))
		}
	}
	return o.Object + ": " + strings.Join(parts, "; ")
}
