package mcp

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"maps"
	"net/url"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/budget"
	"github.com/fleetgate/fleetgate/internal/budget/decoding"
	"github.com/fleetgate/fleetgate/internal/cli/safetext"
	"github.com/fleetgate/fleetgate/internal/cli/viewclient"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
	"github.com/fleetgate/fleetgate/internal/query"
	"github.com/fleetgate/fleetgate/internal/redact"
)

const getDescription = `Read one object, or one field of it, as YAML. The values of Secrets are hidden. managedFields and kubectl's last-applied copy are left out. ` +
	`For an object in trouble, "why" tells more in less text.`

// maxValueBytes keeps one value, such as a file in a ConfigMap, from taking the room of the fields after it.
const maxValueBytes = 800

type getInput struct {
	Object    string `json:"object" jsonschema:"TYPE/NAME@CLUSTER, as in deploy/web@east."`
	Namespace string `json:"namespace,omitempty" jsonschema:"Needed unless the type has none."`
	Field     string `json:"field,omitempty" jsonschema:"Show only this: status, spec.containers[0], data.nginx.conf. A long text is cut unless it is named here."`
	SkipLines int    `json:"skipLines,omitempty" jsonschema:"To go on after an answer that was full."`
	someClusters
	someTime
}

func getObject(ctx context.Context, client *viewclient.Client, in getInput, a *answer) error {
	if in.SkipLines < 0 {
		return fmt.Errorf("skipLines is %d; give the number of lines that you have read", in.SkipLines)
	}
	object, err := readObject(ctx, client, in, a)
	if err != nil {
		return err
	}
	var value any = object
	if in.Field != "" {
		path, err := query.ParsePath(in.Field)
		if err != nil {
			return fmt.Errorf("field is %.300q; %w", in.Field, err)
		} else if value, err = fieldAt(object, path); err != nil {
			return err
		}
	}
	text, isText := value.(string)
	if !isText {
		data, err := json.Marshal(shortenValues(value, a))
		if err == nil {
			data, err = jsonscan.ToYAML(data)
		}
		if err != nil {
			return fmt.Errorf("write the object as YAML: %w", err)
		} else if text = string(data); a.shortened > 0 {
			a.leaveOut(`most of each long text; name one in "field" to read it`)
		}
	}
	seen := 0
	for line := range wrappedLines(text) {
		if seen++; seen > in.SkipLines {
			a.line(line)
		}
	}
	if in.SkipLines > 0 && in.SkipLines >= seen {
		return fmt.Errorf("skipLines is %d, but there are only %d lines; give a smaller number", in.SkipLines, seen)
	}
	a.narrower = fmt.Sprintf(`choose a "field", or go on with "skipLines": %d`, seen-a.omitted)
	return nil
}

// readObject returns an object without what is hidden or left out.
func readObject(ctx context.Context, client *viewclient.Client, in getInput, a *answer) (object map[string]any, _ error) {
	word, name, badObject := splitObject(in.Object)
	client, badTime := in.view(client)
	if err := errors.Join(badObject, badTime); err != nil {
		return nil, err
	} else if strings.HasSuffix(name, fleet.Separator+fleet.AllClusters) {
		return nil, errors.New(`get reads one object; name its cluster, or compare its copies with the tool "diff"`)
	}
	t, err := findType(ctx, client, word, in.Namespace)
	if err == nil {
		err = needNamespace(t, in.Namespace)
	}
	if err != nil {
		return nil, err
	}
	var raw json.RawMessage
	if err := read(ctx, client, viewclient.Request{Path: t.Path(in.Namespace) + "/" + url.PathEscape(name), Accept: viewclient.Objects}, &raw, a); err != nil {
		return nil, err
	}
	if err := budget.From(ctx).Reserve(ctx, decoding.JSON(raw, decoding.ToYAML())); err != nil {
		return nil, err
	}
	decoder := json.NewDecoder(bytes.NewReader(raw))
	decoder.UseNumber()
	// In a list or another kind, a Secret's values would be in other places than those that are hidden.
	if decoder.Decode(&object) != nil || object["kind"] != t.Kind {
		return nil, errors.New("the gateway's answer is not one object of that type; name one as TYPE/NAME@CLUSTER")
	}
	unstructured.RemoveNestedField(object, "metadata", "managedFields")
	unstructured.RemoveNestedField(object, "metadata", "annotations", corev1.LastAppliedConfigAnnotation)
	if isSecret(t) {
		redact.Secret(object)
	}
	return object, nil
}

// fieldAt returns the value at a path. A path through a list gives a list of what its elements have.
func fieldAt(value any, path query.Path) (any, error) {
	if path == "" {
		return value, nil
	}
	var there []string
	switch v := value.(type) {
	case map[string]any:
		there = slices.Sorted(maps.Keys(v))
		for _, key := range slices.Backward(there) { // a.b comes before a
			if rest, found := path.CutKey([]byte(key)); found {
				return fieldAt(v[key], rest)
			}
		}
	case []any:
		if i, rest := path.CutIndex(); i >= len(v) {
			return nil, apistatus.NotFound("the list has no element [%d]; it has %d, from [0] on", i, len(v))
		} else if i >= 0 {
			return fieldAt(v[i], rest)
		}
		found := make([]any, len(v))
		for i := range v {
			found[i], _ = fieldAt(v[i], path)
		}
		if slices.ContainsFunc(found, func(element any) bool { return element != nil }) {
			return found, nil
		}
	}
	if len(there) == 0 {
		return nil, apistatus.NotFound("the object has no %.300q there; ask for a shorter field", path)
	}
	return nil, apistatus.NotFound("the object has no %.300q there; choose one of %s", path, fleet.NameSome(there))
}

// shortenValues changes a decoded JSON value.
func shortenValues(value any, a *answer) any {
	switch v := value.(type) {
	case string:
		return a.shorten(v, maxValueBytes)
	case map[string]any:
		for key := range v {
			v[key] = shortenValues(v[key], a)
		}
	case []any:
		for i := range v {
			v[i] = shortenValues(v[i], a)
		}
	}
	return value
}

// wrappedLines breaks a line that an answer would cut, so that all of it can be read. A backslash marks each break.
func wrappedLines(text string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for line := range strings.Lines(text) {
			for line = safetext.Line(strings.TrimSuffix(line, "\n")); len(line) > maxLineBytes; {
				part := strings.ToValidUTF8(line[:maxLineBytes-1], "")
				if line = line[len(part):]; !yield(part + `\`) {
					return
				}
			}
			if !yield(line) {
				return
			}
		}
	}
}
