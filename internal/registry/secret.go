package registry

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/registry/rest"

	"github.com/fleetgate/fleetgate/internal/etcd"
	"github.com/fleetgate/fleetgate/internal/registry/validation"
)

const secretTypeField = "type"

func newSecretStorage(o Options) (map[string]rest.Storage, error) {
	// Not kube-apiserver's "secrets": on an etcd shared with one, that would expose its Secrets here.
	store, err := location{o, corev1.SchemeGroupVersion, etcd.SecretsKey}.open(&corev1.Secret{}, &corev1.SecretList{},
		corev1.Resource("secrets"), "secret", secretStrategy{baseStrategy{o.Scheme}}, secretTable(), secretAttrs)
	if err != nil {
		return nil, err
	}
	return map[string]rest.Storage{"secrets": redactingStore{store, o.Authorizer}}, nil
}

// defaultSecret runs whenever a Secret is decoded, patched or applied. stringData is never stored.
func defaultSecret(s *corev1.Secret) {
	s.Type = cmp.Or(s.Type, corev1.SecretTypeOpaque)
	if s.Data == nil && len(s.StringData) > 0 {
		s.Data = make(map[string][]byte, len(s.StringData))
	}
	for key, value := range s.StringData {
		s.Data[key] = []byte(value)
	}
	s.StringData = nil
}

func secretAttrs(obj runtime.Object) (labels.Set, fields.Set, error) {
	s := obj.(*corev1.Secret)
	return s.Labels, generic.AddObjectMetaFieldsSet(fields.Set{secretTypeField: string(s.Type)}, &s.ObjectMeta, true), nil
}

func secretFieldLabel(label, value string) (string, string, error) {
	if label == secretTypeField {
		return label, value, nil
	}
	return runtime.DefaultMetaV1FieldSelectorConversion(label, value)
}

type secretStrategy struct{ baseStrategy }

func (secretStrategy) NamespaceScoped() bool { return true }

func (secretStrategy) Validate(_ context.Context, obj runtime.Object) field.ErrorList {
	return validation.Secret(obj.(*corev1.Secret))
}

func (secretStrategy) ValidateUpdate(_ context.Context, obj, old runtime.Object) field.ErrorList {
	return validation.SecretUpdate(obj.(*corev1.Secret), old.(*corev1.Secret))
}
