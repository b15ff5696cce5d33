package object

import (
	"encoding/json"
	"strings"
	"time"

	"k8s.io/client-go/util/jsonpath"

	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
)

// The functions in this file find the timestamp that a relative time in a table, such as an age, counts from.

func parseTimestamp(value []byte) (time.Time, bool) {
	timestamp, err := time.Parse(time.RFC3339, string(jsonscan.Text(value)))
	return timestamp, err == nil && !timestamp.IsZero()
}

// firstOf returns a function that reads the first of several dotted paths that holds a timestamp.
func firstOf(paths ...string) func(object []byte) (time.Time, bool) {
	split := make([][]string, len(paths))
	for i, path := range paths {
		split[i] = strings.Split(path, ".")
	}
	return func(object []byte) (time.Time, bool) {
		for _, path := range split {
			if timestamp, ok := parseTimestamp(jsonscan.Find(object, path...)); ok {
				return timestamp, true
			}
		}
		return time.Time{}, false
	}
}

func atJSONPath(path string) func(object []byte) (time.Time, bool) {
	if !strings.ContainsAny(path, `[]*?@\$'" `) && !strings.Contains(path, "..") {
		return firstOf(strings.TrimPrefix(path, "."))
	}
	return func(object []byte) (_ time.Time, found bool) {
		// The library panics on some paths that it accepts. The path comes from a member, and must not crash the gateway.
		defer func() { found = recover() == nil && found }()
		// A JSONPath keeps state while it runs, so goroutines cannot share a parsed one.
		finder := jsonpath.New("column").AllowMissingKeys(true)
		var decoded any
		if finder.Parse("{"+path+"}") != nil || json.Unmarshal(object, &decoded) != nil {
			return time.Time{}, false
		}
		results, err := finder.FindResults(decoded)
		if err != nil || len(results) == 0 || len(results[0]) == 0 {
			return time.Time{}, false
		}
		text, _ := results[0][0].Interface().(string)
		return parseTimestamp(jsonscan.AppendString(nil, text))
	}
}

// runningSince returns the start of a running Job. It returns false for a finished one, whose duration is fixed.
func runningSince(job []byte) (time.Time, bool) {
	if _, finished := parseTimestamp(jsonscan.Find(job, "status", "completionTime")); finished {
		return time.Time{}, false
	}
	return parseTimestamp(jsonscan.Find(job, "status", "startTime"))
}

// lastRestart is the latest end of a container that counts towards a pod's restarts: its init
// containers while it initializes, and afterwards its sidecars and regular containers.
func lastRestart(pod []byte) (time.Time, bool) {
	status := jsonscan.Find(pod, "status")
	initialized, sidecars := false, map[string]bool{}
	for condition := range jsonscan.Elements(jsonscan.Find(status, "conditions")) {
		if jsonscan.FindString(condition, "type") == "Initialized" {
			initialized = jsonscan.FindString(condition, "status") == "True"
		}
	}
	for container := range jsonscan.Elements(jsonscan.Find(pod, "spec", "initContainers")) {
		sidecars[jsonscan.FindString(container, "name")] = jsonscan.FindString(container, "restartPolicy") == "Always"
	}
	var latest time.Time
	consider := func(container []byte) {
		if end, ok := parseTimestamp(jsonscan.Find(container, "lastState", "terminated", "finishedAt")); ok && end.After(latest) {
			latest = end
		}
	}
	for container := range jsonscan.Elements(jsonscan.Find(status, "initContainerStatuses")) {
		if !initialized || sidecars[jsonscan.FindString(container, "name")] {
			consider(container)
		}
	}
	for container := range jsonscan.Elements(jsonscan.Find(status, "containerStatuses")) {
		consider(container)
	}
	return latest, !latest.IsZero()
}
