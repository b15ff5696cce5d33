package object

import (
	"maps"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetgate/fleetgate/internal/object/refs"
)

// A Type remembers this many sets of columns, so that members with equal ones share them.
const maxSharedColumns = 16

// Columns is the table layout that a member reports for a type, and how to keep its cells true.
type Columns struct {
	definitions []metav1.TableColumnDefinition
	datePaths   map[string]string
	rules       []cellRule
	// implied is set if the member sends no table, so that the cells come from the object alone.
	implied bool
}

// cellRule says what a column shows, if not just the member's text.
type cellRule struct {
	kind cellKind
	// moment finds the time that the cell counts from. Nil means the object's creation.
	moment func(object []byte) (time.Time, bool)
}

// Columns returns the layout with the given definitions, or a name and an age if there are none.
// datePaths gives the JSONPath of a custom resource's date columns, by column name.
func (t *Type) Columns(definitions []metav1.TableColumnDefinition, datePaths map[string]string) *Columns {
	c := &Columns{definitions: definitions, datePaths: datePaths, implied: len(definitions) == 0}
	if c.implied {
		c.definitions = []metav1.TableColumnDefinition{
			{Name: "Name", Type: "string", Format: "name", Description: "The object's name."},
			{Name: "Age", Type: "string", Description: creationDescription()},
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, known := range t.columns {
		if slices.Equal(known.definitions, c.definitions) && maps.Equal(known.datePaths, datePaths) {
			return known
		}
	}
	for _, definition := range c.definitions {
		c.rules = append(c.rules, t.ruleFor(definition, datePaths[definition.Name]))
	}
	t.columns = append(t.columns[max(0, len(t.columns)+1-maxSharedColumns):], c)
	return c
}

// HasDates reports whether any column is a custom resource's date, whose path only its CRD tells.
func HasDates(definitions []metav1.TableColumnDefinition) bool {
	return slices.ContainsFunc(definitions, func(d metav1.TableColumnDefinition) bool { return d.Type == "date" })
}

func (t *Type) ruleFor(column metav1.TableColumnDefinition, path string) cellRule {
	if column.Format == "name" {
		return cellRule{kind: cellName}
	}
	if refs.IsColumn(t.GVK.GroupKind().String(), column.Name) {
		return cellRule{kind: cellReference}
	} else if refs.IsListColumn(t.GVK.GroupKind().String(), column.Name) {
		return cellRule{kind: cellReferences}
	}
	if column.Type == "date" && path == "" {
		// A column without a description of its own gets one that quotes its path.
		_, path, _ = strings.Cut(column.Description, "(in JSONPath format): ")
	}
	if column.Type == "date" && path != "" {
		if path == ".metadata.creationTimestamp" {
			return cellRule{kind: cellAge}
		}
		return cellRule{kind: cellAge, moment: atJSONPath(path)}
	}
	switch t.GVK.GroupKind().String() + "/" + column.Name {
	case "Pod/Restarts":
		return cellRule{kind: cellRestarts, moment: lastRestart}
	case "Event/First Seen":
		return cellRule{kind: cellAge, moment: firstOf("firstTimestamp", "eventTime")}
	case "Event/Last Seen":
		return cellRule{kind: cellAge, moment: firstOf("series.lastObservedTime", "lastTimestamp", "firstTimestamp", "eventTime")}
	case "Event.events.k8s.io/First Seen":
		return cellRule{kind: cellAge, moment: firstOf("deprecatedFirstTimestamp", "eventTime")}
	case "Event.events.k8s.io/Last Seen":
		return cellRule{kind: cellAge, moment: firstOf("series.lastObservedTime", "deprecatedLastTimestamp", "deprecatedFirstTimestamp", "eventTime")}
	case "CronJob.batch/Last Schedule":
		return cellRule{kind: cellAge, moment: firstOf("status.lastScheduleTime")}
	case "Job.batch/Duration":
		return cellRule{kind: cellAge, moment: runningSince}
	}
	// A custom resource may have an Age column that holds something else.
	if strings.EqualFold(column.Name, "Age") && (column.Type == "date" || builtIn(t.GVK.Group) || column.Description == creationDescription()) {
		return cellRule{kind: cellAge}
	}
	return cellRule{kind: cellText}
}

func creationDescription() string { return metav1.ObjectMeta{}.SwaggerDoc()["creationTimestamp"] }

// builtIn reports whether an API group is one of Kubernetes' own.
func builtIn(group string) bool {
	return !strings.Contains(group, ".") || strings.HasSuffix(group, ".k8s.io")
}
