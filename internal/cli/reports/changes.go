package reports

import (
	"bufio"
	"context"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cli/safetext"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

const (
	watchInterval = 500 * time.Millisecond
	// watchLag gives the reply to a write the time to tell its author, since a watch can bring the change first.
	watchLag = "500ms"
)

// ChangeOptions are the arguments and flags of "fleetgate changes".
type ChangeOptions struct {
	Types                        []string
	Namespace, Name              string
	LabelSelector, FieldSelector string
	// Since and Until are as the gateway takes them.
	Since, Until, By string
	Status, Watch    bool
}

func (c Command) changeParams(ctx context.Context, o ChangeOptions) (url.Values, error) {
	types, _, err := c.typeNames(ctx, o.Types, nil)
	if err != nil {
		return nil, err
	} else if o.Name != "" && len(types) != 1 {
		return nil, fmt.Errorf("%q is several types; name one", o.Types[0])
	}
	return url.Values{
		fleet.TypesParameter: types, fleet.NamespaceParameter: {o.Namespace}, fleet.NameParameter: {o.Name}, "labelSelector": {o.LabelSelector}, "fieldSelector": {o.FieldSelector},
		fleet.SinceParameter: {o.Since}, fleet.UntilParameter: {o.Until}, fleet.ByParameter: {o.By},
		fleet.StatusParameter: {strconv.FormatBool(o.Status)}, fleet.ObjectsParameter: {strconv.FormatBool(c.Output == "diff")},
	}, nil
}

// FirstChanges returns one page of at most so many changes.
func (c Command) FirstChanges(ctx context.Context, o ChangeOptions, limit int) (page fleet.ChangeList, _ error) {
	params, err := c.changeParams(ctx, o)
	if err == nil {
		params.Set("limit", strconv.Itoa(limit))
		err = c.get(ctx, fleet.ChangesReport, params, &page)
	}
	return page, err
}

// Changes prints the recorded changes, and with Watch those that follow until ctx ends.
func (c Command) Changes(ctx context.Context, o ChangeOptions) error {
	params, err := c.changeParams(ctx, o)
	if err != nil {
		return err
	}
	p := &changePrinter{format: c.Output, out: bufio.NewWriter(c.Stdout), namespaces: o.Namespace == "", stream: o.Watch}
	var all fleet.ChangeList
	for more := true; more; {
		var page fleet.ChangeList
		if err := c.get(ctx, fleet.ChangesReport, maps.Clone(params), &page); err != nil {
			return err
		}
		if all.Kind == "" {
			all, p.dates = page, page.Since.Local().Format(time.DateOnly) != time.Now().Format(time.DateOnly)
			all.Items, all.Gaps = []fleet.Change{}, nil
		}
		all.Continue, all.More, all.Complete, all.Gaps = page.Continue, false, all.Complete && page.Complete, appendNewGaps(all.Gaps, page.Gaps)
		if p.holdsAll() {
			all.Items = append(all.Items, page.Items...)
		} else if err := p.print(page.Items); err != nil {
			return err
		}
		params.Set("continue", page.Continue)
		params.Set(fleet.UntilParameter, all.Until.Format(time.RFC3339Nano))
		more = page.More
	}
	if !o.Watch {
		if err := p.finish(all); err != nil {
			return err
		}
	}
	for _, note := range all.Notes {
		safetext.Say(c.Stderr, "Note: %s.", note)
	}
	switch {
	case o.Watch:
		return c.watchChanges(ctx, params, p, all.Gaps)
	case !all.Complete:
		return errIncomplete(all.Gaps, "name other types, or another time")
	case p.printed == 0 && !p.holdsAll():
		safetext.Say(c.Stderr, "No %s from %s to %s.", o.describe(), all.Since.Local().Format(time.RFC3339), all.Until.Local().Format(time.RFC3339))
	}
	return nil
}

// describe says which changes are asked for.
func (o ChangeOptions) describe() string {
	what := "changes"
	if o.By+o.LabelSelector+o.FieldSelector != "" {
		what = "matching changes"
	}
	switch {
	case o.Name != "":
		return fmt.Sprintf("%s to %s/%s", what, o.Types[0], o.Name)
	case len(o.Types) > 0:
		return what + " to " + strings.Join(o.Types, ",")
	case o.Namespace != "":
		return fmt.Sprintf("%s in the namespace %q", what, o.Namespace)
	}
	return what
}

func appendNewGaps(gaps, more []fleet.ReportGap) []fleet.ReportGap {
	for _, gap := range more {
		if !slices.ContainsFunc(gaps, func(known fleet.ReportGap) bool { return known.String() == gap.String() }) {
			gaps = append(gaps, gap)
		}
	}
	return gaps
}

// watchChanges asks again and again, so each answer is judged by the caller's rights then, and any replica can give it.
// It tells of each gap as that opens, and outlasts a gateway that is away.
func (c Command) watchChanges(ctx context.Context, params url.Values, p *changePrinter, gaps []fleet.ReportGap) error {
	params.Set(fleet.UntilParameter, watchLag)
	const effect = "changes may be missing"
	warner := warner{out: c.Stderr}
	warner.tell(describeGaps(effect, gaps))
	for more := false; more || wakeup.Sleep(ctx, watchInterval); {
		var page fleet.ChangeList
		err := c.ask(ctx, fleet.ChangesReport, maps.Clone(params), func(fleet.Progress) {}, &page)
		more = page.More
		switch {
		case ctx.Err() != nil:
			return nil
		case err == nil:
			warner.tell(describeGaps(effect, page.Gaps))
			params.Set("continue", page.Continue)
			if err := p.print(page.Items); err != nil {
				return err
			}
		case mayPass(err):
			warner.interrupted(err)
		default:
			return err
		}
	}
	return nil
}
