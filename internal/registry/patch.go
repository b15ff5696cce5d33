package registry

import (
	"context"
	"errors"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	genericregistry "k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/registry/rest"
)

// discreetStore is the store of a kind that can hold credentials.
type discreetStore struct{ *genericregistry.Store }

func (s discreetStore) Update(ctx context.Context, name string, update rest.UpdatedObjectInfo, onCreate rest.ValidateObjectFunc,
	onUpdate rest.ValidateObjectUpdateFunc, mayCreate bool, options *metav1.UpdateOptions,
) (runtime.Object, bool, error) {
	object, created, err := s.Store.Update(ctx, name, update, onCreate, onUpdate, mayCreate, options)
	return object, created, withoutPatched(err)
}

// withoutPatched takes the object out of the library's refusal of a patch, which quotes it whole.
func withoutPatched(err error) error {
	refusal, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok || refusal.ErrStatus.Details == nil {
		return err
	}
	status := refusal.ErrStatus.DeepCopy()
	for i, cause := range status.Details.Causes {
		quoted, notQuoted := strconv.QuotedPrefix(strings.TrimPrefix(cause.Message, "Invalid value: "))
		if cause.Field == "patch" && notQuoted == nil {
			status.Details.Causes[i].Message = strings.Replace(cause.Message, quoted+": ", "", 1)
			status.Message = strings.Replace(status.Message, quoted+": ", "", 1)
			err = &apierrors.StatusError{ErrStatus: *status}
		}
	}
	return err
}
