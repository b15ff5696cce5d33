package history

// checkDurableRegistry judges promise 8: each read of the gateway's own objects shows the last
// acknowledged write, or a later one whose outcome was unknown.
func (c *checker) checkDurableRegistry() Verdict {
	v := Verdict{Promise: "durable registry"}
	floor := map[string]Stamp{}
	for _, step := range c.Registry {
		if step.Cluster != "" && c.suffered(step.Cluster, Span{step.At - c.Bounds.Slack, step.At + c.Bounds.Slack}, Removes) {
			delete(floor, step.Object)
			continue
		}
		v.Judged++
		if step.Read < floor[step.Object] {
			v.violate("%s had stamp %d at %s, after stamp %d was acknowledged", step.Object, step.Read, step.At, floor[step.Object])
		}
		if step.Outcome == Acknowledged {
			floor[step.Object] = step.Written
		}
	}
	return v
}
