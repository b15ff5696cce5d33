package bcs

import (
	"encoding/json"
	"net/http"
	"net/url"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1beta1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// serveDefinitions serves a request for CustomResourceDefinitions, converted both ways.
func (c *call) serveDefinitions() (err error) {
	var body []byte
	switch method, named := c.req.Method, len(c.info.Parts) > 1; {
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
	r, err := c.exchange(c.req.Method, c.inner, body)
	if err != nil {
		return err
	}
	if r.body, err = c.replyAsV4(r.body); err != nil {
		return c.badReply(err)
	}
	c.write(r)
	return nil
}

// readDefinition returns the request's definition as v1.
func (c *call) readDefinition() ([]byte, error) {
	body, err := c.readBody()
	if err != nil {
		return nil, err
	}
	sent, err := decodeV4(body)
	if err != nil {
		return nil, err
	}
	var stored *apiextensionsv1.CustomResourceDefinition
	if c.req.Method == http.MethodPut {
		// The update carries a version, so the member refuses it if this one is replaced meanwhile.
		r, err := c.exchange(http.MethodGet, &url.URL{Path: c.inner.Path}, nil)
		if err != nil {
			return nil, err
		}
		if err := json.Unmarshal(r.body, &stored); err != nil {
			return nil, c.badReply(err)
		}
	}
	crd, err := c.convert.toV1(sent, stored)
	if err != nil {
		return nil, badRequest("the definition cannot be converted: %v", err)
	}
	return json.Marshal(crd)
}

// replyAsV4 converts a definition or a list of them. A Status stays as it is.
func (c *call) replyAsV4(body []byte) ([]byte, error) {
	var either struct {
		apiextensionsv1.CustomResourceDefinition
		Items []apiextensionsv1.CustomResourceDefinition `json:"items"`
	}
	var head struct {
		Kind     string          `json:"kind"`
		Metadata metav1.ListMeta `json:"metadata"`
	}
	if err := json.Unmarshal(body, &head); err != nil || head.Kind == "Status" {
		return body, err
	}
	if err := json.Unmarshal(body, &either); err != nil {
		return nil, err
	}
	if head.Kind == definitionKind {
		crd, err := c.convert.toV4(&either.CustomResourceDefinition)
		if err != nil {
			return nil, err
		}
		return json.Marshal(crd)
	}
	list := v1beta1.CustomResourceDefinitionList{
		TypeMeta: metav1.TypeMeta{APIVersion: apiVersion, Kind: definitionKind + "List"}, ListMeta: head.Metadata,
		Items: make([]v1beta1.CustomResourceDefinition, len(either.Items)),
	}
	for i := range either.Items {
		crd, err := c.convert.toV4(&either.Items[i])
		if err != nil {
			return nil, err
		}
		list.Items[i] = *crd
	}
	return json.Marshal(&list)
}
