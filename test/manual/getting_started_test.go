// Package manual runs the commands of docs/getting-started.md and of some guides against the demo, and compares their output with the pages.
package manual

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/fleetgate/fleetgate/hack/demo/sample"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

func TestGettingStarted(t *testing.T) {
	// The guides that only read come first, because the tour changes the demo. The others go on from its end.
	steps, guides := stepsOf(t, "getting-started"), stepsOf(t, "guides/problems", "guides/why", "guides/logs", "guides/images", "guides/sums", "guides/drift", "guides/upgrade-check", "guides/certs")
	if len(steps) < 2 || steps[0].command != "make demo" {
		t.Fatalf("the page must start with \"make demo\" and go on to use it, but its commands are %q", steps)
	}
	steps = append(steps, stepsOf(t, "guides/history", "guides/review-access", "guides/guards", "guides/revoke")...)
	greeting := startDemo(t)
	if err := steps[0].check(greeting); err != nil {
		t.Fatal(err)
	}

	// Each command gets a shell into which the demo's export and alias lines were pasted, as the page says.
	pasted := strings.Join(regexp.MustCompile(`(?m)^ *(export|alias) .*\n`).FindAllString(greeting, -1), "")
	shell := fleettest.Command{Program: "sh", Env: []string{"KUBECACHEDIR=" + t.TempDir(), "KUBERC=off"}}
	t.Chdir(t.TempDir())
	var page, began string
	for _, s := range append(guides, steps[1:]...) {
		if s.page != page {
			page, began = s.page, time.Now().UTC().Format(time.RFC3339Nano)
		}
		s.command = strings.NewReplacer("2027-01-01T10:00:00Z", began, "10:00", began).Replace(s.command)
		run := func() error {
			// The page shows both streams, and also shows commands that are meant to fail.
			return s.check(shell.Try(t.Context(), "-c", "exec 2>&1\n"+pasted+s.command).Stdout)
		}
		if s.onlyReads() {
			// A read may come before the gateway has seen the last change, as a reader's may.
			fleettest.Eventually(t, run)
		} else if err := run(); err != nil {
			t.Fatal(err)
		}
	}
}

func stepsOf(t *testing.T, pages ...string) (all []step) {
	t.Helper()
	for _, name := range pages {
		page, err := os.ReadFile("../../docs/" + name + ".md")
		if err != nil {
			t.Fatal(err)
		}
		steps, err := parse(string(page))
		if err != nil || len(steps) == 0 {
			t.Fatalf("%s has %d commands: %v", name, len(steps), err)
		}
		for _, s := range steps {
			s.page = name
			all = append(all, s)
		}
	}
	return all
}

func TestOutputIsCompared(t *testing.T) {
	s := step{output: "db-0@west   0/1   12 (40s ago)   https://127.0.0.1:1234   v1.34.3\nError: ... refused\n"}
	for got, want := range map[string]bool{
		"db-0@west 0/1 12 (2m1s ago) https://127.0.0.1:99 v1.35.0\nError: it was refused\n": true,
		"db-0@east 0/1 12 (2s ago) https://127.0.0.1:99 v1.35.0\nError: it was refused\n":   false,
		"db-0@west 0/1 13 (2s ago) https://127.0.0.1:99 v1.35.0\nError: it was refused\n":   false,
		"db-0@west 0/1 12 (2s ago) https://127.0.0.1:99 v1.35.0\nError: it was refused\nx":  false,
		"": false,
	} {
		if err := s.check(got); (err == nil) != want {
			t.Errorf("%q: got the error %v, want a match: %t", got, err, want)
		}
	}
}

func TestCommandsThatWouldNotRunAreRefused(t *testing.T) {
	for _, page := range []string{"```sh\nkubectl get pods\n```\n", "```console\nkubectl get pods\n```\n", "1. Run:\n   ```console\n   $ true\n   ```\n"} {
		if steps, err := parse(page); err == nil {
			t.Errorf("%q gave the steps %q, want an error", page, steps)
		}
	}
}

// startDemo runs the demo until the test ends, and returns what it has printed once it is up.
func startDemo(t *testing.T) string {
	t.Helper()
	ctx, stop := context.WithCancel(t.Context())
	printed, out := io.Pipe()
	ended := make(chan error, 1)
	go func() {
		err := sample.Run(ctx, out)
		_ = out.Close()
		ended <- err
	}()
	t.Cleanup(func() {
		stop()
		_ = printed.Close()
		if err := <-ended; err != nil {
			t.Errorf("the demo failed: %v", err)
		}
	})

	var greeting strings.Builder
	for lines := bufio.NewScanner(printed); lines.Scan(); {
		greeting.WriteString(lines.Text() + "\n")
		if strings.HasPrefix(lines.Text(), "Ctrl-C") {
			return greeting.String()
		}
	}
	t.Fatalf("the demo ended before it was up, and printed:\n%s", &greeting)
	return ""
}

// step is a command of the page, with the output that the page shows for it.
type step struct{ page, command, output string }

// parse returns the steps in a page's code blocks. It refuses a block of any other form than a
// console session, because its commands would go untested.
func parse(page string) (steps []step, err error) {
	for _, block := range regexp.MustCompile("(?ms)^ *```(\\w*)\n(.*?)^ *```").FindAllStringSubmatch(page, -1) {
		language, text := block[1], block[2]
		if language != "console" || !strings.HasPrefix(text, "$ ") {
			return nil, fmt.Errorf("this block must be marked as console, and start with \"$ \":\n%s", text)
		}
		for line := range strings.Lines(text) {
			if command, ok := strings.CutPrefix(line, "$ "); ok {
				steps = append(steps, step{command: strings.TrimSpace(command)})
			} else {
				steps[len(steps)-1].output += line
			}
		}
	}
	return steps, nil
}

// onlyReads reports whether the command can be repeated without effect.
func (s step) onlyReads() bool {
	return regexp.MustCompile(` (get|search|diff|list|images|upgrade-check|certs|access|changes|problems|why)( |$)`).MatchString(s.command)
}

// check returns an error unless got is the output that the page shows, in which "..." matches any text.
func (s step) check(got string) error {
	pattern := strings.ReplaceAll(regexp.QuoteMeta(stable(s.output)), regexp.QuoteMeta("..."), ".*")
	if !regexp.MustCompile("(?s)^" + pattern + "$").MatchString(stable(got)) {
		return fmt.Errorf("$ %s\nprinted:\n%s\nbut the page shows:\n%s", s.command, got, s.output)
	}
	return nil
}

// stable takes out what differs between runs: ages, dates, times, ports, the Kubernetes version, and the widths of columns.
func stable(output string) string {
	output = regexp.MustCompile(`\b(\d{1,3}[smh])+\b|\b\d{4}-\d\d-\d\d(T[\d:]+(Z|[+-][\d:]+))?\b|\b\d\d:\d\d:\d\d\b|127\.0\.0\.1:\d+|\bv1\.\d+\.\d+\S*`).ReplaceAllString(output, "*")
	return strings.TrimSpace(regexp.MustCompile(` +`).ReplaceAllString(output, " "))
}
