// Package workload makes production-sized pods, as an API server stores them. Every value follows
// from the pod's place in the fleet, so nothing has to be kept in memory.
package workload

import (
	"bytes"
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

// podJSON is a pod with slots: ${name} stands for text, and "$(name)" for a whole JSON value.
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
	return fmt.Sprintf("%s-%05x", b, p.Index)
}

// Node returns the name of the pod's node, one of 200 in its cluster.
func (p Pod) Node() string { return p.Cluster + "-node-" + strconv.Itoa(int(p.ofPod(1)%200)) }

func (p Pod) healthy() bool { return p.Index%100 != 7 }

func (p Pod) restarts() int {
	if p.healthy() {
		return 0
	}
	return 6 + int(p.ofPod(2)%85)
}

// The of... methods give a random number that is the same for all pods of that scope.
func (p Pod) ofWorkload(salt uint64) uint64   { return mix(mix(uint64(p.Workload)) + salt) }
func (p Pod) ofReplicaSet(salt uint64) uint64 { return mix(p.ofWorkload(salt) ^ hash(p.Cluster)) }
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

func appendUID(b []byte, seed uint64) []byte {
	for i, digits := range [...]int{8, 4, 4, 4} {
		b = append(appendHex(b, seed+uint64(i), digits), '-')
	}
	return appendHex(b, seed+4, 12)
}

func appendTime(b []byte, seed uint64) []byte {
	const start, year = 1735689600, 365 * 24 * 3600
	return time.Unix(start+int64(seed%year), 0).UTC().AppendFormat(b, time.RFC3339)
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
	all := map[string]slot{
		"name": text(Pod.Name), "namespace": text(Pod.Namespace), "app": text(Pod.App), "node": text(Pod.Node),
		"stamp":    text(func(p Pod) string { return p.Stamp }),
		"tier":     text(func(p Pod) string { return [...]string{"web", "api", "batch"}[p.Workload%3] }),
		"version":  number(func(p Pod) int { return p.Version }),
		"restarts": number(Pod.restarts),
		"minor":    number(func(p Pod) int { return p.Workload % 40 }),
		"patch":    number(func(p Pod) int { return p.Workload % 7 }),
		"delay":    number(func(p Pod) int { return 5 + p.Workload%20 }),
		"cpu":      number(func(p Pod) int { return 50 + p.Workload%9*50 }),
		"host":     number(func(p Pod) int { return 1 + int(p.ofPod(3)%249) }),
		"subnet":   number(func(p Pod) int { return p.Index / 250 % 250 }),
		"address":  number(func(p Pod) int { return p.Index%250 + 1 }),
		"revision": hex(Pod.ofReplicaSet, 0, 10), "checksum": hex(Pod.ofWorkload, 4, 64), "imageID": hex(Pod.ofWorkload, 5, 64),
		"token": hex(Pod.ofPod, 6, 5), "container0": hex(Pod.ofPod, 7, 64), "container1": hex(Pod.ofPod, 8, 64),
		"uid":     func(b []byte, p Pod) []byte { return appendUID(b, p.ofPod(9)) },
		"owner":   func(b []byte, p Pod) []byte { return appendUID(b, p.ofReplicaSet(10)) },
		"created": func(b []byte, p Pod) []byte { return appendTime(b, p.ofPod(11)) },
		"started": func(b []byte, p Pod) []byte { return appendTime(b, p.ofPod(12)) },
		"ready":   health("true", "false"), "condition": health("True", "False"),
		"readyCell": health("2/2", "0/2"), "statusCell": health("Running", "CrashLoopBackOff"),
		"state": func(b []byte, p Pod) []byte {
			if !p.healthy() {
				return append(b, `{"waiting":{"reason":"CrashLoopBackOff"}}`...)
			}
			return append(appendTime(append(b, `{"running":{"startedAt":"`...), p.ofPod(12)), `"}}`...)
		},
		"age": number(func(p Pod) int { return 10 + int(p.ofPod(11)%300) }),
	}
	for i := range 8 {
		all["env"+strconv.Itoa(i)] = text(func(p Pod) string { return strings.ToUpper(word(p.Workload + i)) })
		all["url"+strconv.Itoa(i)] = hex(Pod.ofWorkload, uint64(20+i), 12)
	}
	return all
}

// Template writes JSON about a pod.
type Template struct {
	texts []string // one more than slots
	slots []slot
}

// NewObject returns the template of a whole pod.
func NewObject() (*Template, error) { return parse(podJSON) }

// NewRow returns the template of a table row that includes its pod.
func NewRow() (*Template, error) {
	return parse(fmt.Appendf(nil, `{"cells":["${name}","${readyCell}","${statusCell}","${restarts}","${age}d",`+
		`"127.64.${subnet}.${address}","${node}","<none>","<none>"],"object":%s}`, podJSON))
}

func parse(source []byte) (*Template, error) {
	var compact bytes.Buffer
	if err := json.Compact(&compact, source); err != nil {
		return nil, fmt.Errorf("read the pod template: %w", err)
	}
	text, known, t, end := compact.String(), slots(), &Template{}, 0
	for _, at := range regexp.MustCompile(`"\$\(\w+\)"|\$\{\w+\}`).FindAllStringIndex(text, -1) {
		name := strings.Trim(text[at[0]:at[1]], `"$(){}`)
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
