package server

import (
	"fmt"

	"k8s.io/apimachinery/pkg/version"
	"k8s.io/component-base/compatibility"
)

// libraryVersion answers /version with the Kubernetes release of the API server library.
// Outside Kubernetes' own build the library reports a placeholder that kubectl cannot parse.
type libraryVersion struct {
	compatibility.EffectiveVersion
}

func (v libraryVersion) Info() *version.Info {
	info := v.EffectiveVersion.Info()
	info.GitVersion = fmt.Sprintf("v%s.%s.0+fleetgate", info.Major, info.Minor)
	info.GitCommit, info.BuildDate = "", ""
	return info
}
