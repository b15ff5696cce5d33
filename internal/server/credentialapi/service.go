// Package credentialapi lets administrators issue, list and revoke credentials, and rotate the certificate authority.
//
// A server fills in a Service, and adds its Serve methods to the table as restricted routes.
package credentialapi

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/klog/v2"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/credential"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/pki"
	"github.com/fleetgate/fleetgate/internal/route"
	"github.com/fleetgate/fleetgate/internal/server/auth"
)

// maxRequestBytes also keeps a certificate well within what a TLS handshake carries.
const maxRequestBytes = 32 << 10

// Service serves the paths of credentials. All fields are required.
type Service struct {
	Credentials *credential.Store
	Authorities *pki.Store
	// Members are what a selector of clusters is checked against.
	Members *member.Set
	// AdminGroups and Authorizer limit what the callers of --admin-groups may have issued.
	AdminGroups auth.AdminGroups
	Authorizer  authorizer.UnconditionalAuthorizer
	// MaxCertificateLife and MaxTokenLife bound what can be asked for.
	MaxCertificateLife, MaxTokenLife time.Duration
	// RenewAdmin brings admin.kubeconfig up to date, so that it works when the answer to a revocation or a rotation arrives.
	RenewAdmin func(context.Context)
	// CheckEnforced returns a Status if a replica would ignore a revocation.
	CheckEnforced func(context.Context) error
	// Log gets a line for each change, so that there is a record without an audit policy too.
	Log klog.Logger
	// AuditOwn makes an audit event of what the gateway does of its own accord, as if it had posted to a path.
	AuditOwn func(path string, annotations map[string]string)
}

// ServeCertificates serves fleet.CertificatePath.
func (s *Service) ServeCertificates(w http.ResponseWriter, req *http.Request) error {
	return post(w, req, "issue certificates", s.issueCertificate)
}

// ServeTokens serves fleet.TokenPath.
func (s *Service) ServeTokens(w http.ResponseWriter, req *http.Request) error {
	return post(w, req, "issue tokens", s.issueToken)
}

// ServeRevocations serves fleet.RevocationsPath.
func (s *Service) ServeRevocations(w http.ResponseWriter, req *http.Request) error {
	return post(w, req, "revoke credentials", s.revoke)
}

// ServeRotations serves fleet.RotationPath.
func (s *Service) ServeRotations(w http.ResponseWriter, req *http.Request) error {
	return post(w, req, "rotate the authority", s.rotate)
}

// post serves a request that only administrators may make. action completes "only administrators may".
func post[Asked, Result any](w http.ResponseWriter, req *http.Request, action string, serve func(context.Context, user.Info, Asked) (Result, error)) error {
	path := route.From(req.Context()).Route.Path
	// Whoever can have any name certified is an administrator.
	caller, err := auth.RequireAdministratorPost(req, path, action)
	if err != nil {
		return err
	}
	if req.URL.Query().Has("dryRun") {
		return apistatus.BadRequest("%s has no dry run; leave the parameter dryRun out", path)
	}
	var asked Asked
	decoder := json.NewDecoder(http.MaxBytesReader(w, req.Body, maxRequestBytes))
	decoder.DisallowUnknownFields() // one may be a restriction
	if err := decoder.Decode(&asked); errors.As(err, new(*http.MaxBytesError)) {
		return apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("a request to %s may have at most %d bytes", path, maxRequestBytes))
	} else if err != nil {
		return apistatus.BadRequest("decode the request to %s: %.300v", path, err)
	}
	result, err := serve(req.Context(), caller, asked)
	if err == nil {
		route.WriteJSON(w, http.StatusCreated, result)
	}
	return err
}

// ServeList serves fleet.CredentialsPath.
func (s *Service) ServeList(w http.ResponseWriter, req *http.Request) error {
	if req.Method != http.MethodGet {
		return apistatus.NotAllowed("%s can only be read; use GET", fleet.CredentialsPath)
	}
	if err := s.Credentials.CatchUp(req.Context()); err != nil {
		return err
	}
	route.WriteJSON(w, http.StatusOK, s.Credentials.List(req.URL.Query().Get("user")))
	return nil
}

// facts describe a change. Each is a key and a value.
type facts [][2]string

// annotations returns the facts that have a value, under the keys fleetgate.dev/SUBJECT-KEY.
func (f facts) annotations(subject string) map[string]string {
	all := map[string]string{}
	for _, fact := range f {
		if fact[1] != "" {
			all["fleetgate.dev/"+subject+"-"+fact[0]] = fact[1]
		}
	}
	return all
}

// report puts a change in the log, and in the audit event of the request, if there is one.
func (s *Service) report(ctx context.Context, message, by, subject string, f facts) {
	audit.AddAuditAnnotationsMap(ctx, f.annotations(subject))
	line := []any{"by", by}
	for _, fact := range f {
		if fact[1] != "" {
			line = append(line, fact[0], fact[1])
		}
	}
	s.Log.Info(message, line...)
}
