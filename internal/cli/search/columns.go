package search

import (
	"encoding/json"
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
	// path is empty if the key does not parse. The gateway says what is wrong with it.
	path query.Path
}

func parseColumns(list string) (columns []column) {
	for _, text := range query.SplitKeys(list) {
		c := column{heading: text, key: text}
		if heading, key, ok := strings.Cut(text, ":"); ok && heading != "" && !strings.Contains(heading, "[") {
			c = column{heading: heading, key: key, named: true}
		}
		if c.path, _ = query.ParsePath(c.key); c.path != "" && !c.named {
			c.heading = string(c.path)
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

func (c column) isName() bool { return c.path == fleet.NameKey || c.path == "metadata.name" }

func (c column) isCluster() bool { return c.path == fleet.ClusterKey || c.path == "cluster.name" }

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
