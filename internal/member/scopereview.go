package member

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"

	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/request"
	clientscheme "k8s.io/client-go/kubernetes/scheme"

	"github.com/fleetgate/fleetgate/internal/apistatus"
)

const (
	accessReviews, rulesReviews = "selfsubjectaccessreviews", "selfsubjectrulesreviews"
	// maxQuestionBytes bounds a review that is decoded here. A real one has a few hundred bytes.
	maxQuestionBytes = 16 << 10
)

// answerReview answers a caller's review of something that the gateway refuses, and to which the member might say yes: what is
// outside the scope and, if a client has passed the review, what its read-only credential forbids. It returns nil for
// any other request, which can then still be sent.
func (c *Conn) answerReview(m *message, a attributes, passed bool) (*http.Response, error) {
	readOnly := passed && a.restriction.ReadOnly
	if c.scope == nil && !readOnly || a.caller == nil || a.budgeted || m.body == nil || a.Verb != "create" || a.APIGroup != authorizationv1.GroupName || !reviewsCaller(a.RequestInfo) {
		return nil, nil
	}
	review, err := m.peekReview()
	if err != nil {
		return nil, err
	}
	var refusal error
	switch review := review.(type) {
	case *authorizationv1.SelfSubjectAccessReview:
		if readOnly {
			refusal = Restricts(a.restriction, review.Spec)
		}
		if refusal == nil && c.scope != nil {
			refusal = c.judgeQuestion(review.Spec)
		}
		if refusal != nil {
			review.Status = authorizationv1.SubjectAccessReviewStatus{Denied: true, Reason: refusal.Error()}
		}
	case *authorizationv1.SelfSubjectRulesReview:
		if namespace := review.Spec.Namespace; namespace != "" && c.scope != nil && !c.scope.Has(namespace) {
			refusal = c.scope.Refusal(c.name, Resource{Namespaced: true}, namespace)
			review.Status = authorizationv1.SubjectRulesReviewStatus{
				ResourceRules: []authorizationv1.ResourceRule{}, NonResourceRules: []authorizationv1.NonResourceRule{},
				Incomplete: c.scope.ClusterResources, EvaluationError: refusal.Error(),
			}
		}
	}
	if refusal == nil {
		return nil, nil
	}
	body, _ := json.Marshal(review) // a review always encodes
	return &http.Response{
		StatusCode: http.StatusCreated, Header: http.Header{"Content-Type": {runtime.ContentTypeJSON}},
		Body: io.NopCloser(bytes.NewReader(body)), ContentLength: int64(len(body)),
	}, nil
}

// infoOf returns the request that an access review is about, or nil if it names none.
func infoOf(spec authorizationv1.SelfSubjectAccessReviewSpec) *request.RequestInfo {
	if asked := spec.NonResourceAttributes; asked != nil {
		return &request.RequestInfo{Verb: asked.Verb, Path: asked.Path}
	}
	asked := spec.ResourceAttributes
	if asked == nil {
		return nil
	}
	return &request.RequestInfo{
		IsResourceRequest: true, Verb: asked.Verb, APIGroup: asked.Group, APIVersion: asked.Version,
		Resource: asked.Resource, Subresource: asked.Subresource, Namespace: asked.Namespace, Name: asked.Name,
	}
}

// judgeQuestion is judgeScope for the request that an access review is about.
func (c *Conn) judgeQuestion(spec authorizationv1.SelfSubjectAccessReviewSpec) error {
	info := infoOf(spec)
	if info == nil {
		return nil // the member says what is missing
	} else if !info.IsResourceRequest {
		return c.judgeScope(info, false)
	}
	// kubectl names its current namespace even for a type that has none.
	if r, known := c.apis().findAnyVersion(schema.GroupVersionResource{Group: info.APIGroup, Resource: info.Resource}); known && !r.Namespaced {
		info.Namespace = ""
	}
	if info.Resource == "*" && info.Namespace == "" {
		return c.scope.Refusal(c.name, Resource{GVR: schema.GroupVersionResource{Resource: "*"}, Namespaced: true}, "")
	}
	return c.judgeScope(info, false)
}

// peekReview decodes the body of an access review or a rules review, and leaves it to be sent.
func (m *message) peekReview() (runtime.Object, error) {
	body, err := readAll(m.body, maxQuestionBytes)
	m.discard()
	m.body = io.NopCloser(bytes.NewReader(body))
	kind := authorizationv1.SchemeGroupVersion.WithKind("SelfSubjectAccessReview")
	if m.info.Resource == rulesReviews {
		kind.Kind = "SelfSubjectRulesReview"
	}
	var review runtime.Object
	if err == nil {
		review, _, err = clientscheme.Codecs.UniversalDeserializer().Decode(body, &kind, nil)
	}
	if err != nil {
		return nil, apistatus.BadRequest("the body is not a %s of at most %d bytes", kind.Kind, maxQuestionBytes)
	}

	review.GetObjectKind().SetGroupVersionKind(kind)
	return review, nil
}
