package logs

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

const (
	// The pause after a failure doubles from firstPause to longestPause.
	firstPause, longestPause = 200 * time.Millisecond, 15 * time.Second
	// gapAfter is how many failures in a row, with no new line between them, make a gap.
	gapAfter = 5
	// statusLag is how much later than its kubelet the cache may know that a container has restarted.
	statusLag = 3 * time.Second
	// A read that has lasted steadyAfter has worked, however it ends. One that ends within promptly did not wait for lines.
	steadyAfter, promptly = 10 * time.Second, time.Second
)

// streamStatus is what a session knows of a stream's container.
type streamStatus struct {
	containerStatus
	// down means that the cluster does not answer, which is a gap of its own.
	down bool
	// removed says why the pod is no longer listed. It is empty while it is.
	removed string
}

// A stream decides which of a container's logs to read, and what to do when that fails. One goroutine at a time runs it.
type stream struct {
	reader
	status  atomic.Pointer[streamStatus]
	changed chan struct{}
	// restarted is when a status has last told of another run.
	restarted atomic.Pointer[time.Time]

	failures int
	// isGap means that a LogGap has been sent and not closed. brokenOff means that the log could be opened all the same.
	isGap, brokenOff bool
	// clean means that the last answer that began has ended well. drained means that the run's end is confirmed.
	clean, drained bool
	// doubted is when the anchor was first found missing.
	doubted time.Time
}

func (s *stream) setStatus(status streamStatus) {
	if old := s.status.Swap(&status); old != nil && *old != status {
		if old.run != status.run {
			s.restarted.Store(new(time.Now()))
		}
		wakeup.Signal(s.changed)
	}
}

func (s *stream) openGap(err error) {
	if s.isGap {
		return
	}
	reason := fleet.GapUnavailable
	if apierrors.IsForbidden(err) {
		reason = fleet.GapForbidden
	}
	_, inBody := errors.AsType[kubeletError](err)
	s.isGap, s.brokenOff = true, inBody || errors.Is(err, errCut)
	s.tell(fleet.LogGap, reason, fmt.Sprintf("%.500v", err))
}

func (s *stream) noteReading(newLine bool) {
	if newLine || !s.brokenOff {
		s.closeGap()
	}
}

func (s *stream) closeGap() {
	if s.isGap {
		s.isGap = false
		s.tell(fleet.LogGapClosed, "", "")
	}
}

// isAbsent reports whether an error says that the kubelet has no such log.
func isAbsent(err error) bool {
	_, inBody := errors.AsType[kubeletError](err)
	return inBody || apierrors.IsBadRequest(err) || apierrors.IsNotFound(err)
}

// pause waits after a failure, but no longer than until the container's status changes.
func (s *stream) pause(ctx context.Context) {
	select {
	case <-time.After(wait.Jitter(min(firstPause<<min(max(s.failures-1, 0), 10), longestPause), 0.2)):
	case <-s.changed:
	case <-ctx.Done():
	}
}

// count takes the end of an attempt that began at some time, and after some lines.
func (s *stream) count(began time.Time, lines int64, err error) {
	if s.failures++; s.lines > lines || time.Since(began) >= steadyAfter && !errors.Is(err, errSilent) {
		s.failures = 1
	}
}

// readOnce reads the log as it is now.
func (s *stream) readOnce(ctx context.Context) {
	for previous := s.Previous; ctx.Err() == nil; {
		began, lines := time.Now(), s.lines
		err := s.readToEnd(ctx, previous)
		switch s.count(began, lines, err); {
		case err == nil:
			return
		case errors.Is(err, errAnchorMissing):
			s.loseAnchor()
		case previous && isAbsent(err) && s.lines == 0 && !s.status.Load().running && s.status.Load().isEarlier:
			// A kubelet keeps one dead container, and so drops the previous one as soon as the next has crashed.
			previous = false
			s.tell(fleet.LogNote, "", s.source.String()+" has ended again, and its node has only the log of that run")
		case s.failures >= gapAfter || isAbsent(err) || apierrors.IsForbidden(err) || errors.Is(err, errSilent):
			s.acceptUnfinished()
			s.openGap(err)
			return
		case s.unfinished == nil || s.failures > 1: // the end of a line is asked for at once
			s.pause(ctx)
		}
	}
}

func (s *stream) loseAnchor() {
	s.acceptUnfinished()
	s.at.inherited = true
	s.tell(fleet.LogLoss, "", "its log was rotated or replaced during a cut, so lines after "+s.at.time.Format(time.RFC3339)+" may be missing")
}

// follow reads the container's runs, one after the other. It returns the status for which there is no more to read.
func (s *stream) follow(ctx context.Context) streamStatus {
	for {
		status := *s.status.Load()
		if status.removed != "" || ctx.Err() != nil {
			return status
		}
		began, lines := time.Now(), s.lines
		var err error
		switch {
		case status.run < s.at.run: // a node that restarts can count from zero again
			s.moveTo(status.run)
			continue
		case status.run > s.at.run:
			if err = s.finishRun(ctx, status); err == nil {
				continue
			}
		case status.running:
			err = s.followRun(ctx)
		default:
			if err = s.drain(ctx, false); err == nil {
				return status
			}
		}
		if s.count(began, lines, err); s.lines > lines {
			s.doubted = time.Time{}
		}
		if ctx.Err() == nil && !s.recover(status, err) {
			return status
		}
		s.pause(ctx)
	}
}

// recover takes the end of a read that has left more to read, and reports whether to try again.
func (s *stream) recover(status streamStatus, err error) bool {
	switch {
	case errors.Is(err, errAnchorMissing):
		// Mostly the container has restarted, and the status that says so is on its way.
		if s.doubted.IsZero() {
			s.doubted = time.Now()
		} else if time.Since(s.doubted) >= statusLag && s.status.Load().containerStatus == status.containerStatus {
			s.loseAnchor()
		}
		s.failures = min(s.failures, 3)
	case isAbsent(err) && s.clean && (status.deleting || s.at.ended && !status.running):
		return false // the kubelet has removed a log that was read
	case apierrors.IsForbidden(err):
		s.failures = max(s.failures, 2*gapAfter)
		s.openGap(err)
	case s.failures >= gapAfter && err == nil:
		if !s.at.ended || s.failures >= gapAfter+2 { // a status can lag by some seconds
			s.openGap(errCut)
		}
	case s.failures >= gapAfter && !s.status.Load().down:
		s.openGap(err)
		return status.running || !isAbsent(err)
	}
	return true
}

// followRun reads the present run until it ends or is cut, which look alike.
func (s *stream) followRun(ctx context.Context) error {
	began, lines := time.Now(), s.lines
	s.drained = false
	// Without a line of its own, nothing tells this run's log from that of a later one whose status is still on its way.
	if told := s.restarted.Load(); s.at.inherited && (told == nil || began.Sub(*told) > promptly) {
		s.confirm = func() bool {
			return wakeup.Sleep(ctx, time.Until(began.Add(statusLag))) && s.status.Load().run == s.at.run
		}
	}
	err := s.read(ctx, false, true)
	s.confirm = nil
	if !isAbsent(err) && !errors.Is(err, errAnchorMissing) {
		s.clean = err == nil
	}
	if err == nil && s.lines == lines && time.Since(began) < promptly && !s.at.ended {
		s.at.ended = true // a kubelet would have waited for the next line of a container that runs
		s.tell(fleet.LogProgress, "", "")
	}
	return err
}

// drain reads the rest of a run that is over.
func (s *stream) drain(ctx context.Context, previous bool) error {
	if s.drained {
		return nil
	}
	if err := s.readToEnd(ctx, previous); err != nil {
		return err
	}
	s.drained, s.clean, s.at.ended = true, true, true
	s.closeGap()
	s.tell(fleet.LogProgress, "", "")
	return nil
}

// finishRun reads what is left of the position's run, which is no longer the present one, and moves on to the next that the kubelet has.
func (s *stream) finishRun(ctx context.Context, status streamStatus) error {
	next := status.run
	if status.isEarlier && s.at.run == status.run-1 {
		if err := s.drain(ctx, true); err != nil && !isAbsent(err) {
			return err
		}
	} else if status.isEarlier {
		next--
	}
	lost := !s.at.ended || next > s.at.run+1
	s.acceptUnfinished()
	if s.moveTo(next); lost {
		s.tell(fleet.LogLoss, "", "it has restarted, and its node no longer has all that it wrote before")
	}
	return nil
}

func (s *stream) moveTo(run int32) {
	s.at.moveTo(run)
	s.tail, s.drained, s.failures, s.doubted = nil, false, 0, time.Time{}
}

// leave tells why the pod is no longer listed. cut means that its log was still being read.
func (s *stream) leave(why string, cut bool) {
	s.acceptUnfinished()
	if !s.drained && (cut || s.isGap || !s.clean) {
		s.tell(fleet.LogLoss, "", why+", and its last lines may be missing")
	} else {
		s.tell(fleet.LogNote, "", s.source.String()+": "+why)
	}
	s.isGap, s.at.left = false, true
	s.tell(fleet.LogRemoved, "", "")
}
