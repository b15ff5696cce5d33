package search

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/api/fleet"
	fleetv1 "github.com/fleetgate/fleetgate/api/fleet/v1"
	"github.com/fleetgate/fleetgate/internal/cli/output"
	"github.com/fleetgate/fleetgate/internal/cli/safetext"
	"github.com/fleetgate/fleetgate/internal/cli/viewclient"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
	"github.com/fleetgate/fleetgate/internal/redact"
)

// printer is an output format. It writes to a bufio.Writer, whose Flush reports a failed write.
type printer interface {
	print(t viewclient.Type, items []item) error
	// listed is called once, after every type's first list, with what those lack. Only a watch prints after it.
	listed(gaps []fleet.ReportGap) error
}

func newPrinter(out *bufio.Writer, o Options, severalTypes bool) printer {
	l := layout{wide: o.Output != "table", namespace: o.Namespace == "", event: o.Watch, columns: parseColumns(o.Columns)}
	switch o.Output {
	case "json", "yaml":
		l.kind = severalTypes
		return &objectPrinter{layout: l, out: out, yaml: o.Output == "yaml", watch: o.Watch}
	case "name":
		return namePrinter{out}
	case "csv":
		l.kind = severalTypes
		return &csvPrinter{layout: l, sheet: output.NewSheet(out), holding: severalTypes}
	}
	l.prefix = severalTypes
	return &tablePrinter{layout: l, out: out, grids: map[string]*output.Grid{}}
}

type namePrinter struct{ out *bufio.Writer }

func (p namePrinter) print(t viewclient.Type, items []item) error {
	for _, it := range items {
		_, _ = fmt.Fprintln(p.out, safetext.Line(t.Prefix()+it.meta.Name))
	}
	return nil
}

func (namePrinter) listed([]fleet.ReportGap) error { return nil }

// objectPrinter writes one List, or for a watch one document per event.
type objectPrinter struct {
	layout
	out         *bufio.Writer
	yaml, watch bool
	begun       bool
}

func (p *objectPrinter) print(t viewclient.Type, items []item) error {
	for _, it := range items {
		data, err := withKind(t, it.object)
		if err == nil {
			data, err = withoutLogins(t, data)
		}
		if err != nil {
			return err
		} else if len(p.columns) > 0 {
			data = p.asObject(t, it)
		}
		before, indent := "", ""
		switch {
		case p.watch:
			data = fmt.Appendf(nil, `{"type":%q,"object":%s}`, it.event, data)
			if p.yaml {
				before = "---\n"
			}
		case p.yaml:
			data = fmt.Appendf(nil, "[%s]", data)
			if !p.begun {
				before = "apiVersion: v1\nitems:\n"
			}
		default:
			before, indent = ",\n", "    "
			if !p.begun {
				before = "{\n  \"apiVersion\": \"v1\",\n  \"items\": [\n"
			}
		}
		if data, err = p.render(data, indent); err != nil {
			return err
		}
		p.begun = true
		_, _ = p.out.WriteString(before + indent)
		_, _ = p.out.Write(data)
	}
	return nil
}

func (p *objectPrinter) listed(gaps []fleet.ReportGap) error {
	// The List of an incomplete answer says so, as a report does.
	rest := []byte(`{"kind":"List"}`)
	if len(gaps) > 0 {
		rest, _ = json.Marshal(struct { // these types always encode
			Kind string `json:"kind"`
			fleet.Coverage
		}{"List", fleet.Coverage{Gaps: gaps}})
	}
	rest, err := p.render(rest, "")
	var end string
	switch {
	case p.watch, err != nil:
		return err
	case p.yaml && p.begun:
		end = string(rest)
	case p.yaml:
		end = "apiVersion: v1\nitems: []\n" + string(rest)
	case p.begun:
		end = "\n  ]," + string(rest[1:]) + "\n"
	default:
		end = "{\n  \"apiVersion\": \"v1\",\n  \"items\": []," + string(rest[1:]) + "\n"
	}
	_, err = p.out.WriteString(end)
	return err
}

// withKind adds the type, which the items of a built-in list lack, to an object with metadata.
func withKind(t viewclient.Type, object []byte) ([]byte, error) {
	var meta metav1.TypeMeta
	if err := json.Unmarshal(object, &meta); err != nil || meta.Kind != "" {
		return object, err
	}
	head, _ := json.Marshal(metav1.TypeMeta{APIVersion: t.APIVersion(), Kind: t.Kind}) // strings always encode
	return fmt.Appendf(nil, "%s,%s", head[:len(head)-1], object[1:]), nil
}

// withoutLogins redacts a Cluster's proxy login and headers, which the gateway shows to administrators.
func withoutLogins(t viewclient.Type, data []byte) ([]byte, error) {
	var object runtime.Object
	switch t.String() {
	case "clusters.cluster.karmada.io":
		object = &clusterv1alpha1.Cluster{}
	case "absentclusters.fleetgate.dev":
		object = &fleetv1.AbsentCluster{}
	default:
		return data, nil
	}
	if err := json.Unmarshal(data, object); err != nil {
		return nil, err
	}
	return json.Marshal(redact.Object(object))
}

// render turns JSON into YAML, or indents it. The JSON of a List's item ends without a line break.
func (p *objectPrinter) render(data []byte, indent string) ([]byte, error) {
	data = safetext.JSON(data)
	if p.yaml {
		return jsonscan.ToYAML(data)
	}
	var out bytes.Buffer
	err := json.Indent(&out, data, indent, "  ")
	if p.watch {
		out.WriteByte('\n')
	}
	return out.Bytes(), err
}
