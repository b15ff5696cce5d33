package reports

import (
	"bufio"
	"cmp"
	"context"
	"math"
	"net/url"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cli/output"
)

// CertOptions are the flags of "fleetgate certs".
type CertOptions struct {
	Expiring, Namespace string
	Types               []string
}

// Certs prints when certificates and the gateway's credentials expire.
func (c Command) Certs(ctx context.Context, o CertOptions) error {
	types, _, err := c.typeNames(ctx, o.Types, nil)
	if err != nil {
		return err
	}
	var list fleet.ExpiryList
	err = c.get(ctx, fleet.CertsReport, url.Values{fleet.ExpiringParameter: {o.Expiring}, fleet.NamespaceParameter: {o.Namespace}, fleet.TypesParameter: types}, &list)
	if err != nil {
		return err
	}
	p := printout{
		report: list, coverage: list.Coverage, narrower: "--types or --namespace leaves types out",
		table: func(out *bufio.Writer) { expiryTable(list).WriteTable(out) }, csv: func() *output.Rows { return expirySheet(list) },
	}
	if len(list.Items) == 0 && o.Expiring != "" {
		p.empty = "Nothing that you may see expires within " + o.Expiring + "."
	} else if len(list.Items) == 0 {
		p.empty = "There is no certificate that you may see."
	}
	return c.print(p)
}

func expiryTable(list fleet.ExpiryList) *output.Rows {
	rows := &output.Rows{Header: []string{"EXPIRES", "LEFT", "CLUSTER", "NAMESPACE", "OBJECT", "FIELD", "SUBJECT"}}
	for _, e := range list.Items {
		day, left := e.NotAfter.Format(time.DateOnly), duration.ShortHumanDuration(e.NotAfter.Sub(list.Time))
		if e.Problem != "" {
			day, left = "unknown", "unknown"
		} else if e.NotAfter.Before(list.Time) {
			left = "expired"
		}
		rows.Add(day, left, e.Cluster, output.OrNone(e.Namespace), e.Object, e.Field, output.OrNone(cmp.Or(e.Problem, e.Subject, strings.Join(e.DNSNames, ","))))
	}
	return rows
}

func expirySheet(list fleet.ExpiryList) *output.Rows {
	rows := &output.Rows{Header: []string{"EXPIRES", "DAYS LEFT", "CLUSTER", "NAMESPACE", "OBJECT", "FIELD", "SUBJECT", "ISSUER", "DNS NAMES", "PROBLEM"}}
	for _, e := range list.Items {
		var at, days any
		if e.Problem == "" {
			at, days = e.NotAfter.Format(time.RFC3339), int(math.Floor(float64(e.NotAfter.Unix()-list.Time.Unix())/(24*60*60)))
		}
		rows.Add(at, days, e.Cluster, e.Namespace, e.Object, e.Field, e.Subject, e.Issuer, strings.Join(e.DNSNames, ","), e.Problem)
	}
	return rows
}
