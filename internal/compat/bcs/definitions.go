package bcs

import (
	"encoding/json"
	"net/http"

	authorizationv1 "k8s.io/api/authorization/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"

	"github.com/fleetgate/fleetgate/internal/access"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/budget"
	"github.com/fleetgate/fleetgate/internal/budget/decoding"
	"github.com/fleetgate/fleetgate/internal/member"
)

var definitions = apiextensionsv1.SchemeGroupVersion.WithResource("customresourcedefinitions")

// forms is how many Go types a definition goes through: v4, the internal one and v1.
const forms = 3

// formCost returns the memory that one form of a definition takes.
func formCost(text []byte) int64 {
	return decoding.JSON(text, decoding.Weights{Object: 900, Value: 32, Byte: 2})
}

// serveDefinitions serves a request for CustomResourceDefinitions, converted both ways.
func (c *call) serveDefinitions() (err error) {
	var body []byte
	switch method, named := c.req.Method, len(c.info.Parts) > 1; {
	case method == http.MethodGet && !named:
		return c.listDefinitions()
	case method == http.MethodGet:
	case method == http.MethodDelete && named:
		body, err = c.readBody()
	case method == http.MethodPost && !named, method == http.MethodPut && named:
		body, err = c.readDefinition()
	default:
		err = c.methodNotAllowed()
	}
	if err != nil {
		return err
	}
	r, err := c.send(c.passthrough(body))
	if err != nil {
		return err
	}
	var head metav1.TypeMeta
	err = json.Unmarshal(r.body, &head)
	if err == nil && head.Kind != "Status" {
		r.body, err = c.asV4(r.body)
	}
	if err != nil {
		return c.badReply(err)
	}
	c.write(r)
	return nil
}

// checkRight refuses a write that the member says it would refuse. The member still authorizes any other.
func (c *call) checkRight() error {
	if member.IsAdministrator(c.caller) {
		return nil
	}
	asked := &authorizationv1.ResourceAttributes{
		Verb: c.info.Verb, Group: apiextensionsv1.GroupName, Version: "v1", Resource: definitions.Resource, Subresource: c.info.Subresource, Name: c.info.Name,
	}
	status, err := access.ReviewAccess(c.req.Context(), c.state.Conn, c.caller, authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: asked})
	if err != nil || status.Allowed || status.EvaluationError != "" {
		return nil
	}
	return responsewriters.ForbiddenStatusError(authorizer.AttributesRecord{
		User: c.caller, ResourceRequest: true, Verb: asked.Verb, APIGroup: asked.Group, Resource: asked.Resource, Subresource: asked.Subresource, Name: asked.Name,
	}, status.Reason)
}

// readDefinition returns the request's definition as v1.
func (c *call) readDefinition() ([]byte, error) {
	body, err := c.readBody()
	if err != nil {
		return nil, err
	}
	if err := c.checkRight(); err != nil {
		return nil, err
	}
	var held int64
	defer func() { budget.From(c.req.Context()).Release(held) }()
	reserve := func(cost int64) error {
		err := decoding.Reserve(c.req, cost)
		if err == nil {
			held += cost
		}
		return err
	}
	cost := formCost(body)
	if err := reserve(forms * cost); err != nil {
		return nil, err
	}
	sent, err := decodeV4(body)
	if err != nil {
		return nil, err
	}
	// In v1, each version has a copy of what v4 states once.
	spec, copies := &sent.Spec, int64(max(len(sent.Spec.Versions)-1, 0))
	if spec.Validation != nil || spec.Subresources != nil || len(spec.AdditionalPrinterColumns)+len(spec.SelectableFields) > 0 {
		if err := reserve(copies * cost); err != nil {
			return nil, err
		}
	}
	var stored *apiextensionsv1.CustomResourceDefinition
	if c.req.Method == http.MethodPut {
		// The update carries a version, so the member refuses it if this one is replaced meanwhile.
		r, err := c.send(c.request("get", definitions, c.info.Name))
		if err == nil {
			err = reserve(formCost(r.body))
		}
		if err != nil {
			return nil, err
		}
		stored = &apiextensionsv1.CustomResourceDefinition{}
		if err := json.Unmarshal(r.body, stored); err != nil {
			return nil, c.badReply(err)
		}
		// A version that the update adds or repeats may get a copy of a stored schema.
		if had := int64(max(len(stored.Spec.Versions), 1)); copies >= had {
			if err := reserve((copies + 1 - had) * formCost(r.body) / had); err != nil {
				return nil, err
			}
		}
	}
	crd, err := c.convert.toV1(sent, stored)
	if err != nil {
		return nil, apistatus.BadRequest("the definition cannot be converted: %v", err)
	}
	return json.Marshal(crd)
}

// asV4 converts one of the member's definitions.
func (c *call) asV4(text []byte) ([]byte, error) {
	account, cost := budget.From(c.req.Context()), forms*formCost(text)
	if err := account.Reserve(c.req.Context(), cost); err != nil {
		return nil, err
	}
	defer account.Release(cost)
	var stored apiextensionsv1.CustomResourceDefinition
	if err := json.Unmarshal(text, &stored); err != nil {
		return nil, err
	}
	crd, err := c.convert.toV4(&stored)
	if err != nil {
		return nil, err
	}
	return json.Marshal(crd)
}
