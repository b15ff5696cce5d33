// Package workload makes production-sized pods, as an API server stores them. Every value follows
// from the pod's place in the fleet, so nothing has to be kept in memory.
package workload

import (
	"bytes"
	"cmp"
	_ "embed"
	"encoding/json"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const (
	// Replicas is the number of pods of one workload in one cluster.
	Replicas = 50
	// StampAnnotation holds a pod's Stamp.
	StampAnnotation = "example.com/stamp"
	// Marker occurs exactly once in the compact JSON of a pod, so counting it counts pods.
	Marker = `"dnsPolicy":"`
)

// podJSON is a pod with slots: ${name} stands for text, and "$(name)" for a whole JSON value. "$[name]" stands for
// further elements or members, if there are any, and includes the comma before them.
//
//go:embed pod.json
var podJSON []byte

// Pod identifies one pod.
type Pod struct {
	Cluster string
	// Index counts the pods of the cluster.
	Index int
	// Workload decides all that replicas have in common. Clusters may share one.
	Workload int
	// Namespaces is the number of namespaces over which workloads are spread.
	Namespaces int
	// Version is the resource version.
	Version int
	// Stamp is free text that needs no JSON escapes.
	Stamp string
	// Changes counts those that the pod has been through since its start. See podStep.
	Changes int
	// Sound keeps it from being one of the pods that are crashing.
	Sound bool
	// Nodes is the number of those in its cluster. Zero means 200.
	Nodes int
}

// App returns the value of the pod's label "app".
func (p Pod) App() string { return word(p.Workload) + "-" + strconv.Itoa(p.Workload) }

// Namespace returns the pod's namespace.
func (p Pod) Namespace() string { return Namespace(p.Workload % p.Namespaces) }

// Namespace returns the name of the nth namespace.
func Namespace(n int) string { return "team-" + strconv.Itoa(n) }

// Name returns the pod's name, which no other cluster has.
func (p Pod) Name() string {
	b := appendHex([]byte(p.App()+"-"), p.ofReplicaSet(0), 10)
	// The factor shares no divisor with the number of suffixes, so no two indexes get the same one.
	return string(appendSuffix(append(b, '-'), p.ofReplicaSet(13)>>32+uint64(p.Index)*8_868_113))
}

// ReplicaSet returns the name of the pod's controller.
func (p Pod) ReplicaSet() string {
	return string(appendHex([]byte(p.App()+"-"), p.ofReplicaSet(0), 10))
}

// ReplicaSetUID returns the UID of the pod's controller.
func (p Pod) ReplicaSetUID() string { return string(appendUID(nil, p.ofReplicaSet(10))) }

// Image returns that of the pod's first container.
func (p Pod) Image() string {
	return "registry.example.com/shop/" + p.App() + ":v1." + strconv.Itoa(p.Workload%40) + "." + strconv.Itoa(p.Workload%7)
}

// RunsNginx reports whether the pod's second container does, as in one workload of four.
func (p Pod) RunsNginx() bool { return p.Workload%4 == 0 }

// ProxyImage returns that of the pod's second container.
func (p Pod) ProxyImage() string {
	if p.RunsNginx() {
		return "docker.io/library/nginx:1.27.2"
	}
	return "registry.example.com/mesh/proxy:1.24.2"
}

// MilliCPU returns what the pod's containers request together.
func (p Pod) MilliCPU() int { return p.appMilliCPU() + 10 }

func (p Pod) appMilliCPU() int { return 50 + p.Workload%9*50 }

// Node returns the name of the pod's node.
func (p Pod) Node() string { return NodeName(p.Cluster, int(p.nodeNumber())) }

// NodeName returns the name of a cluster's nth node.
func NodeName(cluster string, n int) string {
	return string(appendHex([]byte(cluster+"-node-"), mix(mix(hash(cluster))+uint64(n)), 8))
}

func (p Pod) nodeNumber() uint64 { return p.ofPod(1) % uint64(cmp.Or(p.Nodes, 200)) }

// moment returns the time of a step in the pod's start, in Unix seconds. Step 0 is its creation, at any time of
// a year, and each further step takes some seconds.
func (p Pod) moment(step int) int64 {
	const start, year = 1735689600, 365 * 24 * 3600
	at := start + p.ofPod(11)%year
	for i, spans := 0, p.ofPod(12); i < step; i, spans = i+1, spans>>8 {
		at += spans & 0xff % [...]uint64{3, 8, 40, 6, 30}[i]
	}
	return int64(at)
}

// beganWell is false for the pods that are crashing until their first change.
func (p Pod) beganWell() bool { return p.Sound || p.Index%100 != 7 }

// Crashing reports whether the pod is in a crash loop.
func (p Pod) Crashing() bool { return !p.healthy() }

func (p Pod) healthy() bool { return p.beganWell() || p.Changes > 0 }

func (p Pod) restarts() int {
	if p.beganWell() {
		return 0
	}
	return 6 + int(p.ofPod(2)%85)
}

// The of... methods give a random number that is the same for all pods of that scope.
func (p Pod) ofWorkload(salt uint64) uint64   { return mix(mix(uint64(p.Workload)) + salt) }
func (p Pod) ofReplicaSet(salt uint64) uint64 { return mix(p.ofWorkload(salt) ^ hash(p.Cluster)) }
func (p Pod) ofNode(salt uint64) uint64       { return mix(mix(hash(p.Cluster)+salt) + p.nodeNumber()) }
func (p Pod) ofPod(salt uint64) uint64        { return mix(p.ofReplicaSet(salt) + mix(uint64(p.Index))) }

// mix is the SplitMix64 step.
func mix(x uint64) uint64 {
	x += 0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

func hash(s string) (h uint64) {
	for i := range len(s) {
		h = h*131 + uint64(s[i])
	}
	return h
}

func word(n int) string {
	words := [...]string{"basket", "billing", "catalog", "events", "fraud", "images", "index", "notify",
		"orders", "payout", "profile", "rates", "route", "session", "tax", "upload"}
	return words[n%len(words)]
}

func appendHex(b []byte, seed uint64, digits int) []byte {
	for i := range digits {
		if i%16 == 0 {
			seed = mix(seed)
		}
		b = append(b, "0123456789abcdef"[seed>>(i%16*4)&15])
	}
	return b
}

// UID returns a UID that follows from the name of what it identifies.
func UID(name string) string { return string(appendUID(nil, mix(hash(name)))) }

func appendUID(b []byte, seed uint64) []byte {
	for i, digits := range [...]int{8, 4, 4, 4} {
		b = append(appendHex(b, seed+uint64(i), digits), '-')
	}
	return appendHex(b, seed+4, 12)
}

// appendSuffix adds five of the characters with which Kubernetes generates names.
func appendSuffix(b []byte, n uint64) []byte {
	const alphabet = "bcdfghjklmnpqrstvwxz2456789"
	for range 5 {
		b, n = append(b, alphabet[n%uint64(len(alphabet))]), n/uint64(len(alphabet))
	}
	return b
}

// appendAddress adds an address on loopback, so that nothing which follows it can leave the machine.
func appendAddress(b []byte, network, host uint64) []byte {
	b = append(b, "127"...)
	for _, part := range [...]uint64{1 + network>>8%200, network & 0xff, 2 + host%250} {
		b = strconv.AppendUint(append(b, '.'), part, 10)
	}
	return b
}

func appendTime(b []byte, seconds int64) []byte {
	return time.Unix(seconds, 0).UTC().AppendFormat(b, time.RFC3339)
}

func appendRunning(b []byte, since int64) []byte {
	return append(appendTime(append(b, `{"running":{"startedAt":"`...), since), `"}}`...)
}

type slot func(b []byte, p Pod) []byte

func slots() map[string]slot {
	text := func(f func(Pod) string) slot { return func(b []byte, p Pod) []byte { return append(b, f(p)...) } }
	number := func(f func(Pod) int) slot {
		return func(b []byte, p Pod) []byte { return strconv.AppendInt(b, int64(f(p)), 10) }
	}
	hex := func(of func(Pod, uint64) uint64, salt uint64, digits int) slot {
		return func(b []byte, p Pod) []byte { return appendHex(b, of(p, salt), digits) }
	}
	health := func(good, bad string) slot {
		return func(b []byte, p Pod) []byte {
			if p.healthy() {
				return append(b, good...)
			}
			return append(b, bad...)
		}
	}
	moment := func(step int) slot { return func(b []byte, p Pod) []byte { return appendTime(b, p.moment(step)) } }
	state := func(step int) slot {
		return func(b []byte, p Pod) []byte {
			if !p.healthy() {
				return append(b, `{"waiting":{"reason":"CrashLoopBackOff"}}`...)
			}
			return appendRunning(b, p.moment(step))
		}
	}
	all := map[string]slot{
		"name": text(Pod.Name), "namespace": text(Pod.Namespace), "app": text(Pod.App), "node": text(Pod.Node),
		"stamp":    text(func(p Pod) string { return p.Stamp }),
		"tier":     text(func(p Pod) string { return [...]string{"web", "api", "batch"}[p.Workload%3] }),
		"version":  number(func(p Pod) int { return p.Version }),
		"restarts": number(Pod.restarts),
		"image":    text(Pod.Image), "proxyImage": text(Pod.ProxyImage),
		"delay":    number(func(p Pod) int { return 5 + p.Workload%20 }),
		"cpu":      number(Pod.appMilliCPU),
		"hostIP":   func(b []byte, p Pod) []byte { return appendAddress(b, p.ofNode(1)%1024, p.ofNode(2)) },
		"podIP":    func(b []byte, p Pod) []byte { return appendAddress(b, p.ofNode(3), p.ofPod(3)) },
		"token":    func(b []byte, p Pod) []byte { return appendSuffix(b, p.ofPod(6)) },
		"revision": hex(Pod.ofReplicaSet, 0, 10), "checksum": hex(Pod.ofWorkload, 4, 64), "imageID": hex(Pod.ofWorkload, 5, 64),
		"container1": hex(Pod.ofPod, 8, 64),
		"uid":        func(b []byte, p Pod) []byte { return appendUID(b, p.ofPod(9)) },
		"owner":      func(b []byte, p Pod) []byte { return appendUID(b, p.ofReplicaSet(10)) },
		"created":    moment(0), "started": moment(1), "sandboxed": moment(2), "state0": state(3), "state1": state(4), "readied": moment(5),
		"ready": health("true", "false"), "condition": health("True", "False"),
		"readyCell": health("2/2", "0/2"), "statusCell": health("Running", "CrashLoopBackOff"),
		"age": number(func(p Pod) int { return 10 + int(p.ofPod(11)%300) }),
	}
	for i := range 8 {
		all["env"+strconv.Itoa(i)] = text(func(p Pod) string { return strings.ToUpper(word(p.Workload + i)) })
		all["url"+strconv.Itoa(i)] = hex(Pod.ofWorkload, uint64(20+i), 12)
	}
	addChanges(all)
	return all
}

// Template writes JSON about a pod.
type Template struct {
	texts []string // one more than slots
	slots []slot
}

// NewObject returns the template of a whole pod.
func NewObject() (*Template, error) { return parse(podJSON) }

// NewCells returns the template of a pod's cells in a table.
func NewCells() (*Template, error) {
	return parse([]byte(`["${name}","${readyCell}","${statusCell}","${restartsCell}","${age}d","${podIP}","${node}","<none>","<none>"]`))
}

func parse(source []byte) (*Template, error) {
	var compact bytes.Buffer
	if err := json.Compact(&compact, source); err != nil {
		return nil, fmt.Errorf("read the pod template: %w", err)
	}
	text, known, t, end := compact.String(), slots(), &Template{}, 0
	for _, at := range regexp.MustCompile(`"\$\(\w+\)"|\$\{\w+\}|,"\$\[\w+\]"(:null)?`).FindAllStringIndex(text, -1) {
		name := strings.Trim(strings.TrimSuffix(text[at[0]:at[1]], ":null"), `,"$(){}[]`)
		if known[name] == nil {
			return nil, fmt.Errorf("the pod template has the unknown slot %q", name)
		}
		t.texts, t.slots, end = append(t.texts, text[end:at[0]]), append(t.slots, known[name]), at[1]
	}
	t.texts = append(t.texts, text[end:])
	return t, nil
}

// Append adds the JSON for p to b.
func (t *Template) Append(b []byte, p Pod) []byte {
	for i, fill := range t.slots {
		b = fill(append(b, t.texts[i]...), p)
	}
	return append(b, t.texts[len(t.slots)]...)
}
