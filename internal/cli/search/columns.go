package search

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cli/viewclient"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
	"github.com/fleetgate/fleetgate/internal/query"
)

// column is one of --columns.
type column struct {
	// heading is the key, unless one was given as in kubectl's HEADING:PATH.
	heading, key string
	named        bool
}

func parseColumns(list string) (columns []column) {
	for _, text := range query.SplitKeys(list) {
		c := column{heading: text, key: text}
		if heading, key, ok := strings.Cut(text, ":"); ok && heading != "" && !strings.Contains(heading, "[") {
			c = column{heading: heading, key: key, named: true}
		} else if path, err := query.ParsePath(text); err == nil { // the gateway says what is wrong with one
			c.heading = string(path)
		}
		columns = append(columns, c)
	}
	return columns
}

func keysOf(columns []column) string {
	var keys []string
	for _, c := range columns {
		keys = append(keys, c.key)
	}
	return strings.Join(keys, ",")
}

// haveName reports whether the columns show the object's name, and so stand for the whole row.
func haveName(columns []column) bool {
	return slices.ContainsFunc(columns, func(c column) bool {
		path, _ := query.ParsePath(c.key)
		return path == fleet.NameKey || path == "metadata.name"
	})
}

// asObject returns a row of columns as a JSON object, by their headings.
func (l layout) asObject(t viewclient.Type, it item) []byte {
	l.event, l.keepsCase = false, true
	header, cells := l.row(t, it)
	text := []byte{'{'}
	for i, heading := range header {
		value, _ := json.Marshal(cells[i]) // it came from JSON
		text = append(append(append(jsonscan.AppendString(text, heading), ':'), value...), ',')
	}
	return append(text[:len(text)-1], '}')
}
