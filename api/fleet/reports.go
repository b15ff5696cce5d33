package fleet

import (
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ReportsPath is where a gateway serves reports. The options of a view may follow it, and then comes a report's
// name, as in /fleetgate/reports/only/env=prod/images.
const ReportsPath = "/fleetgate/reports"

// ReportsAPIVersion is the apiVersion of every report, and of Progress.
const ReportsAPIVersion = "fleetgate.dev/v1"

// The query parameters that several reports take. Those that are lists have commas, or are repeated.
const (
	// ClustersParameter names some of the view's clusters.
	ClustersParameter = "clusters"
	// NamespaceParameter limits a report to one namespace.
	NamespaceParameter = "namespace"
	// TypesParameter names the types to read, each as RESOURCE.GROUP.
	TypesParameter = "types"
	// ProgressParameter, if it is "true", lets lines of Progress come before the report.
	ProgressParameter = "progress"
)

// ReportHead is what every report starts with.
type ReportHead struct {
	metav1.TypeMeta `json:",inline"`
	Coverage        `json:",inline"`
}

// Coverage says whether an answer has all that was asked for.
type Coverage struct {
	// Complete is false if there are Gaps.
	Complete bool        `json:"complete"`
	Gaps     []ReportGap `json:"gaps,omitempty"`
	// Notes are what else a reader should know. They make no answer incomplete.
	Notes []string `json:"notes,omitempty"`
}

// A ReportGap is something that an answer lacks, or may show out of date.
type ReportGap struct {
	// Clusters is empty if the gap may concern any.
	Clusters []string `json:"clusters,omitempty"`
	// Types is empty if the gap concerns more than single types. Each is RESOURCE.GROUP, or a path such as /metrics.
	Types   []string  `json:"types,omitempty"`
	Reason  GapReason `json:"reason"`
	Message string    `json:"message"`
}

// GapReason says who can close a gap.
type GapReason string

const (
	// GapForbidden means that the caller lacks a right.
	GapForbidden GapReason = "Forbidden"
	// GapUnavailable means that something gave no answer, or none that can be used.
	GapUnavailable GapReason = "Unavailable"
)

// String returns the gap in one line.
func (g ReportGap) String() string {
	subject := NameSome(g.Types)
	if subject != "" && len(g.Clusters) > 0 {
		subject += " in "
	}
	if subject += NameSome(g.Clusters); subject == "" {
		return g.Message
	}
	return subject + ": " + g.Message
}

// NameSome lists the first names of a list, and counts the rest. Clients and proxies cut long messages.
func NameSome(names []string) string { return NameFirst(names, 20) }

// NameFirst is NameSome with another limit.
func NameFirst(names []string, most int) string {
	if len(names) <= most {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
}

// ProgressKind is the kind of Progress.
const ProgressKind = "Progress"

// Progress is sent each second while a report is made, if ProgressParameter asks for it. The reply then has
// the code 200, and its last line is the report or a Status.
type Progress struct {
	metav1.TypeMeta `json:",inline"`
	// Step says what is being done, as in "reading clusters". Total is zero if it is not known.
	Step  string `json:"step"`
	Done  int    `json:"done"`
	Total int    `json:"total"`
}
