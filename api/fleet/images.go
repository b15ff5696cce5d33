package fleet

import (
	"encoding/json"
	"strconv"
)

// ImagesReport is the name of the report that gives an ImageList.
const ImagesReport = "images"

const (
	// ImageParameter is a pattern such as nginx:1.27 or registry.example.com/*. The report of images takes it,
	// and so does a list or watch of a type that has containers.
	ImageParameter = "image"
	// BelowParameter keeps the images whose tags are lower versions than its own.
	BelowParameter = "below"
)

// ImageList says where images are used.
type ImageList struct {
	ReportHead `json:",inline"`
	Items      []ImageUse `json:"items"`
	// Unversioned are the uses whose tags cannot be compared with BelowParameter.
	Unversioned []ImageUse `json:"unversioned,omitempty"`
}

// ImageUse is one container of one workload, with one image and digest.
type ImageUse struct {
	Cluster   string `json:"cluster"`
	Namespace string `json:"namespace"`
	// Workload is TYPE/NAME, as in deployment/web. A pod without a controller is its own.
	Workload      string        `json:"workload"`
	Container     string        `json:"container"`
	ContainerType ContainerType `json:"containerType"`
	// Image is normalized, as in docker.io/library/nginx:latest.
	Image string `json:"image"`
	// Digest is what the pods run. It is empty until they have pulled the image.
	Digest string `json:"digest"`
	// Pods is zero for a container that is only in a template.
	Pods PodCount `json:"pods"`
}

// PodCount is a number of pods, or UnknownPods.
type PodCount int

// UnknownPods says that a template's pods were not read. In JSON it is null.
const UnknownPods PodCount = -1

// MarshalJSON implements json.Marshaler.
func (c PodCount) MarshalJSON() ([]byte, error) {
	if c == UnknownPods {
		return []byte("null"), nil
	}
	return strconv.AppendInt(nil, int64(c), 10), nil
}

// UnmarshalJSON implements json.Unmarshaler.
func (c *PodCount) UnmarshalJSON(text []byte) error {
	*c = UnknownPods // null leaves it as it is
	return json.Unmarshal(text, (*int)(c))
}

// ContainerType says in which list of a pod's spec a container is.
type ContainerType string

// The types of containers.
const (
	RegularContainer   ContainerType = "regular"
	InitContainer      ContainerType = "init"
	EphemeralContainer ContainerType = "ephemeral"
)
