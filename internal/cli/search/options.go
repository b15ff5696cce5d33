// Package search runs "fleetgate search": it lists, counts and watches objects across the fleet.
package search

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/fleetgate/fleetgate/api/fleet"
)

// Options are the command's flags. An empty one does not narrow the search.
type Options struct {
	// Types is a comma-separated list of types and categories.
	Types                        string
	Namespace                    string
	LabelSelector, FieldSelector string
	// Name is a part of the object's own name or, if it has an "@", of NAME@CLUSTER.
	Name            string
	Where           string
	SortBy, CountBy string
	Watch           bool
	// Output is table, wide, json, yaml, name or csv.
	Output string
	// ChunkSize is the number of objects in a page. Zero asks for all at once.
	ChunkSize uint
}

func (o Options) wholeObjects() bool { return o.Output == "json" || o.Output == "yaml" }

// Validate checks what can be checked without asking the gateway.
func (o Options) Validate() error {
	switch {
	case strings.Contains(o.Types, "/"):
		return fmt.Errorf("%q is not a type; give TYPE, and the name with --name", o.Types)
	case o.SortBy != "" && slices.Contains(strings.Split(keys(o.SortBy), ","), ""):
		return fmt.Errorf("--sort-by is %q; give cluster, namespace, name or a path such as .spec.replicas", o.SortBy)
	case o.CountBy == "":
		return nil
	case keys(o.CountBy) == "":
		return fmt.Errorf("--count-by is %q; give cluster, namespace or a path such as .status.phase", o.CountBy)
	case o.Watch:
		return errors.New("counts cannot be watched; drop --watch or --count-by")
	case o.SortBy != "":
		return errors.New("counts are sorted by size; drop --sort-by or --count-by")
	case o.Output == "name":
		return errors.New("counts have no names; give another --output")
	}
	return nil
}

// keys turns kubectl's forms of a path, .a.b and {.a.b}, into the gateway's.
func keys(list string) string {
	parts := strings.Split(list, ",")
	for i, part := range parts {
		key, down := strings.CutPrefix(strings.TrimSpace(part), "-")
		if strings.HasPrefix(key, "{") && strings.HasSuffix(key, "}") {
			key = key[1 : len(key)-1]
		}
		parts[i] = strings.TrimPrefix(strings.TrimPrefix(key, "$"), ".")
		if down {
			parts[i] = "-" + parts[i]
		}
	}
	return strings.Join(parts, ",")
}

// filter returns the parameters that choose objects, for lists, counts and watches alike.
func (o Options) filter() url.Values {
	where := o.Where
	if o.Name != "" {
		name := "object.metadata.name"
		if strings.Contains(o.Name, fleet.Separator) {
			name = fmt.Sprintf("(%s + %q + cluster.name)", name, fleet.Separator)
		}
		where = name + ".contains(" + strconv.Quote(o.Name) + ")"
		if o.Where != "" {
			where = "(" + o.Where + "\n) && " + where // the line break ends a comment
		}
	}
	params := url.Values{}
	for name, value := range map[string]string{"labelSelector": o.LabelSelector, "fieldSelector": o.FieldSelector, fleet.WhereParameter: where} {
		if value != "" {
			params.Set(name, value)
		}
	}
	return params
}
