package server

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/version"
	auditinternal "k8s.io/apiserver/pkg/apis/audit"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/filters"
	"k8s.io/apiserver/pkg/endpoints/request"
	genericserver "k8s.io/apiserver/pkg/server"
	"k8s.io/component-base/compatibility"

	"github.com/fleetgate/fleetgate/internal/redact"
	"github.com/fleetgate/fleetgate/internal/registry"
)

// newLibraryConfig returns the configuration of the API server library, as yet without a port,
// storage, callers or filters.
func newLibraryConfig(o *Options, scheme *runtime.Scheme) (*genericserver.Config, error) {
	config := genericserver.NewConfig(serializer.NewCodecFactory(scheme))
	registry.ConfigureOpenAPI(config, scheme)
	if err := o.Generic.ApplyTo(config); err != nil {
		return nil, err
	}
	// Open sets the filters once it has the handlers that they lead to.
	config.BuildHandlerChainFunc = func(http.Handler, *genericserver.Config) http.Handler { return nil }
	config.EffectiveVersion = libraryVersion{config.EffectiveVersion}
	config.MaxRequestBodyBytes, config.JSONPatchMaxCopyBytes = o.Limits.BodyBytes, maxPatchCopyBytes
	features := *o.Features
	features.EnableProfiling, features.EnablePriorityAndFairness = features.EnableProfiling || o.Karmada.Profiling, false
	if err := features.ApplyTo(config, nil, nil); err != nil {
		return nil, err
	}
	if err := o.Audit.ApplyTo(config); err != nil {
		return nil, fmt.Errorf("set up audit: %w", err)
	}
	if config.AuditBackend != nil {
		config.AuditBackend = redactingBackend{config.AuditBackend}
	}
	return config, nil
}

// libraryVersion answers /version with the Kubernetes release of the API server library.
// Outside Kubernetes' own build the library reports a placeholder that kubectl cannot parse.
type libraryVersion struct {
	compatibility.EffectiveVersion
}

func (v libraryVersion) Info() *version.Info {
	info := v.EffectiveVersion.Info()
	info.GitVersion = fmt.Sprintf("v%s.%s.0+fleetgate", info.Major, info.Minor)
	info.GitCommit, info.BuildDate = "", ""
	return info
}

// redactingBackend keeps credentials out of the audit log, whatever level the policy asks for.
type redactingBackend struct{ audit.Backend }

func (b redactingBackend) ProcessEvents(events ...*auditinternal.Event) bool {
	cleaned := make([]*auditinternal.Event, len(events))
	for i, event := range events {
		cleaned[i] = redact.AuditEvent(event)
	}
	return b.Backend.ProcessEvents(cleaned...)
}

// auditOwn returns the function that audits what the gateway does of its own accord, as if it had posted to a path.
func auditOwn(config *genericserver.Config) func(path string, annotations map[string]string) {
	return func(path string, annotations map[string]string) {
		self := &user.DefaultInfo{Name: user.APIServerUser, Groups: []string{user.SystemPrivilegedGroup}}
		ctx := request.WithRequestInfo(request.WithUser(context.Background(), self), &request.RequestInfo{Verb: "post", Path: path})
		req, _ := http.NewRequestWithContext(ctx, http.MethodPost, path, nil) // the path is a constant
		done := http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			audit.AddAuditAnnotationsMap(req.Context(), annotations)
			w.WriteHeader(http.StatusCreated)
		})
		filters.WithAuditInit(filters.WithAudit(done, config.AuditBackend, config.AuditPolicyRuleEvaluator, nil)).ServeHTTP(httptest.NewRecorder(), req)
	}
}
