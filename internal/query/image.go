package query

import (
	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/image"
	"github.com/fleetgate/fleetgate/internal/object"
)

// imageTest selects the objects in which some container has an image of a pattern.
type imageTest struct {
	pattern image.Pattern
	podSpec []string
	parser  *image.Parser
}

// ParseImagePattern is image.ParsePattern for the parameter of a request. Its error is a 400.
func ParseImagePattern(text string) (image.Pattern, error) {
	pattern, err := image.ParsePattern(text)
	if err != nil {
		return pattern, apistatus.BadRequest("%s cannot use %.300q: %.600v", fleet.ImageParameter, text, err)
	}
	return pattern, nil
}

func newImageTest(in Input) (*imageTest, error) {
	podSpec, ok := image.PodSpecPath(in.Names.Resource)
	if !ok {
		return nil, apistatus.BadRequest("%s selects pods and Kubernetes' own workloads, and not %s; select those by the path of their image", fleet.ImageParameter, in.Names.Resource)
	}
	pattern, err := ParseImagePattern(in.Image)
	return &imageTest{pattern: pattern, podSpec: podSpec, parser: &in.Compiler.images}, err
}

func (t *imageTest) matches(o *object.Object, u *object.Unpacked) (found bool) {
	u.Unpack(o)
	spec, ok := u.Field("spec")
	if !ok {
		return false
	}
	var running map[string][]byte
	if t.pattern.HasDigest() {
		if status, ok := u.Field("status"); ok {
			running = map[string][]byte{}
			image.ReadDigests(&status, func(container, digest []byte) { running[string(container)] = digest })
		}
	}
	image.ReadContainers(&spec, t.podSpec, func(_ fleet.ContainerType, name, text []byte) {
		ref := t.parser.Parse(text)
		found = found || t.pattern.MatchesName(ref) && t.pattern.MatchesDigest(ref, running[string(name)])
	})
	return found
}
