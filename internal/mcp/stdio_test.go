package mcp

import (
	"io"
	"strings"
	"testing"
)

func TestALineThatIsNotJSONIsAnsweredAndPassedOver(t *testing.T) {
	var out strings.Builder
	passed, err := io.ReadAll(newStdio(strings.NewReader("{}\r\n{oops\n\n[1]"), &out))
	if err != nil || string(passed) != "{}\n[1]\n" || out.String() != parseError {
		t.Errorf("passed on %q, answered %q, and ended with %v", passed, out.String(), err)
	}
}
