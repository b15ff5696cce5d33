package kubeapi

import (
	"cmp"
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	auditinternal "k8s.io/apiserver/pkg/apis/audit"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/route"
)

// audited returns a request as the audit log and its policy see it: with the member's own names, so that an
// object has one name by every route, and with the cluster that the path names, if any.
func (h *Handler) audited(r *route.Request) (_ *request.RequestInfo, cluster string) {
	if !r.Info.IsResourceRequest {
		return r.Info, r.Cluster
	}
	info := *r.Info
	names := object.Names{
		Resource:  schema.GroupResource{Group: info.APIGroup, Resource: info.Resource},
		IsCluster: h.view.IsCluster,
	}
	before, name, after := splitProxyName(&info)
	var ofName string
	// As in the request itself, a name in NAMESPACE@CLUSTER is the member's own.
	info.Namespace, cluster = names.SplitAny(info.Namespace)
	if cluster == "" || !names.MayHoldSeparator() {
		name, ofName = names.Split(name)
	}
	info.Name = before + name + after
	return &info, cmp.Or(cluster, ofName)
}

// auditCluster names the request's cluster, if it has one, in its audit event.
func auditCluster(ctx context.Context, cluster string) {
	if cluster != "" {
		audit.AddAuditAnnotation(ctx, fleet.ClusterLabel, cluster)
	}
}

// auditCreated names the object of a create, which the path does not.
func auditCreated(ctx context.Context, info *request.RequestInfo, name string) {
	if event := audit.AuditContextFrom(ctx); name == "" || !event.Enabled() || event.GetEventLevel() == auditinternal.LevelNone {
		return
	}
	// The library sets an event's name only along with a body, which redact.AuditEvent takes out again.
	named := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Name: name}}
	scheme := runtime.NewScheme()
	scheme.AddKnownTypes(metav1.SchemeGroupVersion, named)
	resource := schema.GroupVersionResource{Group: info.APIGroup, Version: info.APIVersion, Resource: info.Resource}
	audit.LogRequestObject(ctx, named, metav1.SchemeGroupVersion, resource, "", serializer.NewCodecFactory(scheme).WithoutConversion())
}
