package logs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net/url"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/fleetgate/fleetgate/api/fleet"
)

var errDown = errors.New("connection refused")

func settle() { time.Sleep(time.Minute) }

func inBubble(t *testing.T, name string, req Request, test func(*rig)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(newRig(t, req)) }) })
}

// printHard writes lines that share their times, go back in time, repeat, are empty and are long.
func (r *rig) printHard(random *rand.Rand, count int) (lines []string) {
	for range count {
		time.Sleep([]time.Duration{0, 0, time.Microsecond, 700 * time.Millisecond}[random.IntN(4)])
		text := fmt.Sprint(random.Int())
		text = []string{text, text, text, "same", "", text + strings.Repeat("x", 40<<10)}[random.IntN(6)]
		r.Write(time.Now().Add(-time.Duration(random.IntN(8)/7)*time.Millisecond), text+"\n")
		lines = append(lines, text)
	}
	return lines
}

func (r *rig) dropGaps() {
	r.events = slices.DeleteFunc(r.events, func(e fleet.LogEvent) bool { return e.Type == fleet.LogGap || e.Type == fleet.LogGapClosed })
}

func TestAFollowedLogHasEachLineOnceThroughCutsRestartsAndResumes(t *testing.T) {
	for seed := range uint64(60) {
		inBubble(t, fmt.Sprint(seed), Request{Follow: true}, func(r *rig) {
			random, cuts := rand.New(rand.NewPCG(seed, 1)), rand.New(rand.NewPCG(seed, 2))
			r.room = func() int { return []int{1 + cuts.IntN(300), 1 + cuts.IntN(200<<10), math.MaxInt}[cuts.IntN(3)] }
			r.follow()
			var want []string
			for run := range int32(3) {
				known := r.told() // a client that falls two runs behind has a loss
				for range 6 {
					want = append(want, r.printHard(random, random.IntN(12))...)
					switch random.IntN(3) {
					case 0:
						r.cut(errDown)
						want = append(want, r.printHard(random, 5)...)
						r.cut(nil)
					case 1:
						r.stop()
						r.resume(min(random.IntN(3), len(r.events)-known))
						r.follow()
					}
				}
				r.Restart()
				time.Sleep(time.Duration(2+random.IntN(1000)) * time.Millisecond)
				want = append(want, r.printHard(random, 1)...)
				r.setStatus(containerStatus{run: run + 1, running: true, restarted: true, isEarlier: true})
				time.Sleep(10 * time.Minute)
			}
			r.stop()
			r.dropGaps()
			r.expect(want...)
		})
	}
}

func TestARunThatEndsDuringACutIsNotTakenForTheNext(t *testing.T) {
	inBubble(t, "", Request{Follow: true}, func(r *rig) {
		r.follow()
		r.Write(time.Now(), "first\n")
		settle()
		r.Restart()
		r.setStatus(containerStatus{run: 1, running: true, restarted: true, isEarlier: true})
		settle()
		r.cut(errDown)
		time.Sleep(time.Millisecond)
		r.Write(time.Now(), "second\n")
		r.Restart()
		time.Sleep(time.Millisecond)
		r.Write(time.Now(), "third\n")
		r.cut(nil)
		time.Sleep(time.Second)
		r.setStatus(containerStatus{run: 2, running: true, restarted: true, isEarlier: true})
		settle()
		r.expect("first", "second", "third")
	})
}

func TestALogThatIsNotFollowedIsWholeWhereverItIsCut(t *testing.T) {
	const lineBytes = len("2000-01-01T00:00:00.000000000Z a\n")
	for room := 1; room <= 4*lineBytes; room++ {
		inBubble(t, fmt.Sprint(room), Request{}, func(r *rig) {
			r.Write(time.Now().Add(-time.Minute), "a\nb\n")
			r.Write(time.Now().Add(-time.Second), "c\nd\n")
			r.room = func() int {
				if r.requests == 1 {
					return room
				}
				return math.MaxInt
			}
			r.stream.readOnce(r.t.Context())
			r.expect("a", "b", "c", "d")
		})
	}
}

func TestALogThatIsNotFollowed(t *testing.T) {
	ago := func(seconds float64) time.Time { return time.Now().Add(-time.Duration(seconds * float64(time.Second))) }
	inBubble(t, "needs one request for a whole tail, which comes before the pattern", Request{Tail: new(int64(2)), Grep: "^b"}, func(r *rig) {
		r.Write(ago(5), "b1\nb2\nc\n")
		r.stream.readOnce(r.t.Context())
		if r.expect("b2"); r.asked() != 1 {
			r.t.Errorf("made %d requests", r.asked())
		}
	})
	inBubble(t, "starts within a second", Request{Since: "2500ms"}, func(r *rig) {
		r.Write(ago(2.6), "old\n")
		r.Write(ago(2.4), "new\r\n")
		r.stream.readOnce(r.t.Context())
		r.expect("new")
	})
	inBubble(t, "has a last line without an end, after a tail that begins inside a line", Request{Tail: new(int64(2))}, func(r *rig) {
		r.Write(ago(3), strings.Repeat("x", 16<<10))
		r.Write(ago(2.9), "rest\n")
		r.Write(ago(2), "last words")
		r.stream.readOnce(r.t.Context())
		r.expect("rest", "last words")
	})
	for name, c := range map[string]struct {
		Request
		after string
		want  []string
	}{
		"a time":                {Request{Since: "3s"}, "after\n", []string{"after"}},
		"a time, with no other": {Request{Since: "3s"}, "", nil},
		"a tail":                {Request{Tail: new(int64(1))}, "after\nno end", []string{"no end"}},
	} {
		inBubble(t, "lacks the rest of a line that began before "+name, c.Request, func(r *rig) {
			r.Write(ago(3.1), strings.Repeat("x", 16<<10))
			r.Write(ago(2.9), "rest\n")
			for i, text := range slices.Collect(strings.Lines(c.after)) {
				r.Write(ago(2.8-float64(i)/10), text)
			}
			r.stream.readOnce(r.t.Context())
			r.expect(c.want...)
		})
	}
	inBubble(t, "cuts a very long line, and says by how much", Request{}, func(r *rig) {
		r.Write(ago(3), strings.Repeat("x", 3<<20)+"\nnext\n")
		r.stream.readOnce(r.t.Context())
		if long := r.events[0]; len(long.Text) > maxLineBytes || len(long.Text) < maxLineBytes-readBytes || len(long.Text)+long.Omitted != 3<<20 {
			r.t.Errorf("got %d bytes, and %d omitted", len(long.Text), long.Omitted)
		}
		if r.expect(r.events[0].Text, "next"); !r.account.TryReserve(r.account.Limit()) {
			r.t.Error("the line still holds memory")
		}
	})
	inBubble(t, "is a gap if it is always cut", Request{}, func(r *rig) {
		r.Write(ago(3), "a\n")
		r.Write(ago(2), "b\n")
		r.room = func() int { return len("2000-01-01T00:00:00.000000000Z a\n") }
		r.stream.readOnce(r.t.Context())
		r.expect("a", "<Gap>")
	})
	inBubble(t, "is a gap if the kubelet writes an error in its place", Request{}, func(r *rig) {
		r.stream.open = func(context.Context, url.Values) (io.ReadCloser, error) {
			return io.NopCloser(strings.NewReader("unable to retrieve container logs for containerd://1")), nil
		}
		r.stream.readOnce(r.t.Context())
		if r.expect("<Gap>"); !strings.Contains(r.events[0].Message, "unable to retrieve") {
			r.t.Errorf("got %q", r.events[0].Message)
		}
	})
	inBubble(t, "is a gap if the kubelet hangs", Request{}, func(r *rig) {
		r.stream.open = func(ctx context.Context, _ url.Values) (io.ReadCloser, error) {
			body, pipe := io.Pipe()
			context.AfterFunc(ctx, func() { pipe.CloseWithError(ctx.Err()) })
			return body, nil
		}
		start := time.Now()
		r.stream.readOnce(r.t.Context())
		if r.expect("<Gap>"); time.Since(start) != answerTimeout {
			r.t.Errorf("took %v", time.Since(start))
		}
	})
	inBubble(t, "is that of the last crash if the kubelet has dropped the previous one", Request{Previous: true}, func(r *rig) {
		r.Write(ago(1), "panic\n")
		r.setStatus(containerStatus{run: 2, restarted: true, isEarlier: true})
		r.stream.readOnce(r.t.Context())
		r.expect("<Note>", "panic")
	})
}

func TestAFollowedLog(t *testing.T) {
	follow, restarted := Request{Follow: true}, func(run int32) containerStatus {
		return containerStatus{run: run, running: true, restarted: true, isEarlier: true}
	}
	inBubble(t, "is a gap while its node is down, and asks less and less often", follow, func(r *rig) {
		r.follow()
		r.print("a")
		settle()
		r.cut(errDown)
		r.print("b")
		time.Sleep(10 * time.Minute)
		r.cut(nil)
		settle()
		if r.expect("a", "<Gap>", "<GapClosed>", "b"); r.asked() > 50 {
			r.t.Errorf("made %d requests", r.asked())
		}
	})
	inBubble(t, "is a gap at once if it is forbidden", follow, func(r *rig) {
		r.cut(apierrors.NewForbidden(pods().GroupResource(), "web-0", errDown))
		r.follow()
		synctest.Wait()
		if r.expect("<Gap>"); r.events[0].Reason != fleet.GapForbidden {
			r.t.Errorf("got %q", r.events[0].Reason)
		}
	})
	inBubble(t, "tells of a rotation during a cut", follow, func(r *rig) {
		r.follow()
		r.print("a")
		settle()
		r.cut(nil)
		r.print("lost")
		r.Rotate()
		r.print("c")
		settle()
		r.expect("a", "<Loss>", "c")
	})
	inBubble(t, "tells of a run that its node no longer has", follow, func(r *rig) {
		r.follow()
		r.print("a")
		settle()
		r.cut(errDown)
		for _, line := range []string{"b", "c"} {
			r.Restart()
			r.print(line)
		}
		r.cut(nil)
		r.setStatus(restarted(2))
		settle()
		r.expect("a", "<Loss>", "b", "c")
	})
	inBubble(t, "has each run of a crash loop, and is left alone in between", follow, func(r *rig) {
		r.follow()
		for run := range int32(3) {
			time.Sleep(time.Second)
			r.Write(time.Now(), fmt.Sprint("start\nend of ", run))
			r.Exit()
			r.setStatus(containerStatus{run: run, restarted: true})
			settle()
			before := r.asked()
			if settle(); r.asked() != before {
				r.t.Fatal("a container that waits is asked again")
			}
			r.Restart()
		}
		r.expect("start", "end of 0", "start", "end of 1", "start", "end of 2")
	})
	for _, tail := range []int64{0, 1} {
		inBubble(t, fmt.Sprint("has more than a tail of ", tail, " if it is opened late"), Request{Follow: true, Tail: &tail}, func(r *rig) {
			r.Write(time.Now().Add(-time.Minute), "old\n")
			r.cut(errDown)
			r.follow()
			r.print("a b c")
			r.cut(nil)
			settle()
			r.expect("a", "b", "c")
		})
	}
	inBubble(t, "goes on after a tail that began among lines of one time", Request{Follow: true, Tail: new(int64(2))}, func(r *rig) {
		r.Write(time.Now(), "a\nb\nc\nd\n")
		r.follow()
		settle()
		r.cut(nil)
		r.print("e")
		settle()
		r.expect("c", "d", "e")
	})
	inBubble(t, "is resumed after lines that the pattern left out", Request{Follow: true, Tail: new(int64(1)), Grep: "error"}, func(r *rig) {
		r.print("error0 fine")
		r.follow()
		settle()
		r.stop()
		r.print("error1 error2 fine")
		r.resume(0)
		r.follow()
		settle()
		r.expect("error1", "error2")
	})
	for name, want := range map[string][]string{"ended": {"a", "<Note>", "<Removed>"}, "cut": {"a", "<Gap>", "<Loss>", "<Removed>"}} {
		inBubble(t, "of a pod that goes after it was "+name, follow, func(r *rig) {
			r.follow()
			r.print("a")
			settle()
			if name == "cut" {
				r.cut(errDown)
				settle()
			} else {
				r.Exit()
				time.Sleep(time.Second)
			}
			r.stop()
			r.stream.leave("its pod is gone", false)
			r.expect(want...)
		})
	}
}
