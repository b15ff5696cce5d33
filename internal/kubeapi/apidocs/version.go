package apidocs

import (
	"net/http"
	"runtime"
	"strings"

	utilversion "k8s.io/apimachinery/pkg/util/version"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	baseversion "k8s.io/component-base/version"

	"github.com/fleetgate/fleetgate/internal/member"
)

func serveVersion(w http.ResponseWriter, members []*member.Member) {
	versions := make([]*version.Info, len(members))
	for i, m := range members {
		versions[i] = m.State().Version
	}
	responsewriters.WriteRawJSON(http.StatusOK, oldestVersion(versions), w)
}

// oldestVersion keeps clients from assuming more than all members have. If no version is known it
// returns that of the Kubernetes libraries in the gateway.
func oldestVersion(versions []*version.Info) *version.Info {
	var oldest *version.Info
	var lowest *utilversion.Version
	for _, info := range versions {
		if v := parseVersion(info); v != nil && (lowest == nil || v.LessThan(lowest)) {
			oldest, lowest = info, v
		}
	}
	if oldest != nil {
		return oldest
	}
	major, minor, _ := strings.Cut(baseversion.DefaultKubeBinaryVersion, ".")
	return &version.Info{
		Major: major, Minor: minor, GitVersion: "v" + baseversion.DefaultKubeBinaryVersion + ".0",
		GoVersion: runtime.Version(), Compiler: runtime.Compiler, Platform: runtime.GOOS + "/" + runtime.GOARCH,
	}
}

// parseVersion returns nil for a version that is unknown or unreadable.
func parseVersion(info *version.Info) *utilversion.Version {
	if info == nil {
		return nil
	}
	v, _ := utilversion.ParseGeneric(info.GitVersion) // nil with an error
	return v
}
