package clientconfig

import (
	"context"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"
	"unicode"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/client-go/util/cert"
	"k8s.io/klog/v2"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/pki"
	"github.com/fleetgate/fleetgate/internal/route"
	"github.com/fleetgate/fleetgate/internal/server/auth"
)

// maxRequestBytes also keeps a certificate well within what a TLS handshake carries.
const maxRequestBytes = 32 << 10

// Signer certifies users' keys for administrators.
type Signer struct {
	Authority *pki.Authority
	// AdminGroups and Authorizer limit what the callers of --admin-groups may have certified.
	AdminGroups auth.AdminGroups
	Authorizer  authorizer.UnconditionalAuthorizer
	// MaxLife bounds a certificate's life, since none can be revoked.
	MaxLife time.Duration
	// Log gets a line for each certificate, so that there is a record without an audit policy too.
	Log klog.Logger
}

// Serve is the route.HandlerFunc of fleet.CertificatePath.
func (s *Signer) Serve(w http.ResponseWriter, req *http.Request) error {
	// Whoever can have any name certified is an administrator.
	caller, err := auth.RequireAdministratorPost(req, fleet.CertificatePath, "issue certificates")
	if err != nil {
		return err
	}
	asked, life, err := s.read(w, req)
	if err != nil {
		return err
	}
	if member.IsNamedAdministrator(caller) {
		if err := s.checkSubject(req.Context(), caller, asked.Subject); err != nil {
			return apierrors.NewForbidden(schema.GroupResource{Resource: fleet.CertificatePath}, "", err)
		}
	}
	signed, err := s.Authority.Certify(asked, life)
	if err != nil {
		return err
	}

	name, groups := signed.Subject.CommonName, signed.Subject.Organization
	serial, expires := signed.SerialNumber.Text(16), signed.NotAfter.UTC().Format(time.RFC3339)
	audit.AddAuditAnnotations(req.Context(),
		"fleetgate.dev/certificate-user", name, "fleetgate.dev/certificate-groups", fmt.Sprintf("%q", groups),
		"fleetgate.dev/certificate-serial", serial, "fleetgate.dev/certificate-expires", expires)
	s.Log.Info("Issued a client certificate", "by", caller.GetName(), "user", name, "groups", groups, "serial", serial, "expires", expires)
	encoded, err := cert.EncodeCertificates(signed)
	if err == nil {
		route.WriteJSON(w, http.StatusCreated, fleet.Certificate{Certificate: string(encoded)})
	}
	return err
}

// checkSubject keeps a certificate within what the caller could do with --as. It makes no administrator,
// since it would go on doing so after its issuer had left the group.
func (s *Signer) checkSubject(ctx context.Context, caller user.Info, subject pkix.Name) error {
	if i := slices.IndexFunc(subject.Organization, s.AdminGroups.MakesAdministrator); i >= 0 {
		return fmt.Errorf("the group %q makes an administrator, and only the group %s may issue such a certificate; use admin.kubeconfig", subject.Organization[i], user.SystemPrivilegedGroup)
	}
	asked := authorizer.AttributesRecord{User: caller, Verb: "impersonate", ResourceRequest: true, APIVersion: "v1", Resource: "users"}
	for _, asked.Name = range append([]string{subject.CommonName}, subject.Organization...) {
		if decision, _, err := s.Authorizer.Authorize(ctx, asked); decision != authorizer.DecisionAllow {
			return errors.Join(fmt.Errorf("a certificate for %q needs the right to impersonate that name in %s", asked.Name, asked.Resource), err)
		}
		asked.Resource = "groups"
	}
	return nil
}

func (s *Signer) read(w http.ResponseWriter, req *http.Request) (*x509.CertificateRequest, time.Duration, error) {
	var body fleet.CertificateRequest
	decoder := json.NewDecoder(http.MaxBytesReader(w, req.Body, maxRequestBytes))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&body); errors.As(err, new(*http.MaxBytesError)) {
		return nil, 0, apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("a certificate request may have at most %d bytes", maxRequestBytes))
	} else if err != nil {
		return nil, 0, apistatus.BadRequest("decode the certificate request: %v", err)
	}
	if body.ExpirationSeconds < 1 || body.ExpirationSeconds > int64(s.MaxLife/time.Second) {
		return nil, 0, apistatus.BadRequest("the certificate would last %d s; it must be from 1s to %v (the gateway's --max-certificate-ttl)", body.ExpirationSeconds, s.MaxLife)
	}
	asked, err := pki.ParseRequest([]byte(body.Request))
	if err != nil {
		return nil, 0, apistatus.BadRequest("the certificate request cannot be used: %v", err)
	}
	err = checkName("user", asked.Subject.CommonName)
	for _, group := range asked.Subject.Organization {
		if err == nil && group != user.SystemPrivilegedGroup && group != auth.KubeadmAdmins {
			err = checkName("group", group)
		}
	}
	return asked, time.Duration(body.ExpirationSeconds) * time.Second, err
}

// checkName refuses the names that Kubernetes and the gateway keep for their own parts, and
// those that would turn into another name on the way to a member or in a log.
func checkName(what, name string) error {
	if name == "" || name != strings.TrimSpace(name) || strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return apistatus.BadRequest("the %s name %.100q must be printable and not empty, with no space around it", what, name)
	}
	if auth.IsReserved(name) {
		return apistatus.BadRequest("the %s name %.100q cannot be certified: %s are reserved", what, name, auth.ReservedNames)
	}
	return nil
}
