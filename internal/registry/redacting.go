package registry

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metainternalversion "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"
	genericregistry "k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/registry/rest"

	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/redact"
	"github.com/fleetgate/fleetgate/internal/restriction"
)

// redactingStore hides the credentials in the objects that it returns from callers who may not see them.
// That covers tables and every other format, which are made from those objects. Create needs no
// redaction, since it returns only what its caller sent.
type redactingStore struct {
	*genericregistry.Store
	authorizer authorizer.UnconditionalAuthorizer
}

func seesLogins(caller user.Info) bool {
	return member.IsAdministrator(caller) && !restriction.Of(caller).Any()
}

// forCaller returns an object as the caller may see it. A proxy's login is a credential, so it is for
// those who may get every Secret.
func (s redactingStore) forCaller(ctx context.Context, object runtime.Object) (runtime.Object, error) {
	caller, known := request.UserFrom(ctx)
	if seesLogins(caller) {
		return object, nil
	}
	redacted := redact.Object(object)
	if redacted == object || !known {
		return redacted, nil
	}
	decision, _, err := s.authorizer.Authorize(ctx, authorizer.AttributesRecord{
		User: caller, Verb: "get", ResourceRequest: true, APIVersion: "v1", Resource: "secrets",
	})
	switch {
	case decision == authorizer.DecisionAllow:
		return object, nil
	case err != nil: // a controller that needs the login would go on with the wrong one
		return nil, apistatus.Unavailable("the hub has not said whether you may see a proxy's login; try again: %v", err)
	}
	return redacted, nil
}

// writeResult returns the result of a write as the caller may see it. The write has succeeded, so
// if the hub does not answer, the result is redacted and is not an error.
func (s redactingStore) writeResult(ctx context.Context, object runtime.Object) runtime.Object {
	if shown, err := s.forCaller(ctx, object); err == nil {
		return shown
	}
	return redact.Object(object)
}

func (s redactingStore) Get(ctx context.Context, name string, options *metav1.GetOptions) (runtime.Object, error) {
	object, err := s.Store.Get(ctx, name, options)
	if err != nil {
		return nil, err
	}
	return s.forCaller(ctx, object)
}

func (s redactingStore) List(ctx context.Context, options *metainternalversion.ListOptions) (runtime.Object, error) {
	list, err := s.Store.List(ctx, options)
	if err != nil {
		return nil, err
	}
	return s.forCaller(ctx, list)
}

func (s redactingStore) Watch(ctx context.Context, options *metainternalversion.ListOptions) (watch.Interface, error) {
	source, err := s.Store.Watch(ctx, options)
	if caller, _ := request.UserFrom(ctx); err != nil || seesLogins(caller) {
		return source, err
	}
	events := make(chan watch.Event)
	out := watch.NewProxyWatcher(events)
	go func() { // ends with out.Stop, which the request's handler calls
		defer close(events)
		defer source.Stop()
		for {
			var event watch.Event
			select {
			case event = <-source.ResultChan():
			case <-out.StopChan():
			}
			if event.Object == nil {
				return
			}
			var err error
			event.Object, err = s.forCaller(ctx, event.Object)
			if err != nil {
				return // the client resumes from the last event that it got
			}
			select {
			case events <- event:
			case <-out.StopChan():
				return
			}
		}
	}()
	return out, nil
}

func (s redactingStore) Update(ctx context.Context, name string, update rest.UpdatedObjectInfo, onCreate rest.ValidateObjectFunc,
	onUpdate rest.ValidateObjectUpdateFunc, mayCreate bool, options *metav1.UpdateOptions,
) (runtime.Object, bool, error) {
	object, created, err := s.Store.Update(ctx, name, redactingUpdate{update, s}, onCreate, onUpdate, mayCreate, options)
	if err != nil {
		return nil, false, redact.PatchError(err)
	}
	return s.writeResult(ctx, object), created, nil
}

// redactingUpdate applies a change to what its caller may see, so that no patch can test or copy a login,
// and then puts the logins back.
type redactingUpdate struct {
	rest.UpdatedObjectInfo
	store redactingStore
}

func (u redactingUpdate) UpdatedObject(ctx context.Context, stored runtime.Object) (runtime.Object, error) {
	shown, err := u.store.forCaller(ctx, stored)
	if err != nil {
		return nil, err
	}
	updated, err := u.UpdatedObjectInfo.UpdatedObject(ctx, shown)
	// One who may see the logins can send the redacted form too. That must neither conflict with the
	// managers of those fields nor take the fields from them.
	if redacted := redact.Object(stored); shown == stored && redacted != stored && (apierrors.IsConflict(err) || redact.IsRedacted(updated)) {
		if again, failed := u.UpdatedObjectInfo.UpdatedObject(ctx, redacted); failed == nil {
			updated, err = again, nil
		}
	}
	if err == nil {
		redact.Restore(updated, stored)
	}
	return updated, err
}

func (s redactingStore) Delete(ctx context.Context, name string, check rest.ValidateObjectFunc, options *metav1.DeleteOptions) (runtime.Object, bool, error) {
	object, gone, err := s.Store.Delete(ctx, name, check, options)
	if err != nil {
		return nil, false, err
	}
	return s.writeResult(ctx, object), gone, nil
}

func (s redactingStore) DeleteCollection(ctx context.Context, check rest.ValidateObjectFunc, options *metav1.DeleteOptions, selection *metainternalversion.ListOptions) (runtime.Object, error) {
	list, err := s.Store.DeleteCollection(ctx, check, options, selection)
	if err != nil {
		return nil, err
	}
	return s.writeResult(ctx, list), nil
}
