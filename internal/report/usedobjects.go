package report

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"github.com/fleetgate/fleetgate/internal/budget/decoding"
	"github.com/fleetgate/fleetgate/internal/image"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
)

// maxUsed bounds the objects that are followed from one workload.
const maxUsed = 16

// usedObject is a ConfigMap, a Secret or a claim that a pod names.
type usedObject struct {
	resource member.Resource
	name     string
	optional bool
}

// usedObjects are the first that some pods name, and the number of the others.
type usedObjects struct {
	items []usedObject
	more  int
}

func coreResource(resource, kind string) member.Resource {
	return member.Resource{GVR: corev1.SchemeGroupVersion.WithResource(resource), Kind: kind, Namespaced: true}
}

// decodeInto reads clean JSON from a member, within the request's memory.
func decodeInto(ctx context.Context, text []byte, into any) error {
	release, err := borrow(ctx, decoding.JSON(text, decodedWeights()))
	defer release()
	if err != nil {
		return err
	}
	return json.Unmarshal(text, into)
}

// podSpecOf returns that of a pod or of a workload's template, or nil. A custom workload is taken to have it where a Deployment does.
func podSpecOf(resource schema.GroupResource, text []byte) []byte {
	path, known := image.PodSpecPath(resource)
	if !known {
		path = []string{"template", "spec"}
	}
	if spec := jsonscan.Find(jsonscan.Find(text, "spec"), path...); jsonscan.Find(spec, "containers") != nil {
		return spec
	}
	return nil
}

// addTemplate adds what the JSON of a pod or a workload names.
func (u *usedObjects) addTemplate(ctx context.Context, resource schema.GroupResource, text []byte) error {
	var spec corev1.PodSpec
	if text = podSpecOf(resource, text); text == nil {
		return nil
	} else if err := decodeInto(ctx, text, &spec); err != nil {
		return err
	}
	u.addPod(&spec)
	return nil
}

func (u *usedObjects) addPod(spec *corev1.PodSpec) {
	left := map[[2]string]bool{}
	eachUsed(spec, func(o usedObject) {
		switch i := slices.IndexFunc(u.items, o.is); {
		case len(validation.IsDNS1123Subdomain(o.name)) > 0: // no object can have that name
		case i >= 0:
			u.items[i].optional = u.items[i].optional && o.optional
		case len(u.items) < maxUsed:
			u.items = append(u.items, o)
		default:
			left[[2]string{o.resource.Kind, o.name}] = true
		}
	})
	u.more = max(u.more, len(left))
}

func (o usedObject) is(other usedObject) bool {
	return o.resource.Kind == other.resource.Kind && o.name == other.name
}

// eachUsed visits what a pod names, as often as it does.
func eachUsed(spec *corev1.PodSpec, visit func(usedObject)) {
	configMap := func(name string, optional *bool) {
		visit(usedObject{coreResource("configmaps", "ConfigMap"), name, ptr.Deref(optional, false)})
	}
	secret := func(name string, optional *bool) {
		visit(usedObject{coreResource("secrets", "Secret"), name, ptr.Deref(optional, false)})
	}
	for _, c := range slices.Concat(spec.Containers, spec.InitContainers) {
		for _, from := range c.EnvFrom {
			if ref := from.ConfigMapRef; ref != nil {
				configMap(ref.Name, ref.Optional)
			}
			if ref := from.SecretRef; ref != nil {
				secret(ref.Name, ref.Optional)
			}
		}
		for _, env := range c.Env {
			if from := env.ValueFrom; from != nil && from.ConfigMapKeyRef != nil {
				configMap(from.ConfigMapKeyRef.Name, from.ConfigMapKeyRef.Optional)
			} else if from != nil && from.SecretKeyRef != nil {
				secret(from.SecretKeyRef.Name, from.SecretKeyRef.Optional)
			}
		}
	}
	for _, v := range spec.Volumes {
		switch {
		case v.ConfigMap != nil:
			configMap(v.ConfigMap.Name, v.ConfigMap.Optional)
		case v.Secret != nil:
			secret(v.Secret.SecretName, v.Secret.Optional)
		case v.PersistentVolumeClaim != nil:
			visit(usedObject{resource: coreResource("persistentvolumeclaims", "PersistentVolumeClaim"), name: v.PersistentVolumeClaim.ClaimName})
		// Admission gives every pod its cluster's authority, which is nobody's setting.
		case v.Projected != nil && !strings.HasPrefix(v.Name, "kube-api-access-"):
			for _, source := range v.Projected.Sources {
				if source.ConfigMap != nil {
					configMap(source.ConfigMap.Name, source.ConfigMap.Optional)
				} else if source.Secret != nil {
					secret(source.Secret.Name, source.Secret.Optional)
				}
			}
		}
	}
	for _, pull := range spec.ImagePullSecrets {
		secret(pull.Name, new(true))
	}
}
