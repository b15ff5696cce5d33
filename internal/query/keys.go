package query

import (
	"slices"
	"strings"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/clusterselector"
)

// maxKeys bounds the keys to sort by, to count by or to add up, since each can take a pass over the rows.
const maxKeys, maxColumns = 8, 32

// key is something to sort by, count by, add up or show.
type key struct {
	// name is the key in the gateway's own spelling.
	name string
	// cluster is set in place of field for a fact of the object's cluster. It is a key of Cluster.Lookup.
	cluster    string
	field      Field
	descending bool
}

func (k key) sameAs(other key) bool {
	return k.cluster == other.cluster && slices.Equal(k.field.paths, other.field.paths)
}

func (k key) isClusterLabel() bool { return k.cluster != "" && !clusterselector.IsNameKey(k.cluster) }

func (k *key) ofCluster(row Row) (value string, ok bool) {
	return clusterselector.Cluster{Name: row.Object.Origin().Cluster, Labels: row.ClusterLabels}.Lookup(k.cluster)
}

func parseKey(in Input, parameter, text string) (k key, err error) {
	path, err := ParsePath(text)
	switch k.name = string(path); {
	case err != nil:
	case k.name == fleet.ClusterKey, k.name == "cluster.name", k.name == "metadata.labels."+fleet.ClusterLabel, clusterselector.IsNameKey(k.name):
		k.cluster = fleet.ClusterLabel
	case strings.HasPrefix(k.name, fleet.ClusterLabelKeyPrefix), strings.HasPrefix(k.name, fleet.ClusterLabelPrefix):
		k.cluster = strings.TrimPrefix(strings.TrimPrefix(k.name, fleet.ClusterLabelKeyPrefix), fleet.ClusterLabelPrefix)
		if k.cluster == "" {
			err = errSpelling
		}
	case k.name == fleet.NamespaceKey, k.name == fleet.NameKey:
		k.field.paths, k.field.noAmount = []Path{"metadata." + path}, true
	default:
		k.field, err = fieldOf(in, path)
	}
	if err != nil {
		return k, apistatus.BadRequest("%s cannot use %.300q: %v", parameter, text, err)
	}
	if parameter == fleet.SumParameter && (k.cluster != "" || k.field.noAmount) {
		return k, errNoAmount(k)
	}
	return k, nil
}

// isStandardResource reports whether a key ends in a resource that every cluster knows. Its sum may rightly be zero.
func isStandardResource(k key) bool {
	last := k.name[strings.LastIndexByte(k.name, '.')+1:]
	return k.field.quantity && slices.Contains([]string{"cpu", "memory", "storage", "ephemeral-storage", "pods"}, last)
}

func errNoAmount(k key) error {
	return apistatus.BadRequest("%s cannot add up %.300q: it is neither a number nor a quantity; count by it instead", fleet.SumParameter, k.name)
}

// parseList reads the keys of one parameter.
func parseList(in Input, parameter, list string, limit int) (keys []key, _ error) {
	if err := in.Limits.checkSize("key", list); err != nil {
		return nil, err
	}
	texts := SplitKeys(list)
	if len(texts) > limit {
		return nil, apistatus.BadRequest("%s has %d keys, and the limit is %d", parameter, len(texts), limit)
	}
	sorts := parameter == fleet.OrderByParameter
	for _, text := range texts {
		descending := sorts && strings.HasPrefix(text, "-")
		if descending {
			text = text[1:]
		}
		k, err := parseKey(in, parameter, text)
		switch k.descending = descending; {
		case err != nil:
			return nil, err
		case !slices.ContainsFunc(keys, k.sameAs):
			keys = append(keys, k)
		case !sorts: // there, a repeated key just breaks no tie
			return nil, apistatus.BadRequest("%s has %.300q twice; give it once", parameter, text)
		}
	}
	return keys, nil
}

func (q *Query) parseKeys(in Input) error {
	switch counts := in.CountBy+in.Sum != ""; {
	case counts && in.OrderBy != "":
		return apistatus.BadRequest("counts come sorted by count, so leave %s out", fleet.OrderByParameter)
	case counts && in.Columns != "":
		return apistatus.BadRequest("counts have their keys as columns, so leave %s out", fleet.ColumnsParameter)
	}
	for _, p := range []struct {
		name, list string
		limit      int
		keys       *[]key
	}{
		{fleet.OrderByParameter, in.OrderBy, maxKeys, &q.order}, {fleet.CountByParameter, in.CountBy, maxKeys, &q.countBy},
		{fleet.SumParameter, in.Sum, maxKeys, &q.sums}, {fleet.ColumnsParameter, in.Columns, maxColumns, &q.columns},
	} {
		keys, err := parseList(in, p.name, p.list, p.limit)
		if err != nil {
			return err
		}
		*p.keys = keys
		summed := p.name == fleet.SumParameter
		for _, k := range keys {
			// A label, for one, may rightly be on no object.
			required := summed || p.name != fleet.OrderByParameter && (k.field.quantity || k.field.custom)
			required = required && !isStandardResource(k)
			q.noteOpenPath(OpenPath{Name: k.name, Parameter: p.name, Required: required}, k.field)
			q.awaitsSchema = q.awaitsSchema || k.field.custom && (summed || p.name == fleet.OrderByParameter)
		}
	}
	return nil
}

// ClusterLabelKeys returns the labels of clusters that the query's keys name, as Cluster.Lookup takes them.
func (q *Query) ClusterLabelKeys() (labels []string) {
	for _, k := range slices.Concat(q.order, q.countBy, q.columns) {
		if k.isClusterLabel() {
			labels = append(labels, k.cluster)
		}
	}
	return labels
}

func namesOf(keys []key) (names []string) {
	for _, k := range keys {
		names = append(names, k.name)
	}
	return names
}

// Sorts reports whether the query has an order of its own.
func (q *Query) Sorts() bool { return len(q.order) > 0 }

// Counts reports whether the query asks for counts or sums in place of objects.
func (q *Query) Counts() bool { return len(q.countBy)+len(q.sums) > 0 }
