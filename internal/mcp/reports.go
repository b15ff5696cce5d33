package mcp

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cli/reports"
	"github.com/fleetgate/fleetgate/internal/cli/viewclient"
)

const reportsDescription = `Run one report on all clusters. "images": which workloads run an image, as after a security advisory. "certs": when certificates expire. ` +
	`"upgrade-check": what blocks an upgrade of Kubernetes. "access": what a user may do, for administrators.`

type reportsInput struct {
	Report    string `json:"report" jsonschema:"images, certs, upgrade-check or access."`
	Namespace string `json:"namespace,omitempty" jsonschema:"Not for upgrade-check. Default: all."`
	Image     string `json:"image,omitempty" jsonschema:"For images: REPOSITORY[:TAG], where * matches any text. Default: all."`
	Below     string `json:"below,omitempty" jsonschema:"For images: keep the tags that are lower versions than this."`
	Expiring  string `json:"expiring,omitempty" jsonschema:"For certs: keep what expires within a span such as 30d."`
	To        string `json:"to,omitempty" jsonschema:"For upgrade-check: the release, such as 1.37."`
	User      string `json:"user,omitempty" jsonschema:"For access: the user's name."`
	Group     string `json:"group,omitempty" jsonschema:"For access: the user's groups, with commas. Default: those of their credentials."`
	someClusters
}

func runReport(ctx context.Context, client *viewclient.Client, in reportsInput, a *answer) error {
	c, groups := command(client, a), strings.FieldsFunc(in.Group, func(r rune) bool { return r == ',' }) // a name can have spaces
	all := map[string]struct {
		arguments []string
		run       func() error
	}{
		fleet.ImagesReport: {[]string{"namespace", "image", "below"}, func() error {
			return c.Images(ctx, reports.ImageOptions{Pattern: in.Image, Below: in.Below, Namespace: in.Namespace})
		}},
		fleet.CertsReport: {[]string{"namespace", "expiring"}, func() error {
			return c.Certs(ctx, reports.CertOptions{Expiring: in.Expiring, Namespace: in.Namespace})
		}},
		fleet.UpgradeReport: {[]string{"to"}, func() error { return c.UpgradeCheck(ctx, in.To) }},
		fleet.AccessReport: {[]string{"user", "group", "namespace"}, func() error {
			return c.Access(ctx, reports.AccessOptions{User: in.User, Groups: groups, Namespace: in.Namespace})
		}},
	}
	report, known := all[in.Report]
	if !known {
		return fmt.Errorf("there is no report %.100q; give one of %s", in.Report, strings.Join(slices.Sorted(maps.Keys(all)), ", "))
	}
	takes := strings.Join(append(report.arguments, "clusters"), ", ")
	// To ignore an argument would answer another question.
	for name, value := range map[string]string{"namespace": in.Namespace, "image": in.Image, "below": in.Below, "expiring": in.Expiring, "to": in.To, "user": in.User, "group": in.Group} {
		if value != "" && !slices.Contains(report.arguments, name) {
			return fmt.Errorf("the report %s takes no %q; it takes %s", in.Report, name, takes)
		}
	}
	a.narrower = "narrow the report with its arguments: " + takes
	err := withoutFindings(report.run())
	if err == nil && a.content.Len() == 0 {
		a.line("What could be read has nothing to report.")
	}
	return err
}

// withoutFindings returns a command's error, unless that only stands for its exit status.
func withoutFindings(err error) error {
	if errors.Is(err, reports.ErrFindings) {
		return nil
	}
	return err
}
