package credentialapi

import (
	"context"
	"crypto/x509"
	"time"

	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/pki"
	"github.com/fleetgate/fleetgate/internal/server/auth"
)

const (
	adminLife, renewAdminAfter = 365 * 24 * time.Hour, 30 * 24 * time.Hour
	// adminIssuer stands for the gateway itself. It is a reserved name, so no administrator has it.
	adminIssuer = "fleetgate:gateway"
)

// IssueAdmin returns a new credential for admin.kubeconfig.
func (s *Service) IssueAdmin(ctx context.Context) (pki.Pair, error) {
	request, key, err := pki.NewRequest(auth.AdminName, []string{user.SystemPrivilegedGroup})
	if err != nil {
		return pki.Pair{}, err
	}
	asked, err := pki.ParseRequest(request)
	if err == nil {
		err = s.Credentials.AwaitIssuable(ctx, auth.AdminName)
	}
	if err != nil {
		return pki.Pair{}, err
	}
	signed, f, err := s.certify(ctx, adminIssuer, asked, adminLife, fleet.Restrictions{})
	if err != nil {
		return pki.Pair{}, err
	}
	s.AuditOwn(fleet.CertificatePath, f.annotations("certificate"))
	return pki.Pair{Cert: []byte(signed.Certificate), Key: key}, nil
}

// KeepsAdmin reports whether admin.kubeconfig can go on with a certificate.
func (s *Service) KeepsAdmin(c *x509.Certificate) bool {
	return c.Subject.CommonName == auth.AdminName && time.Since(pki.IssuedAt(c)) < renewAdminAfter &&
		s.Credentials.IsActive(pki.CertificateID(c)) && s.Authorities.Authorities().Current.Signed(c)
}
