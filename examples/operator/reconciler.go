package main

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
)

const finalizer = "web.example.com/stop-servers"

// reconciler gives each Site a ConfigMap with its page, and a Deployment that serves it.
type reconciler struct {
	client.Client
	events events.EventRecorder
}

func (r *reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	ctrl.LoggerFrom(ctx).Info("Reconciling")
	site := &Site{}
	if err := r.Get(ctx, req.NamespacedName, site); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	if !site.DeletionTimestamp.IsZero() {
		return ctrl.Result{}, r.finalize(ctx, site)
	}
	return ctrl.Result{}, r.publish(ctx, site)
}

func (r *reconciler) publish(ctx context.Context, site *Site) error {
	if controllerutil.AddFinalizer(site, finalizer) {
		if err := r.Update(ctx, site); err != nil {
			return err
		}
	}

	page := &corev1.ConfigMap{ObjectMeta: childOf(site)}
	_, err := controllerutil.CreateOrUpdate(ctx, r.Client, page, func() error {
		page.Data = map[string]string{"index.html": site.Spec.Page}
		return controllerutil.SetControllerReference(site, page, r.Scheme())
	})
	if err != nil {
		return err
	}

	servers := &appsv1.Deployment{ObjectMeta: childOf(site)}
	result, err := controllerutil.CreateOrUpdate(ctx, r.Client, servers, func() error {
		if servers.CreationTimestamp.IsZero() {
			servers.Spec = serversOf(site, page)
		}
		servers.Spec.Replicas = new(site.Spec.Replicas)
		return controllerutil.SetControllerReference(site, servers, r.Scheme())
	})
	if err != nil {
		return err
	}
	if result == controllerutil.OperationResultCreated {
		r.events.Eventf(site, servers, corev1.EventTypeNormal, "Published", "Create", "Created the Deployment")
	}

	status := SiteStatus{ObservedGeneration: site.Generation, ReadyReplicas: servers.Status.ReadyReplicas}
	if site.Status == status {
		return nil
	}
	site.Status = status
	return r.Status().Update(ctx, site)
}

// finalize removes the servers before the garbage collector can take their page away.
func (r *reconciler) finalize(ctx context.Context, site *Site) error {
	servers := &appsv1.Deployment{}
	err := r.Get(ctx, client.ObjectKeyFromObject(site), servers)
	if err == nil && metav1.IsControlledBy(servers, site) {
		err = r.Delete(ctx, servers)
	}
	if client.IgnoreNotFound(err) != nil {
		return err
	}
	if !controllerutil.RemoveFinalizer(site, finalizer) {
		return nil
	}
	return client.IgnoreNotFound(r.Update(ctx, site))
}

func childOf(site *Site) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: site.Namespace, Name: site.Name}
}

func serversOf(site *Site, page *corev1.ConfigMap) appsv1.DeploymentSpec {
	labels := map[string]string{"web.example.com/site": site.Name}
	return appsv1.DeploymentSpec{
		Selector: &metav1.LabelSelector{MatchLabels: labels},
		Template: corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: labels},
			Spec: corev1.PodSpec{
				Containers: []corev1.Container{{
					Name:         "server",
					Image:        "nginx:stable",
					VolumeMounts: []corev1.VolumeMount{{Name: "page", MountPath: "/usr/share/nginx/html"}},
				}},
				Volumes: []corev1.Volume{{Name: "page", VolumeSource: corev1.VolumeSource{
					ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: page.Name}},
				}}},
			},
		},
	}
}
