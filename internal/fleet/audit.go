package fleet

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	auditinternal "k8s.io/apiserver/pkg/apis/audit"
	"k8s.io/apiserver/pkg/audit"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
)

// auditLevel returns how much the audit policy records of this request.
func (c *call) auditLevel() auditinternal.Level {
	if event := audit.AuditContextFrom(c.ctx); event.Enabled() {
		return event.GetEventLevel()
	}
	return auditinternal.LevelNone
}

// auditCluster names the request's cluster, if it has one, in its audit event.
func (c *call) auditCluster(cluster string) {
	if cluster != "" {
		audit.AddAuditAnnotation(c.ctx, fleet.ClusterLabel, cluster)
	}
}

// auditSent records what a member is sent, where the policy asks for bodies.
func (c *call) auditSent(body []byte) {
	if len(body) > 0 && c.auditLevel().GreaterOrEqual(auditinternal.LevelRequest) {
		audit.LogRequestPatch(c.ctx, body)
	}
}

// auditCreated names the object of a create, which the path does not. The object is the member's
// reply, or the request's body if there is none.
func (c *call) auditCreated(cluster string, created, sent []byte) {
	name := jsonscan.FindString(created, "metadata", "name")
	if name == "" || c.auditLevel() == auditinternal.LevelNone {
		return
	}
	// The library sets an event's name only along with a body, so the real body is put back after.
	named := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Name: object.Join(name, cluster)}}
	scheme := runtime.NewScheme()
	scheme.AddKnownTypes(metav1.SchemeGroupVersion, named)
	audit.LogRequestObject(c.ctx, named, metav1.SchemeGroupVersion, c.resource.GVR, "", serializer.NewCodecFactory(scheme).WithoutConversion())
	c.auditSent(sent)
}
