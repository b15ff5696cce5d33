// Package reportapi serves reports at fleet.ReportsPath. It is a face of package report: it parses a request, calls
// one method, and encodes the answer. It serves package logs at fleet.LogsPath in the same way.
package reportapi

import (
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/query"
	"github.com/fleetgate/fleetgate/internal/report"
	"github.com/fleetgate/fleetgate/internal/route"
)

// timeout bounds a report. It is longer than a request's, since a report may read a thousand clusters.
const timeout = 10 * time.Minute

// endpoint is one report.
type endpoint struct {
	// parameters are those that it takes beside the ones that all do.
	parameters []string
	call       func(context.Context, report.Request, parameters) (any, error)
}

type handler struct {
	endpoints map[string]endpoint
	limits    query.Limits
}

// Route returns the route of all reports. limits bound the parameters of one request together.
func Route(s *report.Service, limits query.Limits) route.Route {
	r := route.Service(fleet.ReportsPath+"/...", route.HandlerFunc((&handler{endpoints(s), limits}).serve))
	r.Name, r.Resolve, r.IsStream = "report", route.ResolveViewOptions, func(*route.Request) bool { return true }
	return r
}

func endpoints(s *report.Service) map[string]endpoint {
	const namespace, types = fleet.NamespaceParameter, fleet.TypesParameter
	return map[string]endpoint{
		fleet.ImagesReport: {[]string{namespace, types, fleet.ImageParameter, fleet.BelowParameter}, func(ctx context.Context, r report.Request, p parameters) (any, error) {
			return s.Images(ctx, r, report.ImageOptions{Pattern: p.Get(fleet.ImageParameter), Below: p.Get(fleet.BelowParameter), Namespace: p.Get(namespace), Types: p.list(types)})
		}},
		fleet.DiffReport: {[]string{namespace, types, fleet.NameParameter, fleet.SkipParameter, fleet.IgnoreParameter}, func(ctx context.Context, r report.Request, p parameters) (any, error) {
			return s.Diff(ctx, r, report.DiffOptions{
				Namespace: p.Get(namespace), Name: p.Get(fleet.NameParameter), Types: p.list(types), Skip: p.list(fleet.SkipParameter), Ignore: p.list(fleet.IgnoreParameter),
			})
		}},
		fleet.UpgradeReport: {[]string{fleet.ToParameter}, func(ctx context.Context, r report.Request, p parameters) (any, error) {
			return s.UpgradeCheck(ctx, r, p.Get(fleet.ToParameter))
		}},
		fleet.CertsReport: {[]string{namespace, types, fleet.ExpiringParameter}, func(ctx context.Context, r report.Request, p parameters) (any, error) {
			return s.Certs(ctx, r, report.CertOptions{Expiring: p.Get(fleet.ExpiringParameter), Namespace: p.Get(namespace), Types: p.list(types)})
		}},
		fleet.AccessReport: {[]string{namespace, fleet.UserParameter, fleet.GroupParameter}, func(ctx context.Context, r report.Request, p parameters) (any, error) {
			return s.Access(ctx, r, report.AccessOptions{User: p.Get(fleet.UserParameter), Groups: p.Values[fleet.GroupParameter], Namespace: p.Get(namespace)})
		}},
		fleet.ChangesReport: {[]string{
			namespace, types, fleet.NameParameter, "labelSelector", "fieldSelector", "limit", "continue",
			fleet.SinceParameter, fleet.UntilParameter, fleet.ByParameter, fleet.StatusParameter, fleet.ObjectsParameter,
		}, func(ctx context.Context, r report.Request, p parameters) (any, error) {
			return s.Changes(ctx, r, report.ChangeOptions{
				Types: p.list(types), Namespace: p.Get(namespace), Name: p.Get(fleet.NameParameter), LabelSelector: p.Get("labelSelector"), FieldSelector: p.Get("fieldSelector"),
				Since: p.Get(fleet.SinceParameter), Until: p.Get(fleet.UntilParameter), By: p.Get(fleet.ByParameter), Limit: p.Get("limit"), Continue: p.Get("continue"),
				Status: p.Get(fleet.StatusParameter) == "true", Objects: p.Get(fleet.ObjectsParameter) == "true",
			})
		}},
		fleet.RevertReport: {[]string{namespace, types, fleet.NameParameter, fleet.ToParameter}, func(ctx context.Context, r report.Request, p parameters) (any, error) {
			return s.Revert(ctx, r, report.RevertOptions{Types: p.list(types), Namespace: p.Get(namespace), Name: p.Get(fleet.NameParameter), To: p.Get(fleet.ToParameter)})
		}},
		fleet.ProblemsReport: {[]string{namespace, fleet.ReasonParameter, fleet.AfterParameter}, func(ctx context.Context, r report.Request, p parameters) (any, error) {
			return s.Problems(ctx, r, report.ProblemOptions{Namespace: p.Get(namespace), Reasons: p.list(fleet.ReasonParameter), After: p.Get(fleet.AfterParameter)})
		}},
		fleet.WhyReport: {[]string{namespace, types, fleet.NameParameter, fleet.TailParameter}, func(ctx context.Context, r report.Request, p parameters) (any, error) {
			return s.Why(ctx, r, report.WhyOptions{Types: p.list(types), Namespace: p.Get(namespace), Name: p.Get(fleet.NameParameter), Tail: p.Get(fleet.TailParameter)})
		}},
		fleet.ChecksReport: {nil, func(ctx context.Context, r report.Request, _ parameters) (any, error) { return s.Checks(ctx, r) }},
	}
}

func (h *handler) serve(w http.ResponseWriter, req *http.Request) error {
	r := route.From(req.Context())
	name := strings.TrimPrefix(r.Inner.Path, fleet.ReportsPath+"/")
	e, known := h.endpoints[name]
	switch {
	case !known:
		return apistatus.NotFound("there is no report %.100q; the reports are %s", strings.TrimPrefix(name, fleet.ReportsPath), fleet.NameSome(slices.Sorted(maps.Keys(h.endpoints))))
	case req.Method != http.MethodGet:
		return apistatus.NotAllowed("a report can only be read; use GET")
	case r.View.At != "" && name != fleet.DiffReport && name != fleet.ImagesReport:
		return apistatus.BadRequest("the report %s takes no view of the past; use the view without /at/", name)
	}
	at, err := r.View.Time()
	if err != nil {
		return err
	}
	p, err := h.parse(r.Inner.RawQuery, e)
	if err != nil {
		return err
	}
	caller, _ := request.UserFrom(req.Context())
	asked := report.Request{Caller: caller, Selector: r.View.Only, Clusters: p.list(fleet.ClustersParameter), Strict: r.View.Strict, At: at}

	ctx, cancel := context.WithTimeoutCause(req.Context(), timeout, apistatus.Errorf(http.StatusGatewayTimeout, "Timeout", "the report has taken over %v; ask about fewer clusters", timeout))
	defer cancel()
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(timeout + time.Minute))
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	stop := func() (begun bool) { return false }
	if p.Get(fleet.ProgressParameter) == "true" {
		asked.Progress, stop = sendProgress(w)
	}
	result, err := e.call(ctx, asked, p)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	switch begun := stop(); {
	case begun && err != nil:
		_ = json.NewEncoder(w).Encode(route.Status(err))
	case begun:
		_ = json.NewEncoder(w).Encode(result)
	case err != nil:
		return err
	default:
		route.WriteJSON(w, http.StatusOK, result)
	}
	return nil
}

type parameters struct{ url.Values }

// list returns the elements of a parameter that has commas, or is repeated.
func (p parameters) list(name string) []string {
	return query.SplitKeys(strings.Join(p.Values[name], ","))
}

// parse refuses a parameter that the report does not take, since ignoring it would answer another question.
func (h *handler) parse(raw string, e endpoint) (p parameters, err error) {
	if len(raw) > h.limits.Bytes {
		return p, apistatus.BadRequest("the parameters have %d bytes, and the limit is %d (--max-selector-bytes); shorten them", len(raw), h.limits.Bytes)
	}
	if p.Values, err = url.ParseQuery(raw); err != nil {
		return p, apistatus.BadRequest("the query string does not parse: %.200v", err)
	}
	taken := slices.Concat(e.parameters, []string{fleet.ClustersParameter, fleet.ProgressParameter})
	lists := []string{fleet.ClustersParameter, fleet.TypesParameter, fleet.SkipParameter, fleet.IgnoreParameter, fleet.GroupParameter, fleet.ReasonParameter}
	for name, values := range p.Values {
		switch {
		case name == "timeout": // client-go adds it
		case !slices.Contains(taken, name):
			return p, apistatus.BadRequest("this report has no parameter %.100q; it takes %s", name, fleet.NameSome(taken))
		case slices.Contains(values, ""):
			return p, apistatus.BadRequest("the parameter %s is empty; give it a value, or leave it out", name)
		case slices.Contains([]string{fleet.ProgressParameter, fleet.StatusParameter, fleet.ObjectsParameter}, name) && values[0] != "true" && values[0] != "false":
			return p, apistatus.BadRequest("%s is %.100q; it must be true or false", name, values[0])
		case len(values) > 1 && !slices.Contains(lists, name):
			return p, apistatus.BadRequest("the parameter %s is given twice; give it once", name)
		}
	}
	return p, nil
}
