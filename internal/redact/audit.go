package redact

import (
	"bytes"

	"k8s.io/apimachinery/pkg/runtime"
	auditinternal "k8s.io/apiserver/pkg/apis/audit"

	"github.com/fleetgate/fleetgate/api/fleet"
)

// AuditEvent returns a copy of event without the bodies that may hold a credential: those of Secrets, of
// Clusters with a login, and all of a member's, since any of its types may hold one.
func AuditEvent(event *auditinternal.Event) *auditinternal.Event {
	out := *event
	_, ofMember := event.Annotations[fleet.ClusterLabel]
	secret := event.ObjectRef != nil && event.ObjectRef.Resource == "secrets"
	isPatch := event.Verb == "patch" // is recorded as it was sent, in any syntax and even if it is invalid
	for _, body := range []**runtime.Unknown{&out.RequestObject, &out.ResponseObject} {
		if *body != nil && (ofMember || secret || MayHoldLogin((*body).Raw) || isPatch && bytes.Contains((*body).Raw, []byte("proxyURL"))) {
			*body = nil
		}
	}
	return &out
}
