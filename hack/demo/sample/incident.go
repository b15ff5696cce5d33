package sample

import (
	"context"
	"errors"
	"fmt"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/fleetgate/fleetgate/internal/route"
	"github.com/fleetgate/fleetgate/internal/wakeup"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

// The incident is a port that Alice mistypes in the configuration of web, in one cluster.
const (
	webConfig, upstreamKey     = "web-config", "UPSTREAM"
	upstream, mistypedUpstream = "api.shop.svc:8080", "api.shop.svc:80800"
)

// addEditor lets Alice change the configuration in the cluster of the incident.
func addEditor(ctx context.Context, client kubernetes.Interface, c cluster) error {
	if !c.hasIncident {
		return nil
	}
	meta := metav1.ObjectMeta{Name: "edit-" + webConfig}
	rules := []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"configmaps"}, ResourceNames: []string{webConfig}, Verbs: []string{"get", "patch"}}}
	if _, err := client.RbacV1().ClusterRoles().Create(ctx, &rbacv1.ClusterRole{ObjectMeta: meta, Rules: rules}, metav1.CreateOptions{}); err != nil {
		return err
	}
	_, err := client.RbacV1().ClusterRoleBindings().Create(ctx, &rbacv1.ClusterRoleBinding{
		ObjectMeta: meta, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: meta.Name}, Subjects: []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: fleettest.Alice}},
	}, metav1.CreateOptions{})
	return err
}

// causeIncident makes Alice's change through the gateway, once that records, and then has the pods of web crash.
func causeIncident(ctx context.Context, gateway *fleettest.Gateway, member kubernetes.Interface, kubelet *fleettest.Kubelet, c cluster) error {
	if err := awaitRecording(ctx, gateway); err != nil {
		return err
	}
	alice, err := kubernetes.NewForConfig(gateway.Config(route.ClusterPrefix+c.name, fleettest.Alice))
	if err != nil {
		return err
	}
	patch := fmt.Appendf(nil, `{"data":{%q:%q}}`, upstreamKey, mistypedUpstream)
	if _, err := alice.CoreV1().ConfigMaps(namespace).Patch(ctx, webConfig, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: "kubectl-edit"}); err != nil {
		return err
	}
	// The times in a status have steps of one second, and the crash must show as the later event.
	if !wakeup.Sleep(ctx, 2*time.Second) {
		return ctx.Err()
	}
	for i := range c.webReplicas {
		log := kubelet.Log(namespace, webPod(i), "web")
		log.Restart()
		log.Print("Starting nginx with UPSTREAM="+mistypedUpstream, fmt.Sprintf("nginx: [emerg] invalid port in upstream %q in /etc/nginx/conf.d/default.conf:9", mistypedUpstream))
		log.Exit()
		if err := crash(ctx, member, webPod(i), 3); err != nil {
			return err
		}
	}
	_, err = member.AppsV1().Deployments(namespace).Patch(ctx, "web", types.MergePatchType,
		fmt.Appendf(nil, `{"status":{"readyReplicas":0,"availableReplicas":0,"unavailableReplicas":%d}}`, c.webReplicas), metav1.PatchOptions{}, "status")
	return err
}

// awaitRecording waits until the history has the ConfigMaps and the Deployments of all clusters.
func awaitRecording(ctx context.Context, gateway *fleettest.Gateway) error {
	past, err := kubernetes.NewForConfig(gateway.Config(route.FleetPrefix+"/strict/at/200ms", fleettest.Admin))
	if err != nil {
		return err
	}
	return fleettest.Await(ctx, fleettest.Timeout, func() error {
		_, configMapsErr := past.CoreV1().ConfigMaps(namespace).List(ctx, metav1.ListOptions{})
		_, deploymentsErr := past.AppsV1().Deployments(namespace).List(ctx, metav1.ListOptions{})
		return errors.Join(configMapsErr, deploymentsErr)
	})
}
