package e2e

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	certutil "k8s.io/client-go/util/cert"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

// These work each report out from the members' own lists, with none of the gateway's code.

// gatewayHoldsCredentials is false where agents hold them.
func gatewayHoldsCredentials() bool { return os.Getenv(variantVariable) != "tunnel" }

// listedBy returns what a member shows a user of some types, given as RESOURCE.VERSION.GROUP: all, or else what is in shop.
func listedBy(t *testing.T, m *fleettest.Member, user string, resources ...string) (all []unstructured.Unstructured, _ error) {
	config := m.Config(user)
	config.WarningHandler = rest.NoWarnings{}
	client, err := dynamic.NewForConfig(config)
	for _, name := range resources {
		if err != nil {
			break
		}
		resource, _ := schema.ParseResourceArg(name)
		var list *unstructured.UnstructuredList
		if list, err = client.Resource(*resource).List(t.Context(), metav1.ListOptions{}); apierrors.IsForbidden(err) {
			list, err = client.Resource(*resource).Namespace("shop").List(t.Context(), metav1.ListOptions{})
		}
		if err == nil {
			all = append(all, list.Items...)
		} else if apierrors.IsForbidden(err) || apierrors.IsNotFound(err) {
			err = nil
		}
	}
	return all, err
}

func as[T any](content map[string]any) (typed T) {
	_ = runtime.DefaultUnstructuredConverter.FromUnstructured(content, &typed) // a mistake leaves it empty, and the comparison fails
	return typed
}

func typeAndName(o *unstructured.Unstructured) string {
	return strings.ToLower(o.GetKind()) + "/" + o.GetName()
}

func fullImage(image string) string {
	image = strings.TrimPrefix(strings.TrimPrefix(image, "index."), "docker.io/")
	if !strings.Contains(image, ":") {
		image += ":latest"
	}
	switch first, _, hasPath := strings.Cut(image, "/"); {
	case !hasPath:
		return "docker.io/library/" + image
	case !strings.Contains(first, "."):
		return "docker.io/" + image
	}
	return image
}

func usesOf(spec corev1.PodSpec) (uses []fleet.ImageUse) {
	for kind, containers := range map[fleet.ContainerType][]corev1.Container{fleet.RegularContainer: spec.Containers, fleet.InitContainer: spec.InitContainers} {
		for _, c := range containers {
			uses = append(uses, fleet.ImageUse{Container: c.Name, ContainerType: kind, Image: fullImage(c.Image)})
		}
	}
	for _, c := range spec.EphemeralContainers {
		uses = append(uses, fleet.ImageUse{Container: c.Name, ContainerType: fleet.EphemeralContainer, Image: fullImage(c.Image)})
	}
	return uses
}

// expectedImages also returns the pods that have Docker Hub's nginx, as CLUSTER,NAMESPACE,NAME.
func (f *controlledFleet) expectedImages(t *testing.T, user string) (rows []fleet.ImageUse, withNginx []string, _ error) {
	for _, m := range f.members {
		objects, err := listedBy(t, m, user, "pods.v1.", "replicasets.v1.apps", "deployments.v1.apps", "statefulsets.v1.apps", "daemonsets.v1.apps", "jobs.v1.batch", "cronjobs.v1.batch")
		if err != nil {
			return nil, nil, err
		}
		byUID, pods, running := map[types.UID]*unstructured.Unstructured{}, map[fleet.ImageUse]int{}, map[fleet.ImageUse]bool{}
		for _, o := range objects {
			byUID[o.GetUID()] = &o
		}
		for _, o := range objects { // the pods come first
			top := &o
			for owner := metav1.GetControllerOf(top); owner != nil && byUID[owner.UID] != nil; owner = metav1.GetControllerOf(top) {
				top = byUID[owner.UID]
			}
			path := map[string]string{"Pod": "spec", "CronJob": "spec.jobTemplate.spec.template.spec"}[o.GetKind()]
			if path == "" {
				path = "spec.template.spec"
			}
			spec, _, _ := unstructured.NestedMap(o.Object, strings.Split(path, ".")...)
			for _, use := range usesOf(as[corev1.PodSpec](spec)) {
				use.Cluster, use.Namespace, use.Workload = m.Name, o.GetNamespace(), typeAndName(top)
				if o.GetKind() != "Pod" {
					if top == &o && !running[use] {
						pods[use] = 0
					}
					continue
				}
				running[use] = true
				for _, status := range as[corev1.Pod](o.Object).Status.ContainerStatuses {
					if status.Name == use.Container {
						_, use.Digest, _ = strings.Cut(status.ImageID, "@")
					}
				}
				if pods[use]++; strings.HasPrefix(use.Image, "docker.io/library/nginx:") {
					withNginx = append(withNginx, m.Name+","+o.GetNamespace()+","+o.GetName())
				}
			}
		}
		for use, count := range pods {
			use.Pods = fleet.PodCount(count)
			rows = append(rows, use)
		}
	}
	return rows, slices.Compact(withNginx), nil
}

// expectedRequests returns CLUSTER,NAMESPACE,PODS,CORES,BYTES.
func (f *controlledFleet) expectedRequests(t *testing.T, user string) (rows []string, _ error) {
	for _, m := range f.members {
		objects, err := listedBy(t, m, user, "pods.v1.")
		if err != nil {
			return nil, err
		}
		pods, milliCPU, memory := map[string]int{}, map[string]int64{}, map[string]int64{}
		for _, o := range objects {
			pods[o.GetNamespace()]++
			for _, c := range as[corev1.Pod](o.Object).Spec.Containers {
				milliCPU[o.GetNamespace()] += c.Resources.Requests.Cpu().MilliValue()
				memory[o.GetNamespace()] += c.Resources.Requests.Memory().Value()
			}
		}
		for ns := range pods {
			rows = append(rows, fmt.Sprintf("%s,%s,%d,%v,%d", m.Name, ns, pods[ns], float64(milliCPU[ns])/1000, memory[ns]))
		}
	}
	return rows, nil
}

// expectedMatrix returns "TYPE/NAME STATE STATE" for the objects that the test itself has made in shop.
func (f *controlledFleet) expectedMatrix(t *testing.T, user string) (rows []string, _ error) {
	copies := map[string][2]map[string]any{}
	for i, m := range f.members {
		objects, err := listedBy(t, m, user, "configmaps.v1.", "secrets.v1.", "services.v1.", "pods.v1.", "deployments.v1.apps", "statefulsets.v1.apps", "daemonsets.v1.apps",
			"cronjobs.v1.batch", "horizontalpodautoscalers.v2.autoscaling", "roles.v1.rbac.authorization.k8s.io", "rolebindings.v1.rbac.authorization.k8s.io")
		if err != nil {
			return nil, err
		}
		for _, o := range objects {
			name := typeAndName(&o)
			if o.GetNamespace() != "shop" || metav1.GetControllerOf(&o) != nil || o.GetKind() == "Job" || name == "configmap/kube-root-ca.crt" {
				continue
			}
			for _, path := range []string{
				"metadata", "status", "spec.clusterIP", "spec.clusterIPs", "spec.template.metadata.annotations", "spec.template.metadata.creationTimestamp",
				"spec.jobTemplate.metadata", "spec.jobTemplate.spec.template.metadata",
				map[string]string{"deployment/web": "spec.replicas", "service/web": "spec.ports"}[name], // scaled, and with a node port
			} {
				unstructured.RemoveNestedField(o.Object, strings.Split(path, ".")...)
			}
			both := copies[name]
			both[i] = o.Object
			copies[name] = both
		}
	}
	for name, both := range copies {
		switch {
		case both[1] == nil:
			rows = append(rows, name+" same missing")
		case reflect.DeepEqual(both[0], both[1]):
			rows = append(rows, name+" same same")
		default:
			rows = append(rows, name+" same differs")
		}
	}
	return append(rows, "namespace/shop same same"), nil
}

// expectedBlockers returns what keeps the members from 1.37: requests, objects with their writers, and kubelets.
func (f *controlledFleet) expectedBlockers(t *testing.T, user string) (rows []string, _ error) {
	requested := regexp.MustCompile(`(?m)^apiserver_requested_deprecated_apis\{group="(.*)",removed_release="1\.(\d+)",resource="(\w+)",subresource="\w*",version="(\w+)"\} 1`)
	for _, m := range f.members {
		for _, found := range requested.FindAllStringSubmatch(string(httpGet(t, m.Config(user), "/metrics").body), -1) {
			if release, _ := strconv.Atoi(found[2]); release <= 37 {
				rows = append(rows, m.Name+" "+found[1]+"/"+found[4]+" "+found[3])
			}
		}
		for _, resource := range []string{"horizontalpodautoscalers.v2.autoscaling", "volumeattributesclasses.v1.storage.k8s.io"} {
			objects, err := listedBy(t, m, user, resource)
			if err != nil {
				return nil, err
			}
			for _, o := range objects {
				for _, entry := range o.GetManagedFields() {
					if strings.Contains(entry.APIVersion, "beta") && !strings.HasPrefix(entry.Manager, "kube-") && o.GetName() != "moved" {
						rows = append(rows, strings.Join([]string{m.Name, entry.APIVersion, strings.Split(resource, ".")[0], o.GetName(), entry.Manager}, " "))
					}
				}
			}
		}
		nodes, err := listedBy(t, m, user, "nodes.v1.")
		if err != nil {
			return nil, err
		}
		names := map[string][]string{}
		for _, node := range nodes {
			if version := as[corev1.Node](node.Object).Status.NodeInfo.KubeletVersion; version < "v1.34" {
				names[version] = append(names[version], node.GetName())
			}
		}
		for _, version := range slices.Sorted(maps.Keys(names)) {
			rows = append(rows, fmt.Sprint(m.Name, " ", version, " ", names[version]))
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(rows))), nil
}

// expectedExpiries returns "CLUSTER NAMESPACE TYPE/NAME SUBJECT SECONDS".
func (f *controlledFleet) expectedExpiries(t *testing.T, user string, within time.Duration) (rows []string, err error) {
	for _, m := range f.members {
		objects, listErr := listedBy(t, m, user, "secrets.v1.", "validatingwebhookconfigurations.v1.admissionregistration.k8s.io")
		err = errors.Join(err, listErr)
		for _, o := range objects {
			bundle := as[corev1.Secret](o.Object).Data["tls.crt"]
			for _, webhook := range as[admissionv1.ValidatingWebhookConfiguration](o.Object).Webhooks {
				bundle = webhook.ClientConfig.CABundle
			}
			certificates, parseErr := certutil.ParseCertsPEM(bundle)
			err = errors.Join(err, parseErr)
			for _, c := range certificates {
				if time.Until(c.NotAfter) < within {
					rows = append(rows, fmt.Sprint(m.Name, " ", o.GetNamespace(), " ", typeAndName(&o), " ", c.Subject, " ", c.NotAfter.Unix()))
				}
			}
		}
	}
	return rows, err
}
