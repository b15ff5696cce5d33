package main

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"slices"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/fleetgate/fleetgate/test/bench/workload"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

const referenceNamespaces = 20

// member is a real API server.
type member struct {
	*server
	name string
	api  kubernetes.Interface
	// pods hold only what choosing queries needs.
	pods []podFacts
}

type podFacts struct {
	namespace, name string
	labels, images  []string
}

func (b *bench) newMember(name string, config *rest.Config) (*member, error) {
	if config.BearerToken == "" {
		return nil, fmt.Errorf("the context %q has no token, and h2load can use no other credential", name)
	}
	s, err := b.newServer(config)
	if err != nil {
		return nil, err
	}
	config = rest.CopyConfig(s.config)
	config.ContentType = runtime.ContentTypeProtobuf
	api, err := kubernetes.NewForConfig(config)
	return &member{server: s, name: name, api: api}, err
}

func (b *bench) startMember(ctx context.Context, name string) (*member, error) {
	started, err := b.fleet.StartMember(ctx, fleettest.MemberOptions{Name: name})
	if err != nil {
		return nil, err
	}
	return b.newMember(name, started.Config(fleettest.Admin))
}

// openMembers returns the members of the reference fleet, filled.
func (b *bench) openMembers(ctx context.Context) ([]*member, error) {
	names, open := split(b.contexts), b.startMember
	if b.kubeconfig == "" {
		names = nil
		for i := range b.members {
			names = append(names, fmt.Sprint("member", i+1))
		}
	} else {
		file, err := (&clientcmd.ClientConfigLoadingRules{ExplicitPath: b.kubeconfig}).Load()
		if err != nil {
			return nil, err
		}
		if len(names) == 0 {
			names = slices.Sorted(maps.Keys(file.Contexts))
		}
		open = func(_ context.Context, name string) (*member, error) {
			config, err := clientcmd.NewNonInteractiveClientConfig(*file, name, &clientcmd.ConfigOverrides{}, nil).ClientConfig()
			if err != nil {
				return nil, err
			}
			return b.newMember(name, config)
		}
	}
	if len(names) == 0 {
		return nil, fmt.Errorf("%s has no contexts", b.kubeconfig)
	}
	members := make([]*member, len(names))
	group, ctx := errgroup.WithContext(ctx)
	for i, name := range names {
		group.Go(func() (err error) {
			members[i], err = open(ctx, name)
			if err == nil {
				err = members[i].prepare(ctx, b.pods)
			}
			if err != nil {
				return fmt.Errorf("member %q: %w", name, err)
			}
			return nil
		})
	}
	return members, group.Wait()
}

func (m *member) prepare(ctx context.Context, pods int) error {
	if err := m.survey(ctx); err != nil || len(m.pods) > 0 {
		return err
	}
	progress("filling %s with %d pods", m.name, pods)
	if err := m.fill(ctx, pods, workload.Replicas); err != nil {
		return err
	}
	return m.survey(ctx)
}

func (m *member) survey(ctx context.Context) error {
	for options := (metav1.ListOptions{Limit: 500}); ; {
		page, err := m.api.CoreV1().Pods("").List(ctx, options)
		if err != nil {
			return err
		}
		for _, pod := range page.Items {
			facts := podFacts{namespace: pod.Namespace, name: pod.Name}
			for key, value := range pod.Labels {
				facts.labels = append(facts.labels, url.QueryEscape(key+"="+value))
			}
			for _, c := range pod.Spec.Containers {
				facts.images = append(facts.images, c.Image)
			}
			m.pods = append(m.pods, facts)
		}
		options.Continue = page.Continue
		if page.Continue == "" {
			return nil
		}
	}
}

func (m *member) count(match func(podFacts) bool) (n int) {
	for _, pod := range m.pods {
		if match(pod) {
			n++
		}
	}
	return n
}

// fill creates pods as a controller does, and sets their status as a kubelet does. Pods
// without further replicas each get a shape of their own.
func (m *member) fill(ctx context.Context, pods, replicas int) error {
	template, err := workload.NewObject()
	if err != nil {
		return err
	}
	for i := range referenceNamespaces {
		namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: workload.Namespace(i)}}
		if _, err := m.api.CoreV1().Namespaces().Create(ctx, namespace, metav1.CreateOptions{}); err != nil && !apierrors.IsAlreadyExists(err) {
			return err
		}
	}
	return inParallel(ctx, pods, func(ctx context.Context, i int) error {
		pod, err := template.Decode(workload.Pod{Cluster: m.name, Index: i, Workload: i / replicas, Namespaces: referenceNamespaces})
		if err != nil {
			return err
		}
		if replicas == 1 {
			workload.Vary(pod, i)
		}
		status, err := json.Marshal(map[string]corev1.PodStatus{"status": pod.Status})
		if err != nil {
			return err
		}
		// The server sets these.
		pod.UID, pod.ResourceVersion, pod.ManagedFields, pod.Status = "", "", nil, corev1.PodStatus{}
		pod.Spec.Tolerations, pod.Spec.Priority, pod.Spec.PreemptionPolicy = nil, nil, nil
		client := m.api.CoreV1().Pods(pod.Namespace)
		if _, err := client.Create(ctx, pod, metav1.CreateOptions{FieldManager: "kube-controller-manager"}); err != nil {
			return err
		}
		_, err = client.Patch(ctx, pod.Name, types.MergePatchType, status, metav1.PatchOptions{FieldManager: "kubelet"}, "status")
		return err
	})
}

// inParallel calls do for each number below n, a few at a time, until one fails.
func inParallel(ctx context.Context, n int, do func(context.Context, int) error) error {
	group, running := errgroup.WithContext(ctx)
	group.SetLimit(4)
	for i := 0; i < n && running.Err() == nil; i++ {
		group.Go(func() error { return do(running, i) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}
