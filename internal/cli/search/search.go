package search

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cli/output"
	"github.com/fleetgate/fleetgate/internal/cli/privatefile"
	"github.com/fleetgate/fleetgate/internal/cli/safetext"
	"github.com/fleetgate/fleetgate/internal/cli/viewclient"
	"github.com/fleetgate/fleetgate/internal/image"
)

type item struct {
	// event is empty unless the search watches.
	event watch.EventType
	meta  identity
	// object is whole for JSON and YAML, and otherwise holds at least the metadata.
	object  json.RawMessage
	columns []metav1.TableColumnDefinition
	cells   []any
}

type identity struct {
	Name            string `json:"name"`
	Namespace       string `json:"namespace,omitempty"`
	UID             string `json:"uid,omitempty"`
	ResourceVersion string `json:"resourceVersion,omitempty"`
}

// page is a list of objects or a table.
type page struct {
	Metadata metav1.ListMeta                `json:"metadata"`
	Items    []json.RawMessage              `json:"items"`
	Columns  []metav1.TableColumnDefinition `json:"columnDefinitions"`
	Rows     []struct {
		Cells  []any           `json:"cells"`
		Object json.RawMessage `json:"object"`
	} `json:"rows"`
}

func (p page) items() ([]item, error) {
	var items []item
	for _, object := range p.Items {
		items = append(items, item{object: object})
	}
	for _, row := range p.Rows {
		items = append(items, item{object: row.Object, columns: p.Columns, cells: row.Cells})
	}
	for i := range items {
		var object struct{ Metadata identity }
		if err := json.Unmarshal(items[i].object, &object); err != nil {
			return nil, fmt.Errorf("read an object of the gateway's answer: %w", err)
		}
		items[i].meta = object.Metadata
	}
	return items, nil
}

// errOutput marks a failure to print, after which a watch does not retry.
var errOutput = errors.New("write the result")

type search struct {
	Options
	client   *viewclient.Client
	gapAge   *regexp.Regexp
	progress *output.Progress

	mu      sync.Mutex // guards what follows; each type has its own watch
	out     *bufio.Writer
	stderr  io.Writer
	printer printer
	printed int
	// warned holds each type's last warnings, without their ages.
	warned map[string]string
}

// Run prints the result of a search with valid options to stdout, and warnings to stderr.
// After a result that may be incomplete, it returns an error. A watch lasts until ctx ends.
func Run(ctx context.Context, client *viewclient.Client, o Options, stdout, stderr io.Writer) error {
	all, err := client.Types(ctx)
	if err != nil {
		return err
	}
	types, err := all.Expand(o.Types)
	if err != nil {
		return client.WithDiscoveryWarnings(ctx, err)
	}
	// Of a category such as "all", --image is about the types that have containers.
	if having := slices.DeleteFunc(slices.Clone(types), lacksContainers); o.Image != "" && len(having) > 0 && !strings.Contains(o.Types, ",") {
		types = having
	}
	for _, t := range types {
		if t.Own() && o.Name+o.Where+o.Image+o.SortBy+o.CountBy+o.Sum+o.Columns != "" {
			return fmt.Errorf("%s are the gateway's own, and can only be listed and watched; select them with -l", t)
		}
		if t.String() == "secrets" && (o.wholeObjects() || o.CountBy+o.Columns != "") { // a key's values may be a Secret's
			if err := privatefile.Restrict(stdout); err != nil {
				return err
			}
		}
	}
	progress := new(output.Progress)
	if !o.Watch {
		var stop func()
		progress, stop = output.ShowProgress(stderr, "Searching")
		defer stop()
	}
	s := &search{
		Options: o, client: client.LastKnown(), gapAge: regexp.MustCompile(`\b(\d+[smhdy])+\b`), progress: progress,
		out: bufio.NewWriter(progress.Beside(stdout)), stderr: progress.Beside(stderr), warned: map[string]string{},
	}
	s.printer = newPrinter(s.out, o, len(types) > 1)
	switch {
	case o.counts():
		return s.count(ctx, types)
	case o.Watch:
		return s.watch(ctx, types)
	}
	return s.listAll(ctx, types)
}

func lacksContainers(t viewclient.Type) bool {
	_, has := image.PodSpecPath(schema.GroupResource{Group: t.Group, Resource: t.Name})
	return !has
}

// listAll prints the objects of every type. It continues after a gap, and after a type that cannot be listed,
// and returns those errors at the end.
func (s *search) listAll(ctx context.Context, types viewclient.Types) error {
	var omitted omissions
	for _, t := range types {
		before := s.printed
		_, err := s.list(ctx, t, &omitted, func(items []item) error { return s.print(t, items) })
		switch {
		case concernsOneType(err) && s.printed == before:
			omitted.refuse(t, err)
		case expired(err):
			return fmt.Errorf("the list of %s broke off, so the output is incomplete; search again: %w", t, err)
		case err != nil:
			return err
		}
	}
	if len(omitted.refusals) < len(types) {
		if err := s.listed(omitted.coverage().Gaps); err != nil {
			return err
		}
	}
	if s.printed == 0 && omitted.err() == nil && (s.Output == "table" || s.Output == "wide") {
		where := ""
		if s.Namespace != "" && types[0].Namespaced {
			where = fmt.Sprintf(" in the namespace %q", s.Namespace)
		}
		_, _ = fmt.Fprintf(s.stderr, "Nothing found%s.\n", where)
	}
	return omitted.err()
}

// concernsOneType reports whether the other types of a search may still be answered after an error.
func concernsOneType(err error) bool {
	return apierrors.IsForbidden(err) || apierrors.IsServiceUnavailable(err)
}

func expired(err error) bool { return apierrors.IsResourceExpired(err) || apierrors.IsGone(err) }

// list calls use with each page of a list, records in omitted what the list lacks, and returns its resource
// version.
func (s *search) list(ctx context.Context, t viewclient.Type, omitted *omissions, use func([]item) error) (string, error) {
	params := s.Filter()
	if s.ChunkSize > 0 {
		params.Set("limit", strconv.FormatUint(uint64(s.ChunkSize), 10))
	}
	if s.SortBy != "" {
		params.Set(fleet.OrderByParameter, s.SortBy)
	}
	for {
		var p page
		notes, err := s.client.Get(ctx, s.request(t, params), &p)
		omitted.add(notes)
		if err != nil {
			return "", withGaps(err, notes)
		}
		s.warn(t, notes.Warnings...)
		items, err := p.items()
		if err == nil {
			err = use(items)
		}
		if err != nil || p.Metadata.Continue == "" {
			return p.Metadata.ResourceVersion, err
		}
		params.Set("continue", p.Metadata.Continue)
	}
}

func (s *search) request(t viewclient.Type, params url.Values) viewclient.Request {
	r := viewclient.Request{Path: t.Path(s.Namespace), Params: params, Accept: viewclient.Table}
	if s.wholeObjects() {
		r.Accept = viewclient.Objects
	} else if s.Watch { // only the whole object shows whether it has changed
		params.Set("includeObject", string(metav1.IncludeObject))
	}
	return r
}

func (s *search) print(t viewclient.Type, items []item) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.printed += len(items)
	s.progress.Set(fmt.Sprintf("Searching %s: %d found so far", t, s.printed))
	return s.flush(s.printer.print(t, items))
}

// listed tells the printer that the first list of every type has ended, and what those lack.
func (s *search) listed(gaps []fleet.ReportGap) error { return s.flush(s.printer.listed(gaps)) }

func (s *search) flush(err error) error {
	if err = errors.Join(err, s.out.Flush()); err != nil {
		return fmt.Errorf("%w: %w", errOutput, err)
	}
	return nil
}

// warn prints a reply's warnings, unless the type's previous reply had the same.
func (s *search) warn(t viewclient.Type, warnings ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	text := s.gapAge.ReplaceAllString(strings.Join(warnings, "\n"), "")
	if s.warned[t.String()] == text {
		return
	}
	s.warned[t.String()] = text
	for _, warning := range warnings {
		_, _ = fmt.Fprintf(s.stderr, "Warning: %s\n", safetext.Line(t.String()+": "+warning))
	}
}
