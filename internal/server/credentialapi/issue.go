package credentialapi

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/client-go/util/cert"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/credential"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/pki"
	"github.com/fleetgate/fleetgate/internal/server/auth"
	"github.com/fleetgate/fleetgate/internal/timespan"
)

const maxNameBytes = 1024

func (s *Service) issueCertificate(ctx context.Context, caller user.Info, body fleet.CertificateRequest) (*fleet.Certificate, error) {
	life, err := checkLife("certificate", body.ExpirationSeconds, s.MaxCertificateLife)
	if err != nil {
		return nil, err
	}
	asked, err := pki.ParseRequest([]byte(body.Request))
	if err != nil {
		return nil, apistatus.BadRequest("the certificate request cannot be used: %v", err)
	}
	wanted := fleet.Credential{User: asked.Subject.CommonName, Groups: asked.Subject.Organization, Restrictions: body.Restrictions}
	if err := s.admit(ctx, caller, fleet.CertificatePath, &wanted); err != nil {
		return nil, err
	}
	signed, _, err := s.certify(ctx, caller.GetName(), asked, life, wanted.Restrictions)
	return signed, err
}

// certify hands out no certificate that is not on record.
func (s *Service) certify(ctx context.Context, by string, asked *x509.CertificateRequest, life time.Duration, r fleet.Restrictions) (*fleet.Certificate, facts, error) {
	if err := s.Authorities.CatchUp(ctx); err != nil {
		return nil, nil, apistatus.Unavailable("nothing was issued, since the gateway's etcd does not answer; try again: %v", err)
	}
	authority := s.Authorities.Authorities().Current
	signed, err := authority.Certify(asked, life, r)
	if err != nil {
		return nil, nil, err
	}
	encoded, encodeErr := cert.EncodeCertificates(signed)
	c, err := credential.Certificate(signed, authority.ID())
	if err = errors.Join(encodeErr, err); err != nil {
		return nil, nil, err
	}
	c.Issuer = by
	if err := s.Credentials.Record(ctx, c); err != nil {
		return nil, nil, err
	}
	f := append(factsOf(c), [2]string{"serial", signed.SerialNumber.Text(16)})
	s.report(ctx, "Issued a client certificate", by, "certificate", f)
	return &fleet.Certificate{Certificate: string(encoded), Credential: c}, f, nil
}

func (s *Service) issueToken(ctx context.Context, caller user.Info, body fleet.TokenRequest) (*fleet.Token, error) {
	life, err := checkLife("token", body.ExpirationSeconds, s.MaxTokenLife)
	if err != nil {
		return nil, err
	}
	wanted := fleet.Credential{User: body.User, Groups: body.Groups, Restrictions: body.Restrictions, Issuer: caller.GetName()}
	if err := s.admit(ctx, caller, fleet.TokenPath, &wanted); err != nil {
		return nil, err
	}
	wanted.Issued = time.Now().UTC().Truncate(time.Second)
	wanted.Expires = wanted.Issued.Add(life)
	token, c, err := s.Credentials.IssueToken(ctx, wanted)
	if err != nil {
		return nil, err
	}
	s.report(ctx, "Issued a token", caller.GetName(), "token", factsOf(c))
	return &fleet.Token{Token: token, Credential: c}, nil
}

func factsOf(c fleet.Credential) facts {
	f := facts{{"user", c.User}, {"groups", fmt.Sprintf("%q", c.Groups)}, {"id", c.ID}, {"expires", c.Expires.UTC().Format(time.RFC3339)}, {"clusters", c.Clusters}}
	if c.ReadOnly {
		f = append(f, [2]string{"read-only", "true"})
	}
	return f
}

func checkLife(kind string, seconds int64, limit time.Duration) (time.Duration, error) {
	if seconds < 1 || seconds > int64(limit/time.Second) {
		return 0, apistatus.BadRequest("the %s would last %d s; it must be from 1s to %s (the gateway's --max-%[1]s-ttl)", kind, seconds, timespan.Format(limit))
	}
	return time.Duration(seconds) * time.Second, nil
}

// admit returns a Status unless a caller may have a credential issued, and makes its selector canonical.
func (s *Service) admit(ctx context.Context, caller user.Info, path string, wanted *fleet.Credential) error {
	err := checkName("user", wanted.User)
	for _, group := range wanted.Groups {
		if err == nil && group != user.SystemPrivilegedGroup && group != auth.KubeadmAdmins {
			err = checkName("group", group)
		}
	}
	if err == nil && wanted.Clusters != "" {
		wanted.Clusters, err = canonicalSelector(wanted.Clusters, s.Members)
	}
	if err != nil {
		return err
	}
	if member.IsNamedAdministrator(caller) {
		if err := s.checkSubject(ctx, caller, wanted); err != nil {
			return apierrors.NewForbidden(schema.GroupResource{Resource: path}, "", err)
		}
	}
	if err := s.Credentials.HasRoom(ctx); err != nil {
		return err
	}
	return s.Credentials.AwaitIssuable(ctx, wanted.User)
}

// checkSubject keeps a credential within what the caller could do with --as. It makes no administrator,
// since it would go on doing so after its issuer had left the group.
func (s *Service) checkSubject(ctx context.Context, caller user.Info, wanted *fleet.Credential) error {
	if i := slices.IndexFunc(wanted.Groups, s.AdminGroups.MakesAdministrator); i >= 0 {
		return fmt.Errorf("the group %q makes an administrator, and only the group %s may issue such a credential; use admin.kubeconfig", wanted.Groups[i], user.SystemPrivilegedGroup)
	}
	asked := authorizer.AttributesRecord{User: caller, Verb: "impersonate", ResourceRequest: true, APIVersion: "v1", Resource: "users"}
	for _, asked.Name = range append([]string{wanted.User}, wanted.Groups...) {
		if decision, _, err := s.Authorizer.Authorize(ctx, asked); decision != authorizer.DecisionAllow {
			return errors.Join(fmt.Errorf("a credential for %q needs the right to impersonate that name in %s", asked.Name, asked.Resource), err)
		}
		asked.Resource = "groups"
	}
	return nil
}

// checkName refuses the names that Kubernetes and the gateway keep for their own parts, and
// those that would turn into another name on the way to a member or in a log.
func checkName(what, name string) error {
	if err := checkPrintable(what+" name", name); err != nil {
		return err
	}
	if auth.IsReserved(name) {
		return apistatus.BadRequest("no credential can have the %s name %.100q: %s are reserved", what, name, auth.ReservedNames)
	}
	return nil
}

func checkPrintable(what, text string) error {
	if text == "" || len(text) > maxNameBytes || text != strings.TrimSpace(text) || strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return apistatus.BadRequest("the %s %.100q must be printable and have 1 to %d bytes, with no space around it", what, text, maxNameBytes)
	}
	return nil
}
