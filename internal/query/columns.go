package query

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
)

// Cells writes the cells of the query's columns. It is not safe for concurrent use.
type Cells struct{ columns []values }

// Cells returns nil if the query has no columns of its own.
func (q *Query) Cells() *Cells {
	if len(q.columns) == 0 {
		return nil
	}
	return &Cells{newValues(q.columns)}
}

// Definitions returns the header of the table.
func (c *Cells) Definitions() (definitions []metav1.TableColumnDefinition) {
	for i := range c.columns {
		definitions = append(definitions, metav1.TableColumnDefinition{Name: c.columns[i].key.name, Type: "string"})
	}
	return definitions
}

// Append appends a row's cells as a JSON array. A path through a list gives an array, with null for each element that lacks it.
func (c *Cells) Append(dst []byte, row Row, u *object.Unpacked) []byte {
	dst = append(dst, '[')
	for i := range c.columns {
		column := &c.columns[i]
		column.read(row, u)
		isList := len(column.all) > 1 || len(column.all[0].in) > 0
		if isList {
			dst = append(dst, '[')
		}
		for _, v := range column.all {
			switch {
			case v.absent:
				dst = append(dst, "null,"...)
			case v.isString:
				dst = append(jsonscan.AppendString(dst, string(v.text)), ',')
			default:
				dst = append(append(dst, v.text...), ',')
			}
		}
		if isList {
			dst = append(dst[:len(dst)-1], "],"...)
		}
	}
	return append(dst[:len(dst)-1], ']')
}

// Release frees what the last rows have left, for a watch that may now be idle for long.
func (c *Cells) Release() {
	for i := range c.columns {
		c.columns[i] = values{key: c.columns[i].key}
	}
}
