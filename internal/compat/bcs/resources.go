package bcs

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/route"
)

const (
	maxDefined = 4096
	definedTTL = time.Minute
)

// serveResources forwards a request for a custom resource.
func (c *call) serveResources() (err error) {
	info := c.info
	if !info.IsResourceRequest || info.Resource == "" || info.Verb == "proxy" || len(info.Parts) > 3 || !slices.Contains([]string{"", "status", "scale"}, info.Subresource) {
		return apistatus.NotFound("the path names no custom resource; write customresources/GROUP/VERSION[/namespaces/NAMESPACE]/PLURAL[/NAME]")
	}
	if info.Namespace != "" && len(validation.IsDNS1123Label(info.Namespace)) > 0 {
		return apistatus.BadRequest("%.200q cannot be the name of a namespace", info.Namespace)
	}
	var body []byte
	switch c.req.Method {
	case http.MethodGet:
	case http.MethodDelete:
		body, err = c.readBody()
	case http.MethodPost, http.MethodPut:
		if body, err = c.readBody(); err == nil {
			err = checkNamespace(body, info.Namespace)
		}
	default:
		err = c.methodNotAllowed()
	}
	if err == nil {
		err = c.checkDefined()
	}
	if err != nil {
		return err
	}
	if c.req.Method == http.MethodGet {
		c.Proxy.Forward(c.w, c.req, c.member, c.inner, c.caller)
		return nil
	}
	r, err := c.send(c.passthrough(body))
	if c.req.Method == http.MethodPost && c.lacksNamespace(err) && !c.inner.Query().Has("dryRun") {
		// The member has refused the create for this alone so far, so nothing is written twice.
		if err = c.createNamespace(); err == nil {
			r, err = c.send(c.passthrough(body))
		}
	}
	if err == nil {
		c.write(r)
	}
	return err
}

// checkNamespace accepts a body that has the namespace of the URL, or leaves it out.
func checkNamespace(body []byte, inURL string) error {
	var object struct {
		Metadata struct {
			Namespace json.RawMessage `json:"namespace"`
		} `json:"metadata"`
	}
	if utiljson.Unmarshal(body, &object) != nil {
		return apistatus.BadRequest("metadata is not a JSON object")
	}
	raw := object.Metadata.Namespace
	var inBody string
	switch {
	case raw == nil:
	case json.Unmarshal(raw, &inBody) != nil || inBody == "":
		return apistatus.BadRequest("metadata.namespace is empty or not a string; name the URL's namespace, or leave it out")
	case inBody != inURL:
		return apistatus.BadRequest("metadata.namespace is %.200q, but the URL's namespace is %q; make them the same", inBody, inURL)
	}
	return nil
}

type definedType struct {
	cluster types.UID
	name    string
}

// checkDefined refuses a type that no CustomResourceDefinition defines.
func (c *call) checkDefined() error {
	group := c.info.APIGroup
	key := definedType{c.state.Cluster.UID, c.info.Resource + "." + group}
	if _, known := c.defined.Get(key); known {
		return nil
	}
	absent := apistatus.NotFound("the custom resource definition %.200q was not found in cluster %q; for other types use /clusters/%[2]s", key.name, c.member.Name())
	// A definition can be made in a built-in group, where the built-in type would answer in its place.
	builtIn := scheme.Scheme.IsGroupRegistered(group) || group == apiextensionsv1.GroupName || group == "apiregistration.k8s.io"
	if builtIn || strings.Contains(c.info.Resource, ".") || len(validation.IsDNS1123Subdomain(key.name)) > 0 {
		return absent
	}
	asCaller := c.request("get", definitions, key.name)
	asCaller.Accept = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1, application/json"
	asGateway := asCaller
	asGateway.Caller, asGateway.AsGateway = nil, true
	_, err := c.send(asGateway)
	if err != nil && !apierrors.IsNotFound(err) {
		_, err = c.send(asCaller)
	}
	switch {
	case apierrors.IsNotFound(err):
		return absent
	case err != nil:
		return explained(fmt.Sprintf("check that %s is a custom resource", key.name), err)
	}
	c.defined.Add(key, struct{}{}, definedTTL)
	return nil
}

// lacksNamespace reports whether err is the member's reply that the URL's namespace does not exist.
func (c *call) lacksNamespace(err error) bool {
	if !apierrors.IsNotFound(err) {
		return false
	}
	details := route.Status(err).Details
	return details != nil && details.Group == "" && details.Kind == "namespaces" && details.Name == c.info.Namespace
}

func (c *call) createNamespace() error {
	create := c.request("create", corev1.SchemeGroupVersion.WithResource("namespaces"), "")
	create.Body, _ = json.Marshal(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: c.info.Namespace}}) // a name always encodes
	_, err := c.send(create)
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return explained(fmt.Sprintf("create the missing namespace %q", c.info.Namespace), err)
}
