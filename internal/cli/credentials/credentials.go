// Package credentials lists, creates and revokes the credentials of a gateway, and rotates its authority.
//
// Each subcommand of "fleetgate credentials", "token", "user" and "ca" is a method of Client.
package credentials

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cli/output"
	"github.com/fleetgate/fleetgate/internal/cli/safetext"
)

// Gateway is a gateway's own API.
type Gateway interface {
	// Call gets a path, or posts a body that is not nil.
	Call(ctx context.Context, path, cluster string, body, reply any) error
	// Find returns the Clusters that a label selector matches.
	Find(ctx context.Context, selector string) ([]clusterv1alpha1.Cluster, error)
}

// Client works on one gateway. It prints results to Out, and to Notes what must not be mixed with a token or a sheet.
type Client struct {
	Gateway    Gateway
	Out, Notes io.Writer
}

// ListOptions say what List prints.
type ListOptions struct {
	// User is empty for all.
	User   string
	Active bool
	// Output is table, csv, json or yaml.
	Output string
}

func (c Client) list(ctx context.Context) (list fleet.CredentialList, err error) {
	err = c.Gateway.Call(ctx, fleet.CredentialsPath, "", nil, &list)
	return list, err
}

// List prints credentials, and the revoked users.
func (c Client) List(ctx context.Context, o ListOptions) error {
	list, err := c.list(ctx)
	if err != nil {
		return err
	}
	if o.User != "" {
		list.Items = slices.DeleteFunc(list.Items, func(c fleet.Credential) bool { return c.User != o.User })
		list.RevokedUsers = slices.DeleteFunc(list.RevokedUsers, func(r fleet.Revocation) bool { return r.User != o.User })
		if len(list.Items)+len(list.RevokedUsers) == 0 {
			return fmt.Errorf(`the gateway knows no user %q; "fleetgate credentials list" lists all`, o.User)
		}
	}
	if o.Active {
		list.Items = slices.DeleteFunc(list.Items, func(c fleet.Credential) bool { return c.State != fleet.CredentialActive })
	}
	out := bufio.NewWriter(c.Out)
	switch o.Output {
	case "csv":
		return cmp.Or(Rows(list.Items).WriteCSV(out, nil), out.Flush())
	case "json", "yaml":
		return safetext.Encode(c.Out, o.Output, list)
	}
	Rows(list.Items).WriteTable(out)
	if len(list.RevokedUsers) > 0 && !o.Active {
		revoked := output.Rows{Header: []string{"REVOKED USER", "AT", "BY", "REASON"}}
		for _, r := range list.RevokedUsers {
			revoked.Add(r.User, stamp(r.At), r.By, output.OrNone(r.Reason))
		}
		if len(list.Items) > 0 {
			_ = out.WriteByte('\n') // Flush reports a failure
		}
		revoked.WriteTable(out)
	}
	return out.Flush()
}

// Rows returns a row for each credential.
func Rows(credentials []fleet.Credential) *output.Rows {
	rows := &output.Rows{Header: []string{"ID", "KIND", "USER", "GROUPS", "RESTRICTED TO", "ISSUER", "EXPIRES", "LAST USE", "STATE"}}
	for _, c := range credentials {
		rows.Add(c.ID, string(c.Kind), c.User, output.OrNone(describeGroups(c.Groups)), output.OrNone(describeRestrictions(c.Restrictions)),
			c.Issuer, output.OrNone(stamp(c.Expires)), output.OrNone(stamp(c.LastUsed)), string(c.State))
	}
	return rows
}

func (c Client) printRows(credentials []fleet.Credential) {
	out := bufio.NewWriter(c.Out)
	Rows(credentials).WriteTable(out)
	_ = out.Flush() // as in safetext.Say
}

func describeGroups(groups []string) string {
	shown := slices.Clone(groups)
	for i, group := range shown {
		if strings.Contains(group, ",") {
			shown[i] = strconv.Quote(group)
		}
	}
	return strings.Join(shown, ",")
}

func describeRestrictions(r fleet.Restrictions) string {
	if r.ReadOnly && r.Clusters != "" {
		return "reading; " + r.Clusters
	} else if r.ReadOnly {
		return "reading"
	}
	return r.Clusters
}

// stamp returns a time as text, or "" for the zero time.
func stamp(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.RFC3339)
}

// CreateToken prints a new token by itself, or as json or yaml.
func (c Client) CreateToken(ctx context.Context, asked fleet.TokenRequest, format string) error {
	var made fleet.Token
	err := c.Gateway.Call(ctx, fleet.TokenPath, "", asked, &made)
	switch {
	case err != nil:
		return err
	case format != "token":
		err = safetext.Encode(c.Out, format, made)
	default:
		_, err = fmt.Fprintln(c.Out, safetext.Line(made.Token))
	}
	if err != nil {
		return fmt.Errorf(`the token was made but cannot be printed (%w); run "fleetgate credentials revoke %s", and make another`, err, made.Credential.ID)
	}
	safetext.Say(c.Notes, "This token for %s has the ID %s, and lasts until %s. It cannot be shown again.", made.Credential.User, made.Credential.ID, stamp(made.Credential.Expires))
	return nil
}
