package refs

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// visited returns the JSON names of the fields of every struct that a kind holds, by its name in the table.
func visited() map[string][]reflect.StructField {
	b := newBuilder()
	b.roots()
	structs := map[string][]reflect.StructField{}
	for t := range b.built {
		for field := range t.Fields() {
			field.Name, _, _ = strings.Cut(field.Tag.Get("json"), ",")
			structs[structName(t)] = append(structs[structName(t)], field)
		}
	}
	return structs
}

func TestTheTableNamesRealFields(t *testing.T) {
	structs := visited()
	for name, listed := range table() {
		for key := range listed {
			if key != "" && !slices.ContainsFunc(structs[name], func(f reflect.StructField) bool { return f.Name == key }) {
				t.Errorf("no version of %s has the field %s", name, key)
			}
		}
	}
}

// A new release of Kubernetes fails this test with the fields that must be looked at.
func TestWhatLooksLikeAReferenceIsListed(t *testing.T) {
	noReferences := strings.Fields(`containerName requestName resourceName extendedResourceName templateName poolName interfaceName
		signerName schedulerName driverName externalName singularName runAsUserName gmsaCredentialSpecName
		diskName shareName datasetName pdName initiatorName storagePolicyName
		core.ScaleIOPersistentVolumeSource.volumeName core.ScaleIOVolumeSource.volumeName
		core.StorageOSPersistentVolumeSource.volumeName core.StorageOSVolumeSource.volumeName core.ScopedResourceSelectorRequirement.scopeName`)
	listed := table()
	for name, fields := range visited() {
		// These groups' ingresses of before 1.22 are served by no supported release.
		if strings.HasPrefix(name, "extensions.") || name == "networking.IngressBackend" {
			continue
		}
		for _, field := range fields {
			isText := field.Type.Kind() == reflect.String || field.Type.Kind() == reflect.Pointer && field.Type.Elem().Kind() == reflect.String
			looksLikeOne := strings.HasSuffix(field.Name, "Name") || field.Name == "name" && (strings.HasSuffix(name, "Reference") || strings.HasSuffix(name, "Ref"))
			if isText && looksLikeOne && listed[name][field.Name] == Parent && !slices.Contains(noReferences, field.Name) && !slices.Contains(noReferences, name+"."+field.Name) {
				t.Errorf("%s.%s is neither in the table nor known to be no reference", name, field.Name)
			}
		}
	}
}

func TestTheTableReachesEveryKind(t *testing.T) {
	for _, c := range []struct {
		apiVersion, kind, path string
		want                   Role
	}{
		{"batch/v1", "CronJob", "spec.jobTemplate.spec.template.spec.containers[0].envFrom.configMapRef.name", Name},
		{"batch/v1", "CronJob", "spec.jobTemplate.metadata.name", Derived},
		{"apps/v1", "StatefulSet", "spec.volumeClaimTemplates.spec.storageClassName", Name},
		{"apps/v1", "ControllerRevision", "data.spec.template.spec.serviceAccountName", Name},
		{"v1", "Secret", "metadata.annotations.kubernetes.io/service-account.name", Name},
		{"v1", "ConfigMap", "metadata.annotations.kubernetes.io/service-account.name", Parent},
		{"v1", "ConfigMap", "data.name", Parent},
		{"apiregistration.k8s.io/v1", "APIService", "spec.service.name", Name},
		{"x.io/v1", "Pod", "metadata.ownerReferences.name", OwnerName},
		{"x.io/v1", "Pod", "spec.nodeName", Parent},
	} {
		got := Parent
		if _, f := Of(schema.FromAPIVersionAndKind(c.apiVersion, c.kind)).At(c.path); f != nil {
			got = f.Role
		}
		if got != c.want {
			t.Errorf("%s of %s has the role %d, want %d", c.path, c.kind, got, c.want)
		}
	}
}
