package chain_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	auditinternal "k8s.io/apiserver/pkg/apis/audit"
	"k8s.io/apiserver/pkg/audit/policy"
	"k8s.io/apiserver/pkg/authentication/token/tokenfile"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"
	genericserver "k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/util/feature"
	fakeaudit "k8s.io/apiserver/plugin/pkg/audit/fake"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/fleetgate/fleetgate/internal/budget"
	"github.com/fleetgate/fleetgate/internal/route"
	"github.com/fleetgate/fleetgate/internal/server/auth"
	"github.com/fleetgate/fleetgate/internal/server/chain"
)

const servicePath = "/fleetgate/status"

func TestMain(m *testing.M) {
	// One of the library's error handlers paces itself by the real clock, and would sleep for years by a fake one.
	utilruntime.ErrorHandlers = nil
	m.Run()
}

// fakeHub lets ann get the service, lets bot do so as ann, and has no answer about eve.
func fakeHub(_ context.Context, a authorizer.Attributes) (authorizer.Decision, string, error) {
	switch name := a.GetUser().GetName(); name + " " + a.GetVerb() + " " + a.GetPath() + a.GetName() {
	case "ann get " + servicePath, "bot impersonate:user-info ann", "bot impersonate-on:user-info:get " + servicePath:
		return authorizer.DecisionAllow, "a binding", nil
	case "eve get " + servicePath:
		return authorizer.DecisionNoOpinion, "", errors.New("the hub is down")
	}
	return authorizer.DecisionNoOpinion, "no binding", nil
}

// serviceConfig returns a configuration whose audit events are written to log.
func serviceConfig(rights authorizer.AuthorizerFunc, log io.Writer) *genericserver.Config {
	c := genericserver.NewConfig(scheme.Codecs)
	c.FeatureGate, c.RequestInfoResolver = feature.DefaultFeatureGate, genericserver.NewRequestInfoResolver(c)
	c.Authorization.Authorizer = rights
	c.Authentication.Authenticator = auth.NewAuthenticator(auth.Certificates{}, auth.IsHealthPath, tokenfile.New(map[string]*user.DefaultInfo{
		"ann": {Name: "ann"}, "bot": {Name: "bot"}, "eve": {Name: "eve"},
		"ops":  {Name: "ops", Groups: []string{"ops"}},
		"root": {Name: "root", Groups: []string{user.SystemPrivilegedGroup}},
	}))
	c.AuditPolicyRuleEvaluator = policy.NewFakePolicyRuleEvaluator(auditinternal.LevelRequestResponse, nil)
	c.AuditBackend = &fakeaudit.Backend{OnRequest: func(events []*auditinternal.Event) {
		e := events[0]
		_, _ = fmt.Fprintln(log, e.Stage, e.Verb, e.RequestURI, e.User, e.ImpersonatedUser, e.AuthenticationMetadata, e.ResponseStatus, e.Annotations)
	}}
	return c
}

func leanChain(ctx context.Context, c *genericserver.Config, r route.Route) http.Handler {
	return chain.New(ctx, c, chain.Options{
		Routes: route.Table{r}, Hub: authorizer.AuthorizerFunc(fakeHub), Recognize: auth.AdminGroups{"ops"}.Recognize,
		Budget: budget.New(budget.DefaultBytes), Observe: func(*route.Request, int, time.Duration) {},
	})
}

func send(handler http.Handler, method, target, token, as, upgrade string) *httptest.ResponseRecorder {
	req, w := httptest.NewRequest(method, target, nil), httptest.NewRecorder()
	for name, value := range map[string]string{"Authorization": "Bearer " + token, "Impersonate-User": as, "Upgrade": upgrade} {
		if value != "" {
			req.Header.Set(name, value)
		}
	}
	handler.ServeHTTP(w, req)
	return w
}

func TestRestrictedServiceAnswersAndAuditsAsTheLibraryDoes(t *testing.T) {
	admins := auth.AdminGroups{"ops"}
	service := http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		caller, _ := request.UserFrom(req.Context())
		deadline, _ := req.Context().Deadline()
		_, _ = fmt.Fprintf(w, "%T %s %v", caller, caller.GetName(), time.Until(deadline))
	})
	// With the fake clock, no event has an annotation about latency.
	synctest.Test(t, func(t *testing.T) {
		codes := map[int]bool{}
		for mode, rights := range map[string]authorizer.AuthorizerFunc{"standalone": admins.Standalone, "hub": admins.Before(authorizer.AuthorizerFunc(fakeHub)).Authorize} {
			var log strings.Builder
			c := serviceConfig(rights, &log)
			library := genericserver.DefaultBuildHandlerChain(admins.Recognize(service), c)
			lean := leanChain(t.Context(), c, chain.Restricted(servicePath, service, c))
			for _, token := range []string{"", "ann", "bot", "eve", "ops", "root"} {
				for _, as := range []string{"", "ann", user.Anonymous} {
					for _, r := range [][3]string{{"GET"}, {"POST"}, {"GET", "?timeout=5s"}, {"GET", "?timeout=5h"}, {"GET", "?watch=1", "websocket"}} {
						outcome := func(handler http.Handler) string {
							log.Reset()
							w := send(handler, r[0], servicePath+r[1], token, as, r[2])
							codes[w.Code] = true
							return fmt.Sprintln(w.Code, w.Body, log.String())
						}
						if got, want := outcome(lean), outcome(library); got != want {
							t.Errorf("%s, %q as %q, %q:\n got %s\nwant %s", mode, token, as, r, got, want)
						}
					}
				}
			}
		}
		if got := fmt.Sprint(codes); got != "map[200:true 401:true 403:true 500:true]" {
			t.Errorf("the cases led to the codes %s", got)
		}
	})
}

func TestRestrictedServiceTimesOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, hung := serviceConfig((auth.AdminGroups{}).Standalone, io.Discard), make(chan struct{})
		defer close(hung)
		lean := leanChain(t.Context(), c, chain.Restricted(servicePath, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { <-hung }), c))
		start := time.Now()
		if w := send(lean, "GET", servicePath, "root", "", "websocket"); w.Code != http.StatusGatewayTimeout || time.Since(start) != c.RequestTimeout {
			t.Errorf("got %d after %v", w.Code, time.Since(start))
		}
	})
}

func TestServiceCanStreamToAnyAuthenticatedCaller(t *testing.T) {
	logs := route.Service("/fleetgate/logs/...", http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		_, limited := req.Context().Deadline()
		_, _ = fmt.Fprint(w, route.From(req.Context()).Info.Path, " ", limited)
	}))
	logs.IsStream = func(r *route.Request) bool { return r.Inner.Query().Has("follow") }
	lean := leanChain(t.Context(), serviceConfig((auth.AdminGroups{}).Standalone, io.Discard), logs)
	for _, tc := range []struct{ query, token, as, want string }{
		{"", "eve", "", "200 /fleetgate/logs/a true"},
		{"?follow", "eve", "", "200 /fleetgate/logs/a false"},
		{"", "", "", "401"},
		{"", "root", user.Anonymous, "401"},
	} {
		w := send(lean, "GET", "/fleetgate/logs/a"+tc.query, tc.token, tc.as, "")
		if got := fmt.Sprint(w.Code, " ", w.Body); !strings.HasPrefix(got, tc.want) {
			t.Errorf("%+v: got %s", tc, got)
		}
	}
}
