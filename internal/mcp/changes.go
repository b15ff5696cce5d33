package mcp

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cli/reports"
	"github.com/fleetgate/fleetgate/internal/cli/viewclient"
)

const changesDescription = `List what has changed in the clusters, when, by whom, and from which value to which, the oldest first. Use it for "what happened before it broke?". ` +
	`With the type "problems" it lists when problems opened and closed. To read an object as it was, use "get" with "at".`

// maxChanges is about as many as an answer has room for.
const maxChanges = 200

type changesInput struct {
	Object        string `json:"object,omitempty" jsonschema:"TYPE/NAME, or types with commas. Default: all recorded types."`
	Namespace     string `json:"namespace,omitempty" jsonschema:"Default: all."`
	LabelSelector string `json:"labelSelector,omitempty" jsonschema:"On the objects' labels: app=web."`
	Since         string `json:"since,omitempty" jsonschema:"An age such as 15m or 2d, or a time in RFC 3339. Default: an hour before until."`
	Until         string `json:"until,omitempty" jsonschema:"Like since. Default: now."`
	By            string `json:"by,omitempty" jsonschema:"One author, as the answer shows it."`
	Status        bool   `json:"status,omitempty" jsonschema:"Also list changes to objects' status."`
	someClusters
}

func listChanges(ctx context.Context, client *viewclient.Client, in changesInput, a *answer) error {
	o := reports.ChangeOptions{Namespace: in.Namespace, LabelSelector: in.LabelSelector, Since: in.Since, Until: in.Until, By: in.By, Status: in.Status}
	var err error
	if o.Types, o.Name, err = typesOrObject(in.Object); err != nil {
		return err
	} else if err := checkNamespace(in.Namespace); err != nil {
		return err
	}
	page, err := command(client, a).FirstChanges(ctx, o, maxChanges)
	if err != nil {
		return err
	}
	a.cover(page.Coverage)
	a.linef("Recorded changes that you may see, from %s to %s:", stamp(page.Since), stamp(page.Until))
	if len(page.Items) == 0 && !page.More {
		a.line("None.")
		doubtNamespace(ctx, client, in.Namespace, a)
		return nil
	}
	a.row("TIME", "NAMESPACE", "OBJECT", "BY", "CHANGE")
	last := page.Since
	for _, c := range page.Items {
		cells := []string{stamp(c.Time), cmp.Or(c.Namespace, "-"), c.Object + fleet.Separator + c.Cluster, c.Author(), reports.DescribeChange(c)}
		if a.line(strings.Join(cells, " | ")) {
			last = c.Time
		}
	}
	a.narrower = fmt.Sprintf(`narrow the question, or go on with "since": %q`, last.UTC().Format(time.RFC3339Nano))
	if page.More {
		a.leaveOut("all later changes, which are the newest; %s", a.narrower)
	}
	return nil
}

// typesOrObject reads TYPE/NAME, or else a list of types.
func typesOrObject(text string) (types []string, name string, err error) {
	if !strings.Contains(text, "/") {
		return list(text), "", nil
	}
	word, name, err := splitObject(text)
	return []string{word}, name, err
}

func stamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }
