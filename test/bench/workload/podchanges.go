package workload

import "strconv"

// podStep is what one change does to a pod. The steps follow each other in this order, again and again.
type podStep int

const (
	// The first container fails its readiness probe, and then passes it.
	probeFailed podStep = iota
	probePassed
	// It exits, is replaced by one with a new ID, and that becomes ready.
	exited
	restarted
	recovered
	// Somebody gives a label a new value.
	relabelled
	podSteps
)

// changeTime returns that of an object's nth change, in Unix seconds. They are about a quarter of an hour apart.
func changeTime(seed uint64, n int) int64 {
	const start, interval = 1767312000, 900
	return int64(start + seed%86400 + uint64(n)*interval + mix(seed+uint64(n))%interval)
}

// times returns how often the pod has taken a step.
func (p Pod) times(s podStep) int { return (p.Changes + int(podSteps-s) - 1) / int(podSteps) }

// timeOf returns when the pod takes a step for the nth time, counted from 1.
func (p Pod) timeOf(s podStep, n int) int64 {
	return changeTime(p.ofPod(14), (n-1)*int(podSteps)+int(s)+1)
}

// lastTime returns when the pod has last taken one of some steps, or else when it first became ready.
func (p Pod) lastTime(steps ...podStep) int64 {
	last := p.moment(5)
	for _, s := range steps {
		if n := p.times(s); n > 0 {
			last = max(last, p.timeOf(s, n))
		}
	}
	return last
}

// lastStep needs a pod that has changed.
func (p Pod) lastStep() podStep { return podStep(p.Changes-1) % podSteps }

func (p Pod) isUnready() bool {
	return p.lastStep() == probeFailed || p.lastStep() == exited || p.lastStep() == restarted
}

// appendContainerID adds that of the first container after some restarts.
func (p Pod) appendContainerID(b []byte, restarts int) []byte {
	return appendHex(b, p.ofPod(7)+uint64(restarts), 64)
}

func (p Pod) containerStart(restarts int) int64 {
	if restarts == 0 {
		return p.moment(3)
	}
	return p.timeOf(restarted, restarts)
}

// appendTerminated adds the state in which the first container has ended, after some restarts.
func (p Pod) appendTerminated(b []byte, restarts int) []byte {
	b = append(b, [...]string{`{"terminated":{"exitCode":1,"reason":"Error"`, `{"terminated":{"exitCode":137,"reason":"OOMKilled"`}[mix(p.ofPod(15)+uint64(restarts))%2]...)
	b = appendTime(append(b, `,"startedAt":"`...), p.containerStart(restarts))
	b = appendTime(append(b, `","finishedAt":"`...), p.timeOf(exited, restarts+1))
	return append(p.appendContainerID(append(b, `","containerID":"containerd://`...), restarts), `"}}`...)
}

// appendLabeller adds the entry of managedFields that the label has.
func (p Pod) appendLabeller(b []byte) []byte {
	b = appendTime(append(b, `,{"manager":"kubectl-label","operation":"Update","apiVersion":"v1","time":"`...), p.lastTime(relabelled))
	return append(b, `","fieldsType":"FieldsV1","fieldsV1":{"f:metadata":{"f:labels":{"f:track":{}}}}}`...)
}

// addChanges adds the slots that only changes need, and makes the others show them.
func addChanges(all map[string]slot) {
	fixed := func(text string) slot { return func(b []byte, _ Pod) []byte { return append(b, text...) } }
	either := func(holds func(Pod) bool, then, otherwise slot) slot {
		return func(b []byte, p Pod) []byte {
			if holds(p) {
				return then(b, p)
			}
			return otherwise(b, p)
		}
	}
	changed := func(then, otherwise slot) slot {
		return either(func(p Pod) bool { return p.Changes > 0 }, then, otherwise)
	}
	unready := func(text string, otherwise slot) slot { return either(Pod.isUnready, fixed(text), otherwise) }
	last := func(s podStep) func(Pod) bool { return func(p Pod) bool { return p.lastStep() == s } }
	ever := func(s podStep) func(Pod) bool { return func(p Pod) bool { return p.times(s) > 0 } }
	lastTime := func(steps ...podStep) slot {
		return func(b []byte, p Pod) []byte { return appendTime(b, p.lastTime(steps...)) }
	}
	nothing := fixed("")

	all["reported"] = changed(lastTime(probeFailed, probePassed, exited, restarted, recovered), all["readied"])
	all["readied"] = changed(lastTime(probeFailed, probePassed, exited, recovered), all["readied"])
	all["condition"], all["ready0"], all["readyCell"] = unready("False", all["condition"]), unready("false", all["ready"]), unready("1/2", all["readyCell"])
	all["reason"] = unready(`,"reason":"ContainersNotReady","message":"containers with unready status: [app]"`, nothing)
	all["reasonFields"] = unready(`,"f:message":{},"f:reason":{}`, nothing)

	all["container0"] = func(b []byte, p Pod) []byte { return p.appendContainerID(b, p.times(restarted)) }
	all["state0"] = changed(either(last(exited),
		func(b []byte, p Pod) []byte { return p.appendTerminated(b, p.times(restarted)) },
		func(b []byte, p Pod) []byte { return appendRunning(b, p.containerStart(p.times(restarted))) }), all["state0"])
	all["lastState0"] = either(ever(restarted), func(b []byte, p Pod) []byte { return p.appendTerminated(b, p.times(restarted)-1) }, fixed("{}"))
	all["started0"], all["statusCell"] = either(last(exited), fixed("false"), all["ready"]), either(last(exited), fixed("Error"), all["statusCell"])
	all["restarts0"] = func(b []byte, p Pod) []byte { return strconv.AppendInt(b, int64(p.restarts()+p.times(restarted)), 10) }
	all["restartsCell"] = either(ever(restarted), func(b []byte, p Pod) []byte {
		b = append(strconv.AppendInt(b, int64(p.restarts()+p.times(restarted)), 10), " ("...)
		now := changeTime(p.ofPod(14), p.Changes)
		return append(strconv.AppendInt(b, (now-p.timeOf(exited, p.times(restarted)))/60, 10), "m ago)"...)
	}, all["restarts"])

	all["laterLabel"] = either(ever(relabelled), func(b []byte, p Pod) []byte {
		return append(appendHex(append(b, `,"track":"canary-`...), p.ofPod(16)+uint64(p.times(relabelled)), 8), '"')
	}, nothing)
	// An API server sorts managedFields by their times.
	labeller := func(b []byte, p Pod) []byte { return p.appendLabeller(b) }
	all["lastLabeller"] = either(last(relabelled), labeller, nothing)
	all["earlierLabeller"] = either(last(relabelled), nothing, either(ever(relabelled), labeller, nothing))
}
