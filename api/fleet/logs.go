package fleet

import "time"

// LogsPath is where a gateway serves the logs of many pods as one. The options of a view may follow it, as in
// /fleetgate/logs/only/env=prod. The reply has a LogEvent on each line. Its last line is a LogEnd or a Status, unless it
// was cut. A GET starts to read, and a POST with the same parameters and a LogResume goes on after a cut.
const LogsPath = "/fleetgate/logs"

// The query parameters of LogsPath, beside ClustersParameter, NamespaceParameter, SinceParameter and labelSelector.
const (
	// TargetParameter is TYPE/NAME or TYPE/NAME@CLUSTER: a pod, a workload or a Service.
	TargetParameter = "target"
	// ContainerParameter names one container. Without it, all of each pod's are read.
	ContainerParameter = "container"
	// TailParameter is how many of the lines that each container has written so far are read.
	TailParameter = "tail"
	// GrepParameter keeps those of the lines that a regular expression matches.
	GrepParameter = "grep"
	// FollowParameter, if it is "true", goes on with new lines, containers and clusters.
	FollowParameter = "follow"
	// PreviousParameter, if it is "true", reads what each container wrote before its last restart.
	PreviousParameter = "previous"
)

// LogHeartbeatInterval is the longest that a reply of LogsPath is silent once it has begun.
const LogHeartbeatInterval = 5 * time.Second

// MaxRemovedLogPositions is for how many containers the Position of a LogRemoved is worth keeping.
const MaxRemovedLogPositions = 1000

// LogsIncomplete is the reason of the Status with which a strict view answers a gap or a loss.
const LogsIncomplete = "LogsIncomplete"

// LogEventType says what a LogEvent tells. A client ignores a type that it does not know.
type LogEventType string

const (
	// LogStart comes first. Its Time is the Start of a LogResume.
	LogStart LogEventType = "Start"
	// LogLine is a line that a container wrote at Time.
	LogLine LogEventType = "Line"
	// LogGap says that a container, a cluster or, without either, anything cannot be read.
	LogGap LogEventType = "Gap"
	// LogGapClosed says that the source of an earlier LogGap is read again, from where it stopped.
	LogGapClosed LogEventType = "GapClosed"
	// LogLoss says that some of a container's lines may be missing for good.
	LogLoss LogEventType = "Loss"
	// LogNote is what else a reader should know. It makes no answer incomplete.
	LogNote LogEventType = "Note"
	// LogProgress has only a new Position of a container.
	LogProgress LogEventType = "Progress"
	// LogRemoved says that a container's pod is no longer listed. Its Position is of use only if the pod comes back.
	LogRemoved LogEventType = "Removed"
	// LogHeartbeat says only that the connection works.
	LogHeartbeat LogEventType = "Heartbeat"
	// LogEnd comes last, unless the logs are followed. The answer is complete if it had no LogLoss, and each LogGap was closed.
	LogEnd LogEventType = "End"
)

// A LogSource is a container. That of a LogGap or a LogNote may be only a cluster, or empty.
type LogSource struct {
	Cluster   string `json:"cluster,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	Pod       string `json:"pod,omitempty"`
	Container string `json:"container,omitempty"`
	// PodID tells a pod from an earlier one of the same name.
	PodID uint32 `json:"podID,omitempty"`
}

// String returns the source in words, as in "container app of shop/web-0@east".
func (s LogSource) String() string {
	switch {
	case s.Pod != "":
		return "container " + s.Container + " of " + s.Namespace + "/" + s.Pod + Separator + s.Cluster
	case s.Cluster != "":
		return "cluster " + s.Cluster
	}
	return "the fleet"
}

// A LogEvent is a line of a log, or word about the reading.
type LogEvent struct {
	Type      LogEventType `json:"type"`
	LogSource `json:",inline"`
	Time      time.Time `json:"time,omitzero"`
	// Text is a line without its line break. It is the container's own, and may hold control characters.
	Text string `json:"text,omitempty"`
	// Omitted counts the bytes that were cut off the end of a very long line.
	Omitted int `json:"omitted,omitempty"`
	// Reason is set for a LogGap. Message is set for that, a LogLoss and a LogNote, and may quote a member.
	Reason  GapReason `json:"reason,omitempty"`
	Message string    `json:"message,omitempty"`
	// Position says how far the container's log has been sent. Only the gateway can read it.
	Position string `json:"position,omitempty"`
}

// LogResume says what a client has got before a cut.
type LogResume struct {
	// Start is the Time of the first LogStart.
	Start time.Time `json:"start"`
	// Positions has the last one of each container.
	Positions []LogPosition `json:"positions,omitempty"`
}

// A LogPosition is the Position of a LogEvent.
type LogPosition struct {
	LogSource `json:",inline"`
	Position  string `json:"position"`
}
