package fleet

import "time"

// CertsReport is the name of the report that gives an ExpiryList.
const CertsReport = "certs"

// ExpiringParameter is a span such as 30d or 12h. It keeps what expires within that, or has expired.
const ExpiringParameter = "expiring"

// ExpiryList lists certificates and credentials, those that expire first at the top.
type ExpiryList struct {
	ReportHead `json:",inline"`
	// Time is when the report was made.
	Time  time.Time `json:"time"`
	Items []Expiry  `json:"items"`
}

// Expiry is one certificate or token. It holds nothing that is secret.
type Expiry struct {
	Cluster   string `json:"cluster"`
	Namespace string `json:"namespace,omitempty"`
	// Object is TYPE/NAME, as in secret/web-tls. For the gateway's own credentials it is cluster/NAME.
	Object string `json:"object"`
	// Field says where in the object it is, as in tls.crt.
	Field    string    `json:"field"`
	Subject  string    `json:"subject,omitempty"`
	Issuer   string    `json:"issuer,omitempty"`
	DNSNames []string  `json:"dnsNames,omitempty"`
	NotAfter time.Time `json:"notAfter,omitzero"`
	// Problem is set in place of NotAfter if the field cannot be read as certificates.
	Problem string `json:"problem,omitempty"`
}
