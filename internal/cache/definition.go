package cache

import (
	"context"
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/object"
)

const crdGroup = "apiextensions.k8s.io"

// aggregated reports whether a server other than the member's API server has the type, or may have it.
func (src *source) aggregated() bool {
	return src.member.Link.State().APIs.Aggregates(src.typ.Resource.GVR.GroupVersion())
}

// custom reports whether the type should have a CRD.
func (src *source) custom() bool {
	group := src.typ.Resource.GVR.Group
	return !scheme.Scheme.IsGroupRegistered(group) && group != crdGroup && group != "apiregistration.k8s.io" && !src.aggregated()
}

func (t *Type) definitionRequest(accept string) member.Request {
	return member.Request{
		AsGateway: true, Budgeted: true, Accept: accept, Name: t.Resource.GVR.GroupResource().String(),
		Resource: schema.GroupVersionResource{Group: crdGroup, Version: "v1", Resource: "customresourcedefinitions"},
	}
}

// readDefinition returns the identity of the type's CRD, as Position.Definition holds it.
func (src *source) readDefinition(ctx context.Context) (string, error) {
	var crd metav1.PartialObjectMetadata
	if err := readJSON(ctx, src.conn.Load(), src.typ.definitionRequest(object.MetadataAccept), listInterval, src.typ.cache.opts.MaxObjectBytes, &crd); err != nil {
		return "", err
	}
	if crd.UID == "" {
		return "", errUnreadable
	}
	return fmt.Sprintf("%.64s/%d", crd.UID, crd.Generation), nil
}

// checkDefinition returns a relistError unless the CRD is still the one under which the objects were listed.
// Another one can change their defaults and their columns, and leave their metadata as it is.
func (src *source) checkDefinition(ctx context.Context, listedUnder string) error {
	switch current, err := src.readDefinition(ctx); {
	case isOverload(err), ctx.Err() != nil:
		return err
	case err != nil:
		return relistError{fmt.Errorf("read the type's CRD: %s", err.Error())} // not wrapped, as a 403 or 404 is not the type's
	case current != listedUnder:
		return relistError{errors.New("the type's CRD has changed")}
	}
	return nil
}

// datePaths reads the paths of the type's date columns from its CRD. It returns none if the CRD
// cannot be read. A column whose path is not otherwise known then keeps the member's text.
func (src *source) datePaths(ctx context.Context) map[string]string {
	var crd struct {
		Spec struct {
			Versions []struct {
				Name                     string
				AdditionalPrinterColumns []struct{ Name, Type, JSONPath string }
			}
		}
	}
	if err := readJSON(ctx, src.conn.Load(), src.typ.definitionRequest(""), stallTimeout, src.typ.cache.opts.MaxObjectBytes, &crd); err != nil {
		return nil
	}
	paths, seen := map[string]string{}, map[string]int{}
	for _, version := range crd.Spec.Versions {
		for _, column := range version.AdditionalPrinterColumns {
			if version.Name == src.typ.Resource.GVR.Version && column.Type == "date" {
				paths[object.DateKey(column.Name, seen[column.Name])] = column.JSONPath
				seen[column.Name]++
			}
		}
	}
	return paths
}
