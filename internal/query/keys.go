package query

import (
	"slices"
	"strings"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/apistatus"
)

// maxOrderKeys bounds the keys of one order, since each can take a pass over the rows.
const maxOrderKeys = 8

// key is something to sort or count by.
type key struct {
	name       string
	field      Field
	descending bool
}

func (k key) sameAs(other key) bool { return slices.Equal(k.field.paths, other.field.paths) }

func (q *Query) parseKey(in Input, parameter, name string) (k key, err error) {
	k.name = strings.TrimPrefix(name, ".")
	switch path := k.name; path {
	case fleet.ClusterKey:
	case fleet.NamespaceKey, fleet.NameKey:
		k.field.paths = []Path{Path("metadata." + path)}
	default:
		if k.field, err = fieldOf(in, path); err != nil {
			return k, apistatus.BadRequest("%s cannot use %.300q: %v", parameter, name, err)
		}
		q.noteOpenPath(OpenPath{Name: name}, k.field)
		q.awaitsSchema = q.awaitsSchema || k.field.custom && parameter == fleet.OrderByParameter
	}
	return k, nil
}

func (q *Query) parseKeys(in Input) error {
	if err := in.Limits.checkSize("key", in.OrderBy+in.CountBy); err != nil {
		return err
	}
	names := strings.Split(in.OrderBy, ",")
	switch {
	case in.OrderBy != "" && in.CountBy != "":
		return apistatus.BadRequest("counts come sorted by count, so leave %s out", fleet.OrderByParameter)
	case in.CountBy != "":
		k, err := q.parseKey(in, fleet.CountByParameter, in.CountBy)
		q.countBy = &k
		return err
	case len(names) > maxOrderKeys:
		return apistatus.BadRequest("%s has %d keys, and the limit is %d", fleet.OrderByParameter, len(names), maxOrderKeys)
	}
	for _, name := range names {
		name, descending := strings.CutPrefix(strings.TrimSpace(name), "-")
		k, err := q.parseKey(in, fleet.OrderByParameter, name)
		if err != nil {
			return err
		}
		k.descending = descending
		if !slices.ContainsFunc(q.order, k.sameAs) { // a repeated key breaks no tie
			q.order = append(q.order, k)
		}
	}
	return nil
}

// Sorts reports whether the query has an order of its own.
func (q *Query) Sorts() bool { return len(q.order) > 0 }

// Counts reports whether the query asks for counts in place of objects.
func (q *Query) Counts() bool { return q.countBy != nil }
