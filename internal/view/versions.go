package view

import (
	"strconv"

	"k8s.io/apiserver/pkg/storage"

	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/cache/store"
)

// position is where a read starts, by its resource version and its continue token.
type position struct {
	// own is a version that this run of the gateway issued, or zero.
	own int64
	// member is a version that some member issued, or "".
	member string
	// continued says that the read has a token, and memberPages that the token holds one of a member's.
	continued, memberPages bool
}

// parsePosition tells whose version a request carries. One from another run is expired.
func parsePosition(clock *store.Clock, text string) (position, error) {
	if text == "" {
		return position{}, nil
	}
	number, err := strconv.ParseUint(text, 10, 64)
	version := int64(number)
	switch {
	case err != nil:
		return position{}, apistatus.BadRequest("invalid resource version: %.60q is not a version that this server or a cluster gave out; leave it empty to read the latest", text)
	case number == 0:
		return position{}, nil
	case version > 0 && !store.IsGatewayVersion(version):
		return position{member: text}, nil
	case !clock.SameRun(version):
		return position{}, apistatus.Expired("resource version %s is from another replica or an earlier run of the gateway; list again", text)
	case version > clock.Now():
		return position{}, storage.NewTooLargeResourceVersionError(number, uint64(clock.Now()), 1)
	}
	return position{own: version}, nil
}

func formatVersion(version int64) string { return strconv.FormatInt(version, 10) }
