package main

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"runtime"
	"strconv"
	"strings"
	"time"
)

// gatewayName is the gateway's name among a row's figures.
const gatewayName = "Fleetgate"

type report struct {
	Date     string     `json:"date"`
	Machine  string     `json:"machine"`
	Sections []*section `json:"sections"`
}

type section struct {
	Name  string `json:"name"`
	Title string `json:"title"`
	Rows  []*row `json:"rows"`
	// Error tells why rows are missing.
	Error string `json:"error,omitempty"`
}

// row is one quantity. Its first figure is judged, and the others are there to compare with.
type row struct {
	Name    string   `json:"name"`
	Unit    string   `json:"unit"`
	Figures []figure `json:"figures"`
	// Base names the figure by which the first is divided to give Ratio.
	Base  string   `json:"base,omitempty"`
	Ratio *float64 `json:"ratio,omitempty"`
	// Target bounds Ratio, or without a Base the first figure.
	Target *target `json:"target,omitempty"`
	// Met is nil if there is no target, or its Base was not measured.
	Met *bool `json:"met,omitempty"`
}

type figure struct {
	Of    string  `json:"of"`
	Value float64 `json:"value"`
}

type target struct {
	Bound   float64 `json:"bound"`
	AtLeast bool    `json:"atLeast"`
}

func atMost(bound float64) *target  { return &target{Bound: bound} }
func atLeast(bound float64) *target { return &target{Bound: bound, AtLeast: true} }

func newReport() (*report, error) {
	memory, err := procBytes("/proc/meminfo", "MemTotal")
	if err != nil {
		return nil, fmt.Errorf("the benchmark needs Linux: %w", err)
	}
	// Some architectures name no model.
	model, _ := procValue("/proc/cpuinfo", "model name")
	machine := fmt.Sprintf("%d cores %s, %.0f GB, %s/%s, %s", runtime.NumCPU(), model, memory/1e9, runtime.GOOS, runtime.GOARCH, runtime.Version())
	return &report{Date: time.Now().Format(time.DateOnly), Machine: machine}, nil
}

func (s *section) add(name, unit string, figures ...figure) *row {
	r := &row{Name: name, Unit: unit, Figures: figures}
	s.Rows = append(s.Rows, r)
	progress("  %s: %s", name, r.list(figures))
	return r
}

// against compares the first figure with the one named base. The target may be nil.
func (r *row) against(base string, t *target) {
	r.Base, r.Target = base, t
	for _, f := range r.Figures[1:] {
		if f.Of == base && f.Value > 0 {
			r.Ratio = new(r.Figures[0].Value / f.Value)
			r.judge(*r.Ratio)
		}
	}
}

// within sets a target for the first figure itself.
func (r *row) within(t *target) {
	r.Target = t
	r.judge(r.Figures[0].Value)
}

// missIf fails a row whose measurement was given up, whatever its figure.
func (r *row) missIf(gaveUp bool) {
	if gaveUp {
		r.Name += " (given up)"
		if r.Target != nil {
			r.Met = new(false)
		}
	}
}

func (r *row) judge(value float64) {
	if t := r.Target; t != nil {
		r.Met = new(t.AtLeast && value >= t.Bound || !t.AtLeast && value <= t.Bound)
	}
}

// number keeps at least three significant digits.
func number(v float64) string {
	if math.Abs(v) >= 100 {
		return strconv.FormatFloat(v, 'f', 0, 64)
	}
	return strconv.FormatFloat(v, 'g', 3, 64)
}

func ratio(v float64) string {
	if v > 0 && v < 0.25 {
		return "1/" + number(1/v)
	}
	return number(v) + " x"
}

func (r *row) amount(v float64) string { return strings.TrimSpace(number(v) + " " + r.Unit) }

func (r *row) list(figures []figure) string {
	var parts []string
	for _, f := range figures {
		parts = append(parts, f.Of+": "+r.amount(f.Value))
	}
	return strings.Join(parts, "; ")
}

func (r *row) cells() []string {
	var compared, goal, result string
	if r.Ratio != nil {
		compared = ratio(*r.Ratio) + " " + r.Base
	}
	for _, f := range r.Figures {
		if f.Of == baselineName && f.Value > 0 {
			compared = strings.TrimPrefix(compared+"; "+ratio(r.Figures[0].Value/f.Value)+" "+baselineName, "; ")
		}
	}
	if t := r.Target; t != nil {
		goal = r.amount(t.Bound)
		if r.Base != "" {
			goal = ratio(t.Bound) + " " + r.Base
		}
		goal = map[bool]string{false: "at most ", true: "at least "}[t.AtLeast] + goal
		result = "not compared"
		if r.Met != nil {
			result = map[bool]string{false: "**missed**", true: "met"}[*r.Met]
		}
	}
	return []string{r.Name, r.amount(r.Figures[0].Value), r.list(r.Figures[1:]), compared, goal, result}
}

func (r *report) markdown() string {
	var b strings.Builder
	fmt.Fprintf(&b, "%s, on %s.\n", r.Date, r.Machine)
	for _, s := range r.Sections {
		fmt.Fprintf(&b, "\n## %s\n\n| | %s | Beside | Ratio | Target | Result |\n|---|---|---|---|---|---|\n", s.Title, gatewayName)
		for _, row := range s.Rows {
			fmt.Fprintf(&b, "| %s |\n", strings.Join(row.cells(), " | "))
		}
		if s.Error != "" {
			b.WriteString("\nThis section is incomplete: a measurement failed.\n")
		}
	}
	return b.String()
}

// save writes the files whose paths are not empty.
func (r *report) save(jsonPath, chartPath string) error {
	if jsonPath != "" {
		data, err := json.MarshalIndent(r, "", "  ")
		if err != nil {
			return err
		}
		if err := os.WriteFile(jsonPath, append(data, '\n'), 0o644); err != nil {
			return err
		}
	}
	if chartPath == "" {
		return nil
	}
	return os.WriteFile(chartPath, []byte(r.chart()), 0o644)
}
