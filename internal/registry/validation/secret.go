package validation

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	utilvalidation "k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
)

// Secret checks a Secret by Kubernetes' rules. No error repeats a value of its data.
func Secret(s *corev1.Secret) field.ErrorList {
	errs := apivalidation.ValidateObjectMeta(&s.ObjectMeta, true, apivalidation.NameIsDNSSubdomain, field.NewPath("metadata"))
	data := field.NewPath("data")
	size := 0
	for _, key := range slices.Sorted(maps.Keys(s.Data)) {
		errs = append(errs, invalid(data.Key(key), key, utilvalidation.IsConfigMapKey(key))...)
		size += len(s.Data[key])
	}
	if size > corev1.MaxSecretSize {
		errs = append(errs, field.TooLong(data, "", corev1.MaxSecretSize))
	}
	return append(errs, secretOfType(s, data)...)
}

// SecretUpdate checks a change to a Secret.
func SecretUpdate(s, old *corev1.Secret) field.ErrorList {
	errs := apivalidation.ValidateImmutableField(s.Type, old.Type, field.NewPath("type"))
	if ptr.Deref(old.Immutable, false) {
		const rule = "cannot change in an immutable Secret; delete it and create it again"
		if !ptr.Deref(s.Immutable, false) {
			errs = append(errs, field.Forbidden(field.NewPath("immutable"), rule))
		}
		if !maps.EqualFunc(s.Data, old.Data, bytes.Equal) {
			errs = append(errs, field.Forbidden(field.NewPath("data"), rule))
		}
	}
	return append(errs, Secret(s)...)
}

// secretOfType checks what each well-known type must hold.
func secretOfType(s *corev1.Secret, data *field.Path) field.ErrorList {
	missing := func(keys ...string) field.ErrorList {
		var errs field.ErrorList
		for _, key := range keys {
			if _, ok := s.Data[key]; !ok {
				errs = append(errs, field.Required(data.Key(key), "a Secret of type "+string(s.Type)+" needs this key"))
			}
		}
		return errs
	}
	jsonObject := func(key string) field.ErrorList {
		if value, ok := s.Data[key]; ok && json.Unmarshal(value, &map[string]json.RawMessage{}) != nil {
			return field.ErrorList{field.Invalid(data.Key(key), field.OmitValueType{}, "must be a JSON object")}
		}
		return missing(key)
	}
	switch s.Type {
	case corev1.SecretTypeTLS:
		return missing(corev1.TLSCertKey, corev1.TLSPrivateKeyKey)
	case corev1.SecretTypeDockercfg:
		return jsonObject(corev1.DockerConfigKey)
	case corev1.SecretTypeDockerConfigJson:
		return jsonObject(corev1.DockerConfigJsonKey)
	case corev1.SecretTypeBasicAuth:
		if errs := missing(corev1.BasicAuthUsernameKey, corev1.BasicAuthPasswordKey); len(errs) == 2 {
			return errs // either one is enough
		}
	case corev1.SecretTypeSSHAuth:
		if len(s.Data[corev1.SSHAuthPrivateKey]) == 0 {
			return field.ErrorList{field.Required(data.Key(corev1.SSHAuthPrivateKey), "")}
		}
	case corev1.SecretTypeServiceAccountToken:
		if s.Annotations[corev1.ServiceAccountNameKey] == "" {
			return field.ErrorList{field.Required(field.NewPath("metadata", "annotations").Key(corev1.ServiceAccountNameKey), "")}
		}
	}
	return nil
}
