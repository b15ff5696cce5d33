package server

import (
	auditinternal "k8s.io/apiserver/pkg/apis/audit"
	"k8s.io/apiserver/pkg/audit"

	"github.com/fleetgate/fleetgate/internal/redact"
)

// discreetAudit keeps credentials out of the audit log, whatever level the policy asks for.
type discreetAudit struct{ audit.Backend }

func (d discreetAudit) ProcessEvents(events ...*auditinternal.Event) bool {
	cleaned := make([]*auditinternal.Event, len(events))
	for i, event := range events {
		cleaned[i] = redact.AuditEvent(event)
	}
	return d.Backend.ProcessEvents(cleaned...)
}
