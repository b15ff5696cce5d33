package fleet

import (
	"maps"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metascheme "k8s.io/apimachinery/pkg/apis/meta/internalversion/scheme"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/storage"

	"github.com/fleetgate/fleetgate/internal/cache/store"
)

// listOptions reads the parameters of a list or watch by the rules of an API server.
func (c *call) listOptions() (*internalversion.ListOptions, error) {
	params := maps.Clone(c.params)
	params.Del("labelSelector") // both are in the query already, and may hold the fleet's names
	params.Del("fieldSelector")
	opts := &internalversion.ListOptions{}
	if err := metascheme.ParameterCodec.DecodeParameters(params, metav1.SchemeGroupVersion, opts); err != nil {
		return nil, badRequest("%.300v", err)
	}
	opts.Watch = c.route.Info.Verb == "watch"
	internalversion.SetListOptionsDefaults(opts, true)
	if errs := validation.ValidateListOptions(opts, true); len(errs) > 0 {
		return nil, apierrors.NewInvalid(schema.GroupKind{Group: metav1.GroupName, Kind: "ListOptions"}, "", errs)
	}
	if params.Get("shardSelector") != "" {
		return nil, badRequest("shardSelector is not supported; split the fleet with /only/SELECTOR")
	}
	return opts, nil
}

// position is the resource version of a request.
type position struct {
	// own is a version that this run of the gateway issued, or zero.
	own int64
	// member is a version that some member issued, or "".
	member string
}

// parsePosition tells whose version a request carries. One from another run is expired.
func (c *call) parsePosition(text string) (position, error) {
	if text == "" {
		return position{}, nil
	}
	number, err := strconv.ParseUint(text, 10, 64)
	clock, version := c.cache.Clock(), int64(number)
	switch {
	case err != nil && c.registered():
		// Perhaps one of Karmada's, which a client holds from before a migration and must give up.
		return position{}, expired("resource version %.60q is not one of this server's; list again", text)
	case err != nil:
		return position{}, badRequest("invalid resource version: %.60q is not a version that this server or a cluster gave out; leave it empty to read the latest", text)
	case number == 0:
		return position{}, nil
	case version > 0 && !store.IsGatewayVersion(version):
		return position{member: text}, nil
	case !clock.SameRun(version):
		return position{}, expired("resource version %s is from another replica or an earlier run of the gateway; list again", text)
	case version > clock.Now():
		return position{}, storage.NewTooLargeResourceVersionError(number, uint64(clock.Now()), 1)
	}
	return position{own: version}, nil
}

func errMemberVersion(version string) error {
	return expired("resource version %s is one cluster's own, and this request is not limited to one cluster; list again", version)
}

func formatVersion(version int64) string { return strconv.FormatInt(version, 10) }
