package main

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetgate/fleetgate/test/bench/sim"
	"github.com/fleetgate/fleetgate/test/bench/workload"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

const readerRole = "reader"

// teamMember is a real API server with the namespaces, rights and names of a layout's first cluster.
type teamMember struct {
	*fleettest.Member
	layout sim.Layout
}

func (t *team) realMember(ctx context.Context) (*teamMember, error) {
	if t.real != nil {
		return t.real, nil
	}
	layout, err := t.layout(1)
	if err != nil {
		return nil, err
	}
	started, err := t.fleet.StartMember(ctx, fleettest.MemberOptions{Name: sim.Name(0)})
	if err != nil {
		return nil, err
	}
	m := &teamMember{started, layout}
	_, err = m.Client.RbacV1().ClusterRoles().Create(ctx, &rbacv1.ClusterRole{
		ObjectMeta: metav1.ObjectMeta{Name: readerRole},
		Rules:      []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: sim.GrantedResources(), Verbs: []string{"get", "list", "watch"}}},
	}, metav1.CreateOptions{})
	if err := errors.Join(err, inParallel(ctx, layout.Namespaces, m.fillNamespace)); err != nil {
		return nil, err
	}
	t.real = m
	return m, nil
}

// fillNamespace makes the namespace of the nth workload. Past the layout's last one, it has only its owner's binding.
func (m *teamMember) fillNamespace(ctx context.Context, n int) error {
	first, core, create := m.layout.FirstPod(0, n), m.Client.CoreV1(), metav1.CreateOptions{}
	namespace := first.Namespace()
	if _, err := core.Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}, create); err != nil {
		return err
	}
	subjects := []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: namespace + "-owner"}}
	if n < m.layout.Pods {
		subjects = append(subjects, rbacv1.Subject{Kind: rbacv1.UserKind, Name: m.layout.Users[n/sim.GrantedNamespaces]})
	}
	_, err := m.Client.RbacV1().RoleBindings(namespace).Create(ctx, &rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: "readers"}, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: readerRole}, Subjects: subjects,
	}, create)
	if err != nil || n >= m.layout.Pods {
		return err
	}
	app := metav1.ObjectMeta{Name: first.App()}
	_, podErr := core.Pods(namespace).Create(ctx, &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: first.Name()},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "registry.example.com/shop/" + first.App()}}},
	}, create)
	_, serviceErr := core.Services(namespace).Create(ctx, &corev1.Service{ObjectMeta: app, Spec: corev1.ServiceSpec{ClusterIP: corev1.ClusterIPNone}}, create)
	_, mapErr := core.ConfigMaps(namespace).Create(ctx, &corev1.ConfigMap{ObjectMeta: app}, create)
	return errors.Join(podErr, serviceErr, mapErr)
}

// stamp is a stamper. It reaches the member directly.
func (m *teamMember) stamp(ctx context.Context, stamp string) error {
	workloads, patch := stampedWorkloads(m.layout, 0), fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, workload.StampAnnotation, stamp)
	return inParallel(ctx, len(workloads), func(ctx context.Context, i int) (err error) {
		first := m.layout.FirstPod(0, workloads[i])
		for _, resource := range sim.GrantedResources() {
			err = errors.Join(err, m.Client.CoreV1().RESTClient().Patch(types.MergePatchType).
				Namespace(first.Namespace()).Resource(resource).Name(objectName(resource, first)).Body(patch).Do(ctx).Error())
		}
		return err
	})
}
