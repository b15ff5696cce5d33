// Package search runs "fleetgate search": it lists, counts and watches objects across the fleet.
package search

import (
	"errors"
	"fmt"
	"net/url"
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
	Name         string
	Where, Image string
	// These are lists of keys.
	SortBy, CountBy, Sum, Columns string
	Watch                         bool
	// Output is table, wide, json, yaml, name or csv.
	Output string
	// ChunkSize is the number of objects in a page. Zero asks for all at once.
	ChunkSize uint
}

func (o Options) structured() bool { return o.Output == "json" || o.Output == "yaml" }

// wholeObjects reports whether the gateway is asked for objects, and not for a table.
func (o Options) wholeObjects() bool { return o.structured() && o.Columns == "" }

func (o Options) counts() bool { return o.CountBy+o.Sum != "" }

// Validate checks what can be checked without asking the gateway.
func (o Options) Validate() error {
	switch {
	case strings.Contains(o.Types, "/"):
		return fmt.Errorf("%q is not a type; give TYPE, and the name with --name", o.Types)
	case o.Columns != "" && o.Output == "name":
		return errors.New("names have no columns; give another --output")
	case !o.counts():
		return nil
	case o.Watch:
		return errors.New("counts and sums cannot be watched; drop --watch")
	case o.SortBy != "":
		return errors.New("counts and sums are sorted by size; drop --sort-by")
	case o.Columns != "":
		return errors.New("counts and sums have their keys as columns; drop --columns")
	case o.Output == "name":
		return errors.New("counts have no names; give another --output")
	}
	return nil
}

// Filter returns the parameters that choose objects and columns, for lists, counts and watches alike.
func (o Options) Filter() url.Values {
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
	for name, value := range map[string]string{
		"labelSelector": o.LabelSelector, "fieldSelector": o.FieldSelector, fleet.WhereParameter: where,
		fleet.ImageParameter: o.Image, fleet.ColumnsParameter: keysOf(parseColumns(o.Columns)),
	} {
		if value != "" {
			params.Set(name, value)
		}
	}
	return params
}
