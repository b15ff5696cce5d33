package redact

import (
	"errors"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// PatchError takes the object out of an API server's refusal of a patch, which quotes it whole.
func PatchError(err error) error {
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
