package mcp

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cli/output"
	"github.com/fleetgate/fleetgate/internal/cli/search"
	"github.com/fleetgate/fleetgate/internal/cli/viewclient"
)

const searchDescription = `List or count the objects of one type in all clusters, one row each, as "kubectl get" does. Use it to find objects, to read a few fields of many ("columns"), ` +
	`and for totals ("countBy", "sum"). For one whole object, use "get". A key is cluster, namespace, name, cluster.labels.KEY, or a path such as spec.containers.image.`

const usualRows, maxRows = 50, 500

type searchInput struct {
	Type          string `json:"type" jsonschema:"As kubectl takes it: pods, deploy, events, certificates.cert-manager.io."`
	Namespace     string `json:"namespace,omitempty" jsonschema:"Default: all."`
	Name          string `json:"name,omitempty" jsonschema:"A part of the name."`
	LabelSelector string `json:"labelSelector,omitempty" jsonschema:"On the objects' labels: app=web."`
	FieldSelector string `json:"fieldSelector,omitempty" jsonschema:"Tests any path with = or !=: status.phase!=Running."`
	Where         string `json:"where,omitempty" jsonschema:"A CEL expression over object and cluster: object.status.readyReplicas < object.spec.replicas."`
	Columns       string `json:"columns,omitempty" jsonschema:"Keys with commas, to show in place of the usual columns."`
	OrderBy       string `json:"orderBy,omitempty" jsonschema:"Keys with commas. A leading - sorts downward."`
	CountBy       string `json:"countBy,omitempty" jsonschema:"Keys with commas. Gives the number of objects for each value, in place of rows."`
	Sum           string `json:"sum,omitempty" jsonschema:"Paths to add up, such as spec.containers.resources.requests.cpu."`
	Limit         int    `json:"limit,omitempty" jsonschema:"The most rows, up to 500. Default: 50."`
	someClusters
	someTime
}

func searchObjects(ctx context.Context, client *viewclient.Client, in searchInput, a *answer) error {
	limit, badLimit := bounded("limit", in.Limit, usualRows, maxRows)
	client, badTime := in.view(client)
	if err := errors.Join(badLimit, badTime); err != nil {
		return err
	}
	counts := in.CountBy+in.Sum != ""
	if counts && in.Columns+in.OrderBy != "" {
		return errors.New(`counts have their keys as columns, and are sorted by size; leave out "columns" and "orderBy"`)
	}
	t, err := findType(ctx, client, in.Type, in.Namespace)
	if err == nil && isSecret(t) {
		err = checkSecretSearch(in)
	}
	if err != nil {
		return err
	}
	params := search.Options{Name: in.Name, LabelSelector: in.LabelSelector, FieldSelector: in.FieldSelector, Where: in.Where, Columns: in.Columns}.Filter()
	for name, keys := range map[string]string{fleet.OrderByParameter: in.OrderBy, fleet.CountByParameter: in.CountBy, fleet.SumParameter: in.Sum} {
		if keys != "" {
			params.Set(name, keys)
		}
	}
	request := viewclient.Request{Path: t.Path(in.Namespace), Params: params, Accept: viewclient.Objects}
	if counts {
		total, err := countObjects(ctx, client, request, limit, a)
		if err == nil && total == 0 {
			doubtNamespace(ctx, client, in.Namespace, a)
		}
		return err
	}
	params.Set("limit", strconv.Itoa(limit))
	request.Accept = viewclient.Table
	var page table
	if err := read(ctx, client, request, &page, a); err != nil {
		return err
	}
	if len(page.Rows) == 0 {
		doubtNamespace(ctx, client, in.Namespace, a)
	}
	a.narrower = `narrow the search, or choose fewer "columns"`
	page.write(a, t.Namespaced && in.Namespace == "", in.Columns != "")
	if more := "more objects may match"; page.Metadata.Continue != "" {
		if n := page.Metadata.RemainingItemCount; n != nil {
			more = fmt.Sprintf("%d more objects match", *n)
		}
		a.leaveOut(`%s; narrow the search, use "countBy" or "orderBy", or raise "limit"`, more)
	}
	return nil
}

// read decodes a reply of the fleet view, and adds its gaps to an answer, even those of a refusal.
func read(ctx context.Context, client *viewclient.Client, request viewclient.Request, reply any, a *answer) error {
	notes, err := client.LastKnown().Get(ctx, request, reply)
	a.cover(notes.Coverage())
	return err
}

// table has of each row's object only what names it. The rest of a Secret's metadata can hold its values.
type table struct {
	Metadata metav1.ListMeta                `json:"metadata"`
	Columns  []metav1.TableColumnDefinition `json:"columnDefinitions"`
	Rows     []struct {
		Cells  []any `json:"cells"`
		Object struct {
			Metadata struct{ Namespace, Name string }
		} `json:"object"`
	} `json:"rows"`
}

// write starts each row with NAME@CLUSTER. Unless the columns were chosen, it leaves out those that only repeat that, and the wide ones.
func (t table) write(a *answer, namespaces, chosen bool) {
	if len(t.Rows) == 0 {
		if t.Metadata.Continue == "" {
			a.line("Nothing that you may see matches.")
		}
		return
	}
	add := func(namespace, name string, cell func(column int) string) {
		cells := []string{name}
		if namespaces {
			cells = []string{namespace, name}
		}
		for i, c := range t.Columns {
			if chosen || c.Priority == 0 && c.Name != "Name" && c.Name != "Cluster" {
				cells = append(cells, cell(i))
			}
		}
		a.row(cells...)
	}
	add("Namespace", "Name", func(i int) string { return t.Columns[i].Name })
	for _, row := range t.Rows {
		add(row.Object.Metadata.Namespace, row.Object.Metadata.Name, func(i int) string {
			if i >= len(row.Cells) {
				return ""
			}
			return output.CellText(row.Cells[i], "")
		})
	}
}

func countObjects(ctx context.Context, client *viewclient.Client, request viewclient.Request, limit int, a *answer) (total int, _ error) {
	var counts fleet.Counts
	if err := read(ctx, client, request, &counts, a); err != nil {
		return 0, err
	}
	a.narrower = "narrow the search, or count by fewer keys"
	a.linef("Objects that you may see and that match: %d.", counts.Total)
	keys, rows := counts.Keys(), counts.Rows()
	a.row(slices.Concat(keys, []string{"count"}, counts.Summed)...)
	for _, item := range rows[:min(len(rows), limit)] {
		values := item.KeyValues()
		cells := append(values[:min(len(keys), len(values))], strconv.Itoa(item.Count))
		for _, sum := range item.Sums {
			cells = append(cells, sum.String())
		}
		a.row(cells...)
	}
	if len(rows) > limit {
		a.leaveOut(`the %d smallest of %d counts; narrow the search, or raise "limit"`, len(rows)-limit, len(rows))
	}
	return counts.Total, nil
}
