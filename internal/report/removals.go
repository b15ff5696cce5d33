package report

import (
	"fmt"
	"math"
	"reflect"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/version"
	baseversion "k8s.io/component-base/version"
)

// release is the minor number of a release of Kubernetes 1.
type release int

// never is the removal of an API that has none.
const never release = math.MaxInt32

func (r release) String() string { return "1." + strconv.Itoa(int(r)) }

// parseRelease reads 1.36, and also v1.36.2 or v1.36.2-eks-1.
func parseRelease(text string) (release, error) {
	parsed, err := version.Parse(text)
	if err != nil || parsed.Major() != 1 || parsed.Minor() > 999 || !hasOnlyVersion(text, parsed) {
		return 0, fmt.Errorf("%.100q is no release of Kubernetes", text)
	}
	return release(parsed.Minor()), nil
}

// hasOnlyVersion refuses the likes of 1.3x, of which the library reads the start.
func hasOnlyVersion(text string, parsed *version.Version) bool {
	rest, ok := strings.CutPrefix(strings.TrimPrefix(text, "v"), release(parsed.Minor()).String())
	return ok && (rest == "" || len(parsed.Components()) == 3)
}

// libraryRelease is that of the Kubernetes libraries in this program. They know the APIs up to it.
func libraryRelease() release {
	return release(version.MustParse(baseversion.DefaultKubeBinaryVersion).Minor())
}

// removal says when a kind stops being served in one version.
type removal struct {
	// in is never, or the first release without it. Unless exact is set, that may have been any earlier one.
	in    release
	exact bool
	// replacement is an apiVersion, or empty.
	replacement string
	// deprecated is the first release whose API servers count requests for it, or zero if that is not known.
	deprecated release
}

// removalOf asks the Go type of a kind, into which Kubernetes generates its life cycle. served is the release
// of a cluster that serves the kind.
func removalOf(scheme *runtime.Scheme, kind schema.GroupVersionKind, served release) removal {
	goType, known := scheme.AllKnownTypes()[kind]
	if !known {
		// The libraries drop a type some releases after its removal.
		prerelease := strings.Contains(kind.Version, "alpha") || strings.Contains(kind.Version, "beta")
		if prerelease && scheme.IsGroupRegistered(kind.Group) && served < libraryRelease() {
			return removal{in: libraryRelease()}
		}
		return removal{in: never}
	}
	object := reflect.New(goType).Interface()
	found := removal{in: never, exact: true}
	if lifecycle, ok := object.(interface{ APILifecycleRemoved() (major, minor int) }); ok {
		_, minor := lifecycle.APILifecycleRemoved()
		found.in = release(minor)
	}
	if lifecycle, ok := object.(interface{ APILifecycleDeprecated() (major, minor int) }); ok {
		_, minor := lifecycle.APILifecycleDeprecated()
		found.deprecated = release(minor)
	}
	if lifecycle, ok := object.(interface {
		APILifecycleReplacement() schema.GroupVersionKind
	}); ok {
		found.replacement = lifecycle.APILifecycleReplacement().GroupVersion().String()
	}
	return found
}

// skewProblem says why an API server of one release does not support a kubelet of another, or returns "".
// See https://kubernetes.io/releases/version-skew-policy/.
func skewProblem(server, kubelet release) string {
	allowed := release(3)
	if kubelet < 25 {
		allowed = 2
	}
	switch {
	case kubelet > server:
		return fmt.Sprintf("newer than %s", server)
	case server-kubelet > allowed:
		return fmt.Sprintf("%d releases behind %s, and at most %d are supported", server-kubelet, server, allowed)
	}
	return ""
}
