package object

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
)

// Table merges the rows of several members under one header. It is not safe for concurrent use.
type Table struct {
	merged []metav1.TableColumnDefinition
	keys   []string // of the merged columns
	// places gives, for each merged column, its index in a member's own layout, or -1.
	places map[*Columns][]int
	cells  []cell
}

// NewTable merges the members' columns by name. The widest layout sets the order; a column that
// it lacks goes after the one that it follows in its own member.
func NewTable(layouts []*Columns) *Table {
	layouts = slices.SortedStableFunc(slices.Values(layouts), func(a, b *Columns) int { return len(b.definitions) - len(a.definitions) })
	t := &Table{places: map[*Columns][]int{}}
	for _, layout := range layouts {
		next := 0
		for i, key := range layout.keys {
			at := slices.Index(t.keys, key)
			if at < 0 {
				at = next
				t.keys, t.merged = slices.Insert(t.keys, at, key), slices.Insert(t.merged, at, layout.definitions[i])
			}
			next = at + 1
		}
	}
	return t
}

// Definitions returns the header: the merged columns, with Cluster after the first.
func (t *Table) Definitions() []metav1.TableColumnDefinition {
	cluster := metav1.TableColumnDefinition{Name: "Cluster", Type: "string", Description: "The cluster that holds the object."}
	return slices.Insert(slices.Clone(t.merged), min(1, len(t.merged)), cluster)
}

// AppendCells appends an object's cells as a JSON array, with relative times as of now.
func (t *Table) AppendCells(dst []byte, u *Unpacked, naming Naming, stale bool, now time.Time) []byte {
	origin := u.object.origin
	cluster := origin.Cluster
	if stale {
		cluster += "(stale)" // a space would move the columns for a script
	}
	t.cells = readCells(t.cells[:0], u.cells)
	dst = append(dst, '[')
	for i, place := range t.placesOf(origin.Columns) {
		switch {
		case place >= 0:
			dst = t.cells[place].appendTo(dst, u.object, naming, now)
		case t.merged[i].Type == "string":
			dst = append(dst, `"<none>"`...)
		default:
			dst = append(dst, "null"...)
		}
		dst = append(dst, ',')
		if i == 0 {
			dst = append(jsonscan.AppendString(dst, cluster), ',')
		}
	}
	return append(dst[:len(dst)-1], ']')
}

func (t *Table) placesOf(layout *Columns) []int {
	places, ok := t.places[layout]
	if !ok {
		for _, key := range t.keys {
			places = append(places, slices.Index(layout.keys, key))
		}
		t.places[layout] = places
	}
	return places
}
