package fleet

// CheckPath is where an administrator gets the Check of the cluster that the query parameter "cluster" names.
const CheckPath = "/fleetgate/check"

// ChecksReport is the name of the report that gives a CheckList. It needs the same right as CheckPath.
const ChecksReport = "checks"

// CheckList holds the Check of each cluster, in order of name.
type CheckList struct {
	ReportHead `json:",inline"`
	Items      []Check `json:"items"`
}

// Check is what a gateway finds when it tests its way to one cluster.
type Check struct {
	Cluster string    `json:"cluster"`
	Tests   []Finding `json:"tests"`
}

// Finding is the result of one test. It holds no credential.
type Finding struct {
	// Test is "reachable", "TLS", "credential", "may list" or "may impersonate".
	Test    string  `json:"test"`
	Outcome Outcome `json:"outcome"`
	Message string  `json:"message"`
	// Fix is the way out of a failure or a warning.
	Fix string `json:"fix,omitempty"`
}

// Advice returns the message with its way out.
func (f Finding) Advice() string {
	if f.Fix == "" {
		return f.Message
	}
	return f.Message + ". Fix: " + f.Fix
}

// Outcome says how a test went.
type Outcome string

const (
	// Passed means that nothing needs doing.
	Passed Outcome = "ok"
	// Warned means that the cluster works, with a limit or not for long.
	Warned Outcome = "WARN"
	// Failed means that the cluster does not work as it should.
	Failed Outcome = "FAIL"
	// Skipped means that another failure kept the test from running.
	Skipped Outcome = "skip"
)
