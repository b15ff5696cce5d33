package logs

import (
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/timespan"
	"github.com/fleetgate/fleetgate/internal/view"
)

// maxPatternSteps bounds a pattern's length, and what it costs for each byte of a line.
const maxPatternSteps = 1000

// options are a Request that has been checked and parsed.
type options struct {
	Request
	scope  view.Scope
	target target
	// start is when the client first asked, which for a Resume is before this request.
	start, since time.Time
	// pattern is nil if all lines are kept.
	pattern *regexp.Regexp
	// resumed has the positions of the containers that have no stream.
	resumed map[fleet.LogSource]position
}

func parse(req Request, now time.Time) (_ *options, err error) {
	o := &options{Request: req, start: now, scope: view.Scope{LastKnown: true}, resumed: map[fleet.LogSource]position{}}
	switch {
	case req.Target == "" && req.LabelSelector == "":
		return nil, apistatus.BadRequest("say whose logs to read: an object such as deploy/web, or a label selector such as app=web")
	case req.Previous && req.Follow:
		return nil, apistatus.BadRequest("a previous container writes no more lines, so its log cannot be followed; ask for one or the other")
	case req.Tail != nil && *req.Tail < 0:
		return nil, apistatus.BadRequest("the tail is %d; give a number of lines, or leave it out for all", *req.Tail)
	case req.Container != "" && len(validation.IsDNS1123Label(req.Container)) > 0:
		return nil, apistatus.BadRequest("%.100q is no container's name, which has only lower-case letters, digits and dashes", req.Container)
	case req.Namespace != "" && len(validation.IsDNS1123Label(req.Namespace)) > 0:
		return nil, apistatus.BadRequest("%.100q is no namespace's name, which has only lower-case letters, digits and dashes; name the clusters apart", req.Namespace)
	}
	if o.target, err = parseTarget(req.Target); err != nil {
		return nil, err
	}
	if o.scope.Clusters, err = clusterSelector(req, o.target.cluster); err != nil {
		return nil, err
	}
	if o.pattern, err = compile(req.Grep); err != nil {
		return nil, err
	}
	if req.Resume != nil {
		if err := o.parseResume(); err != nil {
			return nil, err
		}
	}
	if req.Since != "" {
		if o.since, err = timespan.ParsePast(req.Since, o.start.UTC()); err != nil {
			return nil, apistatus.BadRequest("%s: %v", fleet.SinceParameter, err)
		}
	}
	return o, nil
}

func (o *options) parseResume() error {
	if o.start = o.Resume.Start; o.start.IsZero() {
		return apistatus.BadRequest("a resumed request needs the start; give the time of the first event")
	}
	for _, p := range o.Resume.Positions {
		at, ok := parsePosition(p.Position)
		if !ok {
			return apistatus.BadRequest("%.100q is no position that this gateway has sent; start again without the positions", p.Position)
		}
		o.resumed[p.LogSource] = at
	}
	return nil
}

// clusterSelector joins all that a request says about clusters. named is the target's cluster, if any.
func clusterSelector(req Request, named string) (labels.Selector, error) {
	selector := req.Selector
	for _, names := range [][]string{req.Clusters, strings.Fields(named)} {
		if len(names) == 0 {
			continue
		}
		term, err := labels.NewRequirement(fleet.ClusterNameKey, selection.In, slices.Clone(names))
		if err != nil || slices.Contains(names, "") {
			return nil, apistatus.BadRequest(`%.300q names no cluster; "fleetgate cluster list" lists them all`, strings.Join(names, ","))
		}
		if selector == nil {
			selector = labels.NewSelector()
		}
		selector = selector.Add(*term)
	}
	return selector, nil
}

func compile(pattern string) (*regexp.Regexp, error) {
	if pattern == "" {
		return nil, nil
	}
	tooLarge := apistatus.BadRequest("the pattern has more than %d characters, with its repetitions written out; use a shorter one", maxPatternSteps)
	if len(pattern) > maxPatternSteps {
		return nil, tooLarge
	}
	parsed, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		return nil, apistatus.BadRequest("the pattern is no regular expression: %.200s; to look for that very text, write %.300s",
			strings.TrimPrefix(err.Error(), "error parsing regexp: "), regexp.QuoteMeta(pattern))
	}
	if program, err := syntax.Compile(parsed.Simplify()); err != nil || len(program.Inst) > maxPatternSteps+2 { // each program can also fail and match
		return nil, tooLarge
	}
	return regexp.Compile(pattern)
}
