package output

import (
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestProgressShowsOnlyOnATerminalAndLeavesNoTrace(t *testing.T) {
	for width, want := range map[int]string{
		0:  "warning\n",
		24: eraseLine + "Waiting (1s)" + eraseLine + "warning\n" + eraseLine + `Reading \x1b 1 of 1000 ` + eraseLine,
	} {
		synctest.Test(t, func(t *testing.T) {
			var screen strings.Builder
			p, stop := showProgress(&screen, width, "Waiting")
			time.Sleep(1500 * time.Millisecond)
			_, _ = io.WriteString(p.Beside(&screen), "warning\n")
			p.Set("Reading \x1b 1 of 1000 clusters")
			time.Sleep(time.Second)
			if stop(); screen.String() != want {
				t.Errorf("%d columns: got %q, want %q", width, &screen, want)
			}
		})
	}
}
