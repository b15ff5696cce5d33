package server

import (
	"k8s.io/apimachinery/pkg/runtime"
	auditinternal "k8s.io/apiserver/pkg/apis/audit"
	"k8s.io/apiserver/pkg/audit"

	"github.com/fleetgate/fleetgate/internal/registry"
)

// discreetAudit keeps credentials out of the audit log, whatever level the policy asks for.
type discreetAudit struct{ audit.Backend }

func (d discreetAudit) ProcessEvents(events ...*auditinternal.Event) bool {
	cleaned := make([]*auditinternal.Event, len(events))
	for i, event := range events {
		cleaned[i] = withoutCredentials(*event)
	}
	return d.Backend.ProcessEvents(cleaned...)
}

func withoutCredentials(event auditinternal.Event) *auditinternal.Event {
	secret := event.ObjectRef != nil && event.ObjectRef.Resource == "secrets"
	for _, body := range []**runtime.Unknown{&event.RequestObject, &event.ResponseObject} {
		if *body != nil && (secret || registry.MayHoldLogin((*body).Raw)) {
			*body = nil
		}
	}
	return &event
}
