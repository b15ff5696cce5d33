package fleet

// CheckPath is where an administrator gets the Check of the cluster that the query parameter "cluster" names.
const CheckPath = "/fleetgate/check"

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
