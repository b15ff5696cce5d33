package reports

import (
	"bufio"
	"context"
	"fmt"
	"net/url"
	"strings"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cli/output"
)

// ImageOptions are the flags of "fleetgate images".
type ImageOptions struct {
	Pattern, Below, Namespace string
	Types                     []string
}

// Images prints where images are used.
func (c Command) Images(ctx context.Context, o ImageOptions) error {
	types, _, err := c.typeNames(ctx, o.Types, nil)
	if err != nil {
		return err
	}
	var list fleet.ImageList
	err = c.get(ctx, fleet.ImagesReport, url.Values{
		fleet.ImageParameter: {o.Pattern}, fleet.BelowParameter: {o.Below}, fleet.NamespaceParameter: {o.Namespace}, fleet.TypesParameter: types,
	}, &list)
	if err != nil {
		return err
	}
	p := printout{report: list, coverage: list.Coverage, narrower: "--types leaves types out"}
	if len(list.Items)+len(list.Unversioned) == 0 {
		p.empty = "Nothing found."
	}
	p.table = func(out *bufio.Writer) {
		imageTable(list.Items).WriteTable(out)
		if len(list.Unversioned) > 0 {
			if len(list.Items) > 0 {
				_ = out.WriteByte('\n')
			}
			_, _ = fmt.Fprintf(out, "These tags are no versions, so they may be below %s or not:\n", o.Below)
			imageTable(list.Unversioned).WriteTable(out)
		}
	}
	p.csv = func() *output.Rows { return imageSheet(list, o.Below != "") }
	return c.print(p)
}

func podsCell(u fleet.ImageUse) any {
	if u.Pods == fleet.UnknownPods {
		return "unknown"
	}
	return int(u.Pods)
}

func imageTable(uses []fleet.ImageUse) *output.Rows {
	rows := &output.Rows{Header: []string{"CLUSTER", "NAMESPACE", "WORKLOAD", "CONTAINER", "IMAGE", "DIGEST", "PODS"}}
	for _, u := range uses {
		if u.ContainerType != fleet.RegularContainer {
			u.Container += "(" + string(u.ContainerType) + ")" // a space would move the columns for a script
		}
		if algorithm, digits, ok := strings.Cut(u.Digest, ":"); ok {
			u.Digest = fmt.Sprintf("%s:%.12s", algorithm, digits)
		}
		rows.Add(u.Cluster, u.Namespace, u.Workload, u.Container, u.Image, output.OrNone(u.Digest), podsCell(u))
	}
	return rows
}

func imageSheet(list fleet.ImageList, compared bool) *output.Rows {
	rows := &output.Rows{Header: []string{"CLUSTER", "NAMESPACE", "WORKLOAD", "CONTAINER", "CONTAINER TYPE", "IMAGE", "DIGEST", "PODS"}}
	if compared {
		rows.Header = append(rows.Header, "BELOW")
	}
	for i, uses := range [][]fleet.ImageUse{list.Items, list.Unversioned} {
		for _, u := range uses {
			row := []any{u.Cluster, u.Namespace, u.Workload, u.Container, string(u.ContainerType), u.Image, u.Digest, podsCell(u), []string{"yes", "unknown"}[i]}
			rows.Add(row[:len(rows.Header)]...)
		}
	}
	return rows
}
