package bcs

import (
	"slices"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1beta1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/fleetgate/fleetgate/internal/apistatus"
)

const (
	// apiVersion is BCS's name for apiextensions.k8s.io/v1beta1.
	apiVersion     = "v4"
	definitionKind = "CustomResourceDefinition"
)

type version = apiextensionsv1.CustomResourceDefinitionVersion

// decodeV4 also refuses what v1beta1 refused and the conversion would silently drop.
func decodeV4(body []byte) (*v1beta1.CustomResourceDefinition, error) {
	var crd v1beta1.CustomResourceDefinition
	if err := utiljson.Unmarshal(body, &crd); err != nil {
		return nil, apistatus.BadRequest("the body is not a %s: %.300v", definitionKind, err)
	}
	if crd.Kind != definitionKind || crd.APIVersion != apiVersion && crd.APIVersion != v1beta1.SchemeGroupVersion.String() {
		return nil, apistatus.BadRequest("the body has apiVersion %.100q and kind %.100q; send a %s with apiVersion %s, or use /clusters/NAME",
			crd.APIVersion, crd.Kind, definitionKind, apiVersion)
	}
	spec := &crd.Spec
	if spec.Version != "" && len(spec.Versions) > 0 && spec.Version != spec.Versions[0].Name {
		return nil, apistatus.BadRequest("spec.version is %.100q; it must be the first of spec.versions", spec.Version)
	}
	for _, v := range spec.Versions {
		if spec.Validation != nil && v.Schema != nil || spec.Subresources != nil && v.Subresources != nil ||
			len(spec.AdditionalPrinterColumns) > 0 && len(v.AdditionalPrinterColumns) > 0 || len(spec.SelectableFields) > 0 && len(v.SelectableFields) > 0 {
			return nil, apistatus.BadRequest("the version %.100q repeats a schema, subresources, columns or selectable fields that spec has for all versions; keep one of the two", v.Name)
		}
	}
	return &crd, nil
}

// converter moves definitions between v4 and v1.
type converter struct{ scheme *runtime.Scheme }

func (c converter) toV4(crd *apiextensionsv1.CustomResourceDefinition) (*v1beta1.CustomResourceDefinition, error) {
	var out v1beta1.CustomResourceDefinition
	err := c.move(crd, &out)
	out.TypeMeta = metav1.TypeMeta{APIVersion: apiVersion, Kind: definitionKind}
	return &out, err
}

// toV1 converts what a client sent, and may change it. stored is the definition that it replaces, or nil.
func (c converter) toV1(sent *v1beta1.CustomResourceDefinition, stored *apiextensionsv1.CustomResourceDefinition) (*apiextensionsv1.CustomResourceDefinition, error) {
	// Every v4 reply states this field, so an update without it went through types that lack it.
	fromOldClient := stored != nil && sent.Spec.PreserveUnknownFields == nil
	hadConversion := sent.Spec.Conversion != nil
	var crd apiextensionsv1.CustomResourceDefinition
	if err := c.move(sent, &crd); err != nil {
		return nil, err
	}
	crd.TypeMeta = metav1.TypeMeta{APIVersion: apiextensionsv1.SchemeGroupVersion.String(), Kind: definitionKind}

	spec := &crd.Spec
	// Only a definition from before Kubernetes 1.22 has the field set, and may keep it.
	preserving := spec.PreserveUnknownFields
	spec.PreserveUnknownFields = preserving && stored != nil && stored.Spec.PreserveUnknownFields
	if fromOldClient && !hadConversion {
		spec.Conversion = stored.Spec.Conversion
	}
	for i := range spec.Versions {
		v := &spec.Versions[i]
		v.Schema = v.Schema.DeepCopy() // the versions share it
		var was *apiextensionsv1.CustomResourceValidation
		if fromOldClient {
			was = restore(v, stored.Spec.Versions)
		}
		if preserving && !spec.PreserveUnknownFields {
			v.Schema = keepingFields(v.Schema, was)
		}
	}
	return &crd, nil
}

func (c converter) move(from, to runtime.Object) error {
	var internal apiextensions.CustomResourceDefinition
	c.scheme.Default(from)
	if err := c.scheme.Convert(from, &internal, nil); err != nil {
		return err
	}
	return c.scheme.Convert(&internal, to, nil)
}

// restore gives v what an old client cannot have sent, and returns the stored schema that v's descends from.
func restore(v *version, stored []version) *apiextensionsv1.CustomResourceValidation {
	// What all versions have in common, the client saw at the top of spec, and left out on purpose.
	sameSchema := shared(stored, func(v version) *apiextensionsv1.CustomResourceValidation { return v.Schema })
	i := slices.IndexFunc(stored, func(old version) bool { return old.Name == v.Name })
	if i < 0 {
		if sameSchema && len(stored) > 0 {
			return stored[0].Schema
		}
		return nil
	}
	old := stored[i]
	if v.Schema == nil && (!sameSchema || !expressible(old.Schema)) {
		v.Schema = old.Schema.DeepCopy()
	}
	if v.Subresources == nil && !shared(stored, func(v version) *apiextensionsv1.CustomResourceSubresources { return v.Subresources }) {
		v.Subresources = old.Subresources
	}
	if len(v.AdditionalPrinterColumns) == 0 && !shared(stored, func(v version) []apiextensionsv1.CustomResourceColumnDefinition { return v.AdditionalPrinterColumns }) {
		v.AdditionalPrinterColumns = old.AdditionalPrinterColumns
	}
	if len(v.SelectableFields) == 0 {
		v.SelectableFields = old.SelectableFields
	}
	if !v.Deprecated {
		v.Deprecated, v.DeprecationWarning = old.Deprecated, old.DeprecationWarning
	}
	return old.Schema
}

func shared[T any](versions []version, field func(version) T) bool {
	return !slices.ContainsFunc(versions, func(v version) bool { return !equality.Semantic.DeepEqual(field(v), field(versions[0])) })
}
