package reportapi

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/budget"
	"github.com/fleetgate/fleetgate/internal/logs"
	"github.com/fleetgate/fleetgate/internal/query"
	"github.com/fleetgate/fleetgate/internal/route"
)

const (
	// writeBytes is the most that is written at once, so that the stall timeout is about progress and not about size.
	writeBytes = 32 << 10
	// maxPositions bounds those of a fleet.LogResume, and resumeFactor is what a byte of it costs.
	maxPositions, resumeFactor = 10000, 6
)

// LogsOptions bound a request for logs. Each must be above zero.
type LogsOptions struct {
	Parameters   query.Limits
	MaxBodyBytes int64
	// StallTimeout is how long a client may send nothing of its body, or read nothing of the reply.
	StallTimeout time.Duration
}

type logsHandler struct {
	LogsOptions
	service *logs.Service
}

// LogsRoute returns the route of merged logs.
func LogsRoute(s *logs.Service, o LogsOptions) route.Route {
	r := route.Service(fleet.LogsPath+"/...", route.HandlerFunc((&logsHandler{o, s}).serve))
	r.Name, r.Resolve, r.IsStream = "logs", route.ResolveViewOptions, func(*route.Request) bool { return true }
	return r
}

func (h *logsHandler) serve(w http.ResponseWriter, req *http.Request) error {
	asked, err := h.parse(req)
	if err == nil && req.Method == http.MethodPost {
		asked.Resume, err = h.readResume(w, req)
	}
	if err != nil {
		return err
	}
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Content-Type", "application/jsonl")
	control, begun := http.NewResponseController(w), false
	out := bufio.NewWriterSize(pacedWriter{w, h.StallTimeout}, writeBytes)
	lines := json.NewEncoder(out)
	lines.SetEscapeHTML(false)
	flush := func() error {
		defer func() { _ = control.SetWriteDeadline(time.Time{}) }()
		return errors.Join(out.Flush(), control.Flush())
	}
	err = h.service.Read(req.Context(), asked, func(events []fleet.LogEvent) error {
		begun = true
		for i := range events {
			if err := lines.Encode(&events[i]); err != nil {
				return err
			}
		}
		return flush()
	})
	if errors.Is(err, context.Canceled) {
		err = apistatus.Unavailable("the gateway has ended the request, as it does when it shuts down; ask again")
	}
	if err == nil || !begun {
		return err
	}
	_ = lines.Encode(route.Status(err)) // fails only if the client has gone
	_ = flush()
	return nil
}

func (h *logsHandler) parse(req *http.Request) (asked logs.Request, _ error) {
	r := route.From(req.Context())
	switch {
	case strings.TrimSuffix(r.Inner.Path, "/") != fleet.LogsPath:
		return asked, apistatus.NotFound("only the options of a view can follow %s; name an object with the parameter %s", fleet.LogsPath, fleet.TargetParameter)
	case req.Method != http.MethodGet && req.Method != http.MethodPost:
		return asked, apistatus.NotAllowed("logs can only be read; use GET, or POST to resume")
	case r.View.At != "":
		return asked, apistatus.BadRequest("the gateway records no logs; use the view without /at/, and the parameter %s", fleet.SinceParameter)
	}
	p, err := (&handler{limits: h.Parameters}).parse(r.Inner.RawQuery, endpoint{parameters: []string{
		fleet.TargetParameter, "labelSelector", fleet.NamespaceParameter, fleet.ContainerParameter,
		fleet.SinceParameter, fleet.TailParameter, fleet.GrepParameter, fleet.FollowParameter, fleet.PreviousParameter,
	}})
	if err != nil {
		return asked, err
	}
	caller, _ := request.UserFrom(req.Context())
	asked = logs.Request{
		Caller: caller, Selector: r.View.Only, Clusters: p.list(fleet.ClustersParameter), Strict: r.View.Strict,
		Namespace: p.Get(fleet.NamespaceParameter), Target: p.Get(fleet.TargetParameter), LabelSelector: p.Get("labelSelector"),
		Container: p.Get(fleet.ContainerParameter), Since: p.Get(fleet.SinceParameter), Grep: p.Get(fleet.GrepParameter),
	}
	for name, flag := range map[string]*bool{fleet.FollowParameter: &asked.Follow, fleet.PreviousParameter: &asked.Previous} {
		if *flag = p.Get(name) == "true"; !*flag && p.Has(name) && p.Get(name) != "false" {
			return asked, apistatus.BadRequest("%s is %.100q; it must be true or false", name, p.Get(name))
		}
	}
	if p.Has(fleet.TailParameter) {
		tail, err := strconv.ParseInt(p.Get(fleet.TailParameter), 10, 64)
		if asked.Tail = &tail; err != nil {
			return asked, apistatus.BadRequest("%s is %.100q; give a number of lines, or leave it out for all", fleet.TailParameter, p.Get(fleet.TailParameter))
		}
	}
	return asked, nil
}

func (h *logsHandler) readResume(w http.ResponseWriter, req *http.Request) (*fleet.LogResume, error) {
	ctx, control := req.Context(), http.NewResponseController(w)
	_ = control.SetReadDeadline(time.Now().Add(h.StallTimeout))
	account := budget.From(ctx).Another()
	defer account.Close()
	metered := account.Meter(ctx, http.MaxBytesReader(w, req.Body, h.MaxBodyBytes), resumeFactor)
	body, err := io.ReadAll(metered)
	_ = control.SetReadDeadline(time.Time{})
	if refusal := metered.Refusal(); refusal != nil {
		return nil, refusal
	} else if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge || bytes.Count(body, []byte(",")) > 6*maxPositions {
		return nil, apierrors.NewRequestEntityTooLargeError(fmt.Sprintf(
			"a request can be resumed with %d positions in %d bytes (--max-body-bytes); start again without them", maxPositions, h.MaxBodyBytes))
	}
	resume := new(fleet.LogResume)
	if err == nil {
		err = json.Unmarshal(body, resume)
	}
	if err != nil {
		return nil, apistatus.BadRequest("the body must say where to resume, as JSON with start and positions: %.200v", err)
	}
	return resume, budget.From(ctx).Reserve(ctx, 2*int64(len(body)))
}

// pacedWriter gives up on a client that takes nothing.
type pacedWriter struct {
	w     http.ResponseWriter
	stall time.Duration
}

func (p pacedWriter) Write(b []byte) (written int, err error) {
	for n := 0; written < len(b) && err == nil; written += n {
		_ = http.NewResponseController(p.w).SetWriteDeadline(time.Now().Add(p.stall))
		n, err = p.w.Write(b[written:min(len(b), written+writeBytes)])
	}
	return written, err
}
