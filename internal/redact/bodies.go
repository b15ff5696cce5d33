package redact

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	auditinternal "k8s.io/apiserver/pkg/apis/audit"

	"github.com/fleetgate/fleetgate/api/fleet"
)

// AuditEvent returns a copy of event without the bodies that may hold a credential: those of Secrets, of
// Clusters with a login, and all of a member's, since any of its types may hold one.
func AuditEvent(event *auditinternal.Event) *auditinternal.Event {
	out := *event
	_, ofMember := event.Annotations[fleet.ClusterLabel]
	secret := event.ObjectRef != nil && event.ObjectRef.Resource == "secrets"
	isPatch := event.Verb == "patch" // is recorded as it was sent, in any syntax and even if it is invalid
	for _, body := range []**runtime.Unknown{&out.RequestObject, &out.ResponseObject} {
		if *body != nil && (ofMember || secret || MayHoldLogin((*body).Raw) || isPatch && bytes.Contains((*body).Raw, []byte("proxyURL"))) {
			*body = nil
		}
	}
	return &out
}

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

// Secrets hides the values of Secrets that are shown side by side. A value shows as its place among
// the distinct values of its key: unlike a hash, that gives nothing to test guesses against. The zero value is ready.
type Secrets struct{ seen map[[2]string][]string }

// Hide changes a Secret that was decoded from JSON.
func (s *Secrets) Hide(secret map[string]any) {
	if s.seen == nil {
		s.seen = map[[2]string][]string{}
	}
	replaceValues(secret, func(id [2]string, value string) string {
		if !slices.Contains(s.seen[id], value) {
			s.seen[id] = append(s.seen[id], value)
		}
		return fmt.Sprintf("(hidden value %d)", slices.Index(s.seen[id], value)+1)
	})
}

// Secret is Secrets.Hide for one that is shown alone, whose values must not look equal to those of another.
func Secret(secret map[string]any) {
	replaceValues(secret, func([2]string, string) string { return "(hidden)" })
}

// replaceValues covers annotations too, since deployment tools keep copies of the whole Secret there. An id is a section and a key.
func replaceValues(secret map[string]any, replace func(id [2]string, value string) string) {
	metadata, _ := secret["metadata"].(map[string]any)
	for section, content := range map[string]any{"data": secret["data"], "stringData": secret["stringData"], "annotations": metadata["annotations"]} {
		values, _ := content.(map[string]any)
		for key := range values {
			values[key] = replace([2]string{section, key}, fmt.Sprint(values[key]))
		}
	}
}
