package cachetest

import (
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/fleetgate/fleetgate/internal/member"
)

// objectKey has no API version: all versions of a resource show the same objects.
type objectKey struct {
	resource        schema.GroupResource
	namespace, name string
}

// stored is one state of an object. It is never changed.
type stored struct {
	key objectKey
	*unstructured.Unstructured
}

// as returns the object in one API version.
func (s stored) as(r member.Resource) map[string]any {
	shown := maps.Clone(s.Object)
	shown["apiVersion"], shown["kind"] = r.GVR.GroupVersion().String(), r.Kind
	return shown
}

// Put creates or replaces an object, and returns its resource version. The content is nil, or any
// value whose JSON is an object. Its name, namespace, UID and version are filled in.
func (m *Member) Put(r member.Resource, namespace, name string, content any) (version string) {
	object := &unstructured.Unstructured{}
	if err := json.Unmarshal(mustMarshal(content), &object.Object); err != nil {
		panic(err)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.putLocked(stored{objectKey{r.GVR.GroupResource(), namespace, name}, object}).GetResourceVersion()
}

// Delete removes an object and returns its UID, which is empty if there was none.
func (m *Member) Delete(r member.Resource, namespace, name string) types.UID {
	m.mu.Lock()
	defer m.mu.Unlock()
	old, ok := m.objects[objectKey{r.GVR.GroupResource(), namespace, name}]
	if !ok {
		return ""
	}
	return m.deleteLocked(old).GetUID()
}

func (m *Member) putLocked(s stored) stored {
	kind, uid := watch.Added, uuid.NewUUID()
	if old, ok := m.objects[s.key]; ok {
		kind, uid = watch.Modified, old.GetUID()
	}
	s.SetNamespace(s.key.namespace)
	s.SetName(s.key.name)
	s.SetUID(uid)
	m.recordLocked(kind, s)
	m.objects[s.key] = s
	return s
}

func (m *Member) deleteLocked(old stored) stored {
	final := stored{old.key, old.DeepCopy()}
	m.recordLocked(watch.Deleted, final)
	delete(m.objects, old.key)
	return final
}

func (m *Member) serveObjects(r Request) *http.Response {
	body := &unstructured.Unstructured{}
	if r.Verb == "create" || r.Verb == "update" {
		if err := json.NewDecoder(r.HTTP.Body).Decode(&body.Object); err != nil {
			return failure(apierrors.NewBadRequest(err.Error()))
		}
		r.Name = body.GetName()
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	at := slices.IndexFunc(m.served, func(served member.Resource) bool { return served.GVR == r.groupResource().WithVersion(r.APIVersion) })
	if at < 0 || r.Subresource != "" {
		return failure(apierrors.NewNotFound(r.groupResource(), r.Name))
	}
	resource, key := m.served[at], objectKey{r.groupResource(), r.Namespace, r.Name}
	if !resource.Namespaced {
		key.namespace = ""
	}
	old, exists := m.objects[key]
	switch {
	case !slices.Contains(resource.Verbs, r.Verb), r.HTTP.URL.Query().Has("dryRun"):
		return failure(apierrors.NewMethodNotSupported(key.resource, r.Verb))
	case r.Verb == "list", r.Verb == "watch":
		selects, err := selector(r)
		if err != nil {
			return failure(apierrors.NewBadRequest(err.Error()))
		}
		if r.Verb == "watch" {
			return m.watchLocked(r, resource, selects)
		}
		return m.listLocked(r, resource, selects)
	case r.Verb == "create" && exists:
		return failure(apierrors.NewAlreadyExists(key.resource, key.name))
	case r.Verb == "create":
		return Reply(http.StatusCreated, m.putLocked(stored{key, body}).as(resource))
	case !exists:
		return failure(apierrors.NewNotFound(key.resource, key.name))
	case r.Verb == "delete":
		return Reply(http.StatusOK, m.deleteLocked(old).as(resource))
	case r.Verb == "get":
		return Reply(http.StatusOK, old.as(resource))
	case body.GetResourceVersion() != "" && body.GetResourceVersion() != old.GetResourceVersion():
		return failure(apierrors.NewConflict(key.resource, key.name, errors.New("the object has been modified")))
	}
	return Reply(http.StatusOK, m.putLocked(stored{key, body}).as(resource))
}

// selector returns the test for the objects of a list or watch. It knows the fields of every type: name and namespace.
func selector(r Request) (func(stored) bool, error) {
	query := r.HTTP.URL.Query()
	byLabel, labelErr := labels.Parse(query.Get("labelSelector"))
	byField, fieldErr := fields.ParseSelector(query.Get("fieldSelector"))
	return func(s stored) bool {
		return s.key.resource == r.groupResource() && (r.Namespace == "" || s.key.namespace == r.Namespace) &&
			byLabel.Matches(labels.Set(s.GetLabels())) &&
			byField.Matches(fields.Set{"metadata.name": s.key.name, "metadata.namespace": s.key.namespace})
	}, errors.Join(labelErr, fieldErr)
}

// listLocked serves all pages as of the first. The token in the error of an expired page names no version.
func (m *Member) listLocked(r Request, resource member.Resource, selects func(stored) bool) *http.Response {
	query := r.HTTP.URL.Query()
	limit, _ := strconv.Atoi(query.Get("limit"))
	version, after, continued := strings.Cut(query.Get("continue"), " ")
	if !continued || version == "" {
		version = m.versionLocked()
	}
	if eventsUpTo(version) < m.compacted {
		expired := apierrors.NewResourceExpired("the continue token is too old")
		expired.ErrStatus.Continue = " " + after
		return failure(expired)
	}
	found := map[string]stored{}
	for key, s := range m.objectsAtLocked(eventsUpTo(version)) {
		if place := key.namespace + "/" + key.name; place > after && selects(s) {
			found[place] = s
		}
	}
	places, meta := slices.Sorted(maps.Keys(found)), metav1.ListMeta{ResourceVersion: version}
	if limit > 0 && len(places) > limit {
		places, meta.Continue = places[:limit], version+" "+places[limit-1]
	}
	items := []map[string]any{}
	for _, place := range places {
		items = append(items, found[place].as(resource))
	}
	return Reply(http.StatusOK, struct {
		metav1.TypeMeta
		Metadata metav1.ListMeta  `json:"metadata"`
		Items    []map[string]any `json:"items"`
	}{metav1.TypeMeta{APIVersion: resource.GVR.GroupVersion().String(), Kind: resource.Kind + "List"}, meta, items})
}
