package mcp

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"strings"
	"sync"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/budget/decoding"
	"github.com/fleetgate/fleetgate/internal/cli/viewclient"
	"github.com/fleetgate/fleetgate/internal/route"
)

const (
	// Path is where a gateway serves the tools. The options of a view may follow it, as in /mcp/only/env=prod.
	Path = "/mcp"
	// UserAgent marks the tools' requests in the audit log.
	UserAgent = "fleetgate-mcp"

	maxBodyBytes = 64 << 10
)

// Route returns the route of Path. It keeps no sessions: each request is judged by its own credential, on any replica.
func Route(version string) route.Route {
	// A gateway that no assistant calls does not pay for the tools' schemas.
	protocol := sync.OnceValue(func() http.Handler {
		server := newServer(version, connectAsCaller)
		return sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return server }, &sdk.StreamableHTTPOptions{
			Stateless: true, JSONResponse: true,
			// That is for servers without TLS and credentials. It would refuse a gateway's own name behind a proxy on its host.
			DisableLocalhostProtection: true,
		})
	})
	r := route.Service(Path+"/...", route.HandlerFunc(func(w http.ResponseWriter, req *http.Request) error {
		if err := admit(w, req); err != nil {
			return err
		}
		protocol().ServeHTTP(w, req)
		return nil
	}))
	r.Name, r.Resolve, r.ReadsAsCaller = "mcp", route.ResolveViewOptions, true
	return r
}

// admit refuses what the SDK is not to see, and leaves the body to be read again.
func admit(w http.ResponseWriter, req *http.Request) error {
	if path := route.From(req.Context()).Inner.Path; strings.TrimSuffix(path, "/") != Path {
		return apistatus.NotFound("there is nothing at %.100q; the address is %s, or %[2]s/only/SELECTOR for some clusters", path, Path)
	} else if req.Method != http.MethodPost {
		w.Header().Set("Allow", http.MethodPost)
		return apistatus.NotAllowed("%s speaks the Model Context Protocol over streamable HTTP, without sessions; use POST", Path)
	}
	// A browser would send its client certificate for any page.
	if err := http.NewCrossOriginProtection().Check(req); err != nil {
		return apistatus.Errorf(http.StatusForbidden, metav1.StatusReasonForbidden, "%s takes no request from a web page of another origin; call it from a program", Path)
	}
	body, err := decoding.Read(w, req, maxBodyBytes, "of "+Path)
	if err != nil {
		return err
	} else if bytes.HasPrefix(bytes.TrimSpace(body), []byte("[")) { // all its calls would run at once
		return apistatus.BadRequest("%s takes no batch of calls; send each in a request of its own", Path)
	}
	req.Body = io.NopCloser(bytes.NewReader(body))
	w.Header().Set("X-Content-Type-Options", "nosniff")
	return decoding.Reserve(req, decoding.JSON(body, decoding.Weights{Object: 1000, Value: 200, Byte: 8}))
}

// connectAsCaller returns a client of the view that a request's path names. The SDK hands the values of the request's context on.
func connectAsCaller(ctx context.Context) (*viewclient.Client, error) {
	r := route.From(ctx)
	return viewclient.New(&rest.Config{
		Host: "https://gateway" + route.FleetPrefix + strings.TrimPrefix(r.Prefix, Path), Transport: r.AsCaller, UserAgent: UserAgent, Timeout: Timeout,
	})
}
