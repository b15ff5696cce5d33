package credentials

import (
	"bufio"
	"context"
	"io"
	"slices"
	"strings"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cli/output"
	"github.com/fleetgate/fleetgate/internal/cli/safetext"
)

// Rotate replaces the authority or ends an overlap, and says what is left to do.
func (c Client) Rotate(ctx context.Context, asked fleet.RotationRequest) error {
	away, err := c.agentsAway(ctx) // afterwards, this command's own certificate may no longer work
	if err != nil {
		return err
	}
	var now fleet.Authority
	if err := c.Gateway.Call(ctx, fleet.RotationPath, "", asked, &now); err != nil {
		return err
	}
	if now.Former == nil {
		safetext.Say(c.Out, "The gateway now accepts only the authority %s. Kubeconfigs of the former one no longer work.", now.ID)
		safetext.Say(c.Out, `Connected agents and admin.kubeconfig have followed.`)
		if away != "" {
			safetext.Say(c.Out, `The agents of %s are not connected. One that was away for the whole overlap needs "fleetgate cluster invite".`, away)
		}
		return nil
	}
	safetext.Say(c.Out, "The authority %s has replaced %s, which is accepted until %s.", now.ID, now.Former.ID, stamp(now.Former.Until))
	safetext.Say(c.Out, `Agents and admin.kubeconfig follow by themselves. Everybody else needs a new kubeconfig, or "fleetgate login", by then.`)
	safetext.Say(c.Out, `"fleetgate ca status" lists the certificates and agents that are left.`)
	return nil
}

// AuthorityStatus prints the authorities as a table, json or yaml, or the current one as pem.
func (c Client) AuthorityStatus(ctx context.Context, format string) error {
	var now fleet.Authority
	if err := c.Gateway.Call(ctx, fleet.AuthorityPath, "", nil, &now); err != nil {
		return err
	}
	switch format {
	case "json", "yaml":
		return safetext.Encode(c.Out, format, now)
	case "pem":
		var text strings.Builder
		for line := range strings.Lines(now.Certificate) {
			text.WriteString(safetext.Line(strings.TrimSpace(line)) + "\n")
		}
		_, err := io.WriteString(c.Out, text.String())
		return err
	}
	rows, out := output.Rows{Header: []string{"AUTHORITY", "ROLE", "CREATED", "ACCEPTED UNTIL"}}, bufio.NewWriter(c.Out)
	rows.Add(now.ID, "current", stamp(now.Created), nil)
	if now.Former != nil {
		rows.Add(now.Former.ID, "former", stamp(now.Former.Created), stamp(now.Former.Until))
	}
	rows.WriteTable(out)
	if err := out.Flush(); err != nil || now.Former == nil {
		return err
	}
	list, err := c.list(ctx)
	if err != nil {
		return err
	}
	left := slices.DeleteFunc(list.Items, func(c fleet.Credential) bool {
		return c.Authority != now.Former.ID || c.State != fleet.CredentialActive
	})
	safetext.Say(c.Out, "")
	safetext.Say(c.Out, "Active certificates of the former authority: %d.", len(left))
	c.printRows(left)
	away, err := c.agentsAway(ctx)
	if away != "" {
		safetext.Say(c.Out, "The agents of %s are not connected. Each must connect once during the overlap.", away)
	}
	return err
}

// agentsAway names the clusters whose agents may not be connected, or is empty.
func (c Client) agentsAway(ctx context.Context) (string, error) {
	clusters, err := c.Gateway.Find(ctx, "")
	var names []string
	for _, cluster := range clusters {
		if cluster.UsesAgent() && !cluster.Summary().Ready {
			names = append(names, cluster.Name)
		}
	}
	return strings.Join(names, ", "), err
}
