package report

import (
	"bytes"
	"cmp"
	"context"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
	"github.com/fleetgate/fleetgate/internal/timespan"
	"github.com/fleetgate/fleetgate/internal/view"
)

// maxDNSNames bounds those of one certificate in the report.
const expiryBytes, maxDNSNames = 1024, 20

// CertOptions say which certificates to list. The zero value means all.
type CertOptions struct {
	// Expiring is a span such as 30d.
	Expiring string
	// Namespace limits the report to the Secrets there.
	Namespace string
	// Types are the types to read, as RESOURCE.GROUP. That of Clusters stands for the gateway's own credentials.
	Types []string
}

func certTypes() []schema.GroupVersionResource {
	admission := schema.GroupVersion{Group: "admissionregistration.k8s.io", Version: "v1"}
	return []schema.GroupVersionResource{
		{Version: "v1", Resource: "secrets"},
		admission.WithResource("validatingwebhookconfigurations"), admission.WithResource("mutatingwebhookconfigurations"),
		{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"},
		{Group: "apiregistration.k8s.io", Version: "v1", Resource: "apiservices"},
		{Group: clusterv1alpha1.GroupName, Resource: "clusters"},
	}
}

// Certs lists the certificates in TLS Secrets and in the CA bundles of webhooks, and the gateway's own credentials.
// It reads the members themselves, so that no Secret is cached for it.
func (s *Service) Certs(ctx context.Context, req Request, o CertOptions) (*fleet.ExpiryList, error) {
	all := certTypes()
	if o.Namespace != "" {
		all = all[:1]
	}
	types, err := chooseTypes(all, o.Types)
	within, spanErr := timespan.Parse(cmp.Or(o.Expiring, "0"))
	if spanErr != nil {
		spanErr = apistatus.BadRequest("%s is %.100q, which is %v", fleet.ExpiringParameter, o.Expiring, spanErr)
	}
	if err := cmp.Or(err, spanErr, checkNamespace(o.Namespace)); err != nil {
		return nil, err
	}
	r, err := s.begin(ctx, req, "give a shorter span, a namespace or fewer clusters")
	if err != nil {
		return nil, err
	}
	c := &certSearch{run: r, list: fleet.ExpiryList{Time: time.Now().UTC().Truncate(time.Second), Items: []fleet.Expiry{}}}
	if o.Expiring != "" {
		c.until = c.list.Time.Add(within)
	}
	if last := types[len(types)-1]; last.Group == clusterv1alpha1.GroupName {
		if err := c.addCredentials(ctx, s.mayCheck(ctx, req.Caller), last.GroupResource().String()); err != nil {
			return nil, err
		}
		types = types[:len(types)-1]
	}
	if len(types) > 0 {
		if err := c.readMembers(ctx, types, o.Namespace); err != nil {
			return nil, err
		}
	}
	if len(c.list.Items) == 0 {
		if err := r.checkNamespaceExists(ctx, o.Namespace); err != nil {
			return nil, err
		}
	}
	slices.SortFunc(c.list.Items, func(a, b fleet.Expiry) int {
		return cmp.Or(a.NotAfter.Compare(b.NotAfter), strings.Compare(a.Cluster, b.Cluster), strings.Compare(a.Namespace, b.Namespace),
			strings.Compare(a.Object, b.Object), strings.Compare(a.Field, b.Field), strings.Compare(a.Subject, b.Subject))
	})
	c.list.ReportHead, err = r.finish(ctx, "ExpiryList")
	return &c.list, err
}

type certSearch struct {
	*run
	// until is the last expiry that is listed. Zero means no end.
	until time.Time

	mu   sync.Mutex // guards the rest
	list fleet.ExpiryList
}

func (c *certSearch) addCredentials(ctx context.Context, refusal error, resource string) error {
	if apierrors.IsForbidden(refusal) {
		c.addGap("", resource, fleet.GapForbidden, forbiddenToYou)
		return nil
	} else if refusal != nil {
		c.addGap("", resource, fleet.GapUnavailable, refusal.Error())
		return nil
	}
	for _, m := range c.members {
		credentials, known := m.Credentials()
		if !known {
			c.addGap(m.Name(), resource, fleet.GapUnavailable, `the gateway has not loaded its credentials; "fleetgate cluster check" says why`)
		}
		for _, credential := range credentials {
			place := fleet.Expiry{Cluster: m.Name(), Object: "cluster/" + m.Name(), Field: credential.Name}
			var err error
			if credential.Certificates != nil {
				err = c.addBundle(ctx, place, credential.Certificates)
			} else {
				place.Subject, place.NotAfter = fmt.Sprintf("%.300s", credential.Subject), credential.Expires.UTC()
				err = c.add(ctx, place)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// readMembers follows the view's rule: a cluster that allows the caller nothing is no gap, unless all do.
func (c *certSearch) readMembers(ctx context.Context, types []schema.GroupVersionResource, namespace string) error {
	var closed []string
	err := c.eachMember(ctx, "reading clusters", func(ctx context.Context, m *memberReader) error {
		var forbidden []string
		err := eachType(ctx, types, func(ctx context.Context, t schema.GroupVersionResource) error {
			name, q := t.GroupResource().String(), view.Query{Resource: t}
			if t.Resource == "secrets" {
				q.Namespace, q.FieldSelector = namespace, "type=kubernetes.io/tls"
			}
			restricted, err := m.list(ctx, q, func(item view.Item) error { return c.addObject(ctx, item) })
			if restricted {
				c.addNote("in some clusters, you may list %s only in some namespaces", name)
			}
			if !m.refusesCaller(err) {
				return m.noteFailure(name, err)
			}
			c.mu.Lock()
			defer c.mu.Unlock()
			forbidden = append(forbidden, name)
			return nil
		})
		c.mu.Lock()
		defer c.mu.Unlock()
		if len(forbidden) == len(types) {
			closed, forbidden = append(closed, m.member.Name()), nil
		}
		for _, name := range forbidden {
			c.addGap(m.member.Name(), name, fleet.GapForbidden, forbiddenToYou)
		}
		return err
	})
	if slices.Sort(closed); len(closed) == len(c.members) {
		for _, t := range types {
			c.addGap("", t.GroupResource().String(), fleet.GapForbidden, forbiddenToYou)
		}
	} else if len(closed) > 0 {
		c.addNote("you may list none of these types in %s", fleet.NameSome(closed))
	}
	return err
}

// addObject reads only the fields that hold certificates, and never a Secret's key.
func (c *certSearch) addObject(ctx context.Context, item view.Item) error {
	o, text := item.Object, item.JSON()
	kind := o.Origin().Type.GVK.GroupKind()
	bundles := map[string][]byte{}
	switch kind.Kind {
	case "Secret":
		bundles["ca.crt"] = jsonscan.Find(text, "data", "ca.crt")
		bundles["tls.crt"] = jsonscan.Find(text, "data", "tls.crt")
	case "CustomResourceDefinition":
		bundles["caBundle"] = jsonscan.Find(text, "spec", "conversion", "webhook", "clientConfig", "caBundle")
	case "APIService":
		bundles["caBundle"] = jsonscan.Find(text, "spec", "caBundle")
	default:
		for webhook := range jsonscan.Elements(jsonscan.Find(text, "webhooks")) {
			bundles["caBundle of "+jsonscan.FindString(webhook, "name")] = jsonscan.Find(webhook, "clientConfig", "caBundle")
		}
	}
	for field, value := range bundles {
		encoded := jsonscan.Text(value)
		if len(encoded) == 0 && field != "tls.crt" {
			continue
		}
		bundle, _ := base64.StdEncoding.AppendDecode(nil, encoded) // what is no base64 holds no certificate
		place := fleet.Expiry{Cluster: item.Cluster(), Namespace: strings.Clone(o.Namespace()), Object: objectName(kind, o.Name()), Field: field}
		if err := c.addBundle(ctx, place, bundle); err != nil {
			return err
		}
	}
	return nil
}

// addBundle adds each certificate of some PEM. What cannot be read is listed too, since its end is not known.
func (c *certSearch) addBundle(ctx context.Context, place fleet.Expiry, bundle []byte) error {
	unread, seen := bytes.Count(bundle, []byte("-----BEGIN CERTIFICATE-----")), map[string]bool{}
	for block, rest := pem.Decode(bundle); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "CERTIFICATE" {
			continue
		}
		cert, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			continue
		}
		if unread--; seen[string(cert.Raw)] {
			continue
		}
		seen[string(cert.Raw)] = true
		found := place
		found.Subject, found.Issuer = fmt.Sprintf("%.300s", cert.Subject), fmt.Sprintf("%.300s", cert.Issuer)
		found.DNSNames, found.NotAfter = slices.Clone(cert.DNSNames[:min(len(cert.DNSNames), maxDNSNames)]), cert.NotAfter.UTC()
		if err := c.add(ctx, found); err != nil {
			return err
		}
	}
	switch {
	case unread > 0:
		place.Problem = "has a certificate that does not parse"
	case len(seen) == 0:
		place.Problem = "has no certificate"
	default:
		return nil
	}
	return c.add(ctx, place)
}

func (c *certSearch) add(ctx context.Context, e fleet.Expiry) error {
	if !c.until.IsZero() && e.NotAfter.After(c.until) {
		return nil
	}
	if err := c.hold(ctx, expiryBytes+textCopies*len(e.Object+e.Field+e.Subject+e.Issuer+strings.Join(e.DNSNames, ""))); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.list.Items = append(c.list.Items, e)
	return nil
}
