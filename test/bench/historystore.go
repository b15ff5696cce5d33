package main

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/fleetgate/fleetgate/internal/history"
	"github.com/fleetgate/fleetgate/internal/history/database"
)

// roomyBytes is a bound that the benchmark's histories stay far below.
const roomyBytes = 64 << 30

// openHistory opens that of a stopped gateway. The caller must close it.
func openHistory(ctx context.Context, folder string) (*history.Store, error) {
	return history.Open(ctx, history.Options{Engine: database.Embedded(folder, roomyBytes), Span: 7 * 24 * time.Hour})
}

// podStreams returns one for each cluster whose pods were recorded in a window.
func podStreams(w *history.Window) []history.Stream {
	return slices.DeleteFunc(w.Recorded(), func(s history.Stream) bool { return s.Type.GVR.Resource != "pods" })
}

// stopAndCount stops the gateway, and reads the changes to pods since a time from its history, as far as that reaches back.
// The report of changes would take many times as long, since it describes each one.
func (g *gateway) stopAndCount(ctx context.Context, since time.Time) (changes, gaps int, _ error) {
	until := time.Now()
	if err := g.Stop(); err != nil {
		return 0, 0, err
	}
	past, err := openHistory(ctx, g.historyFolder())
	if err != nil {
		return 0, 0, err
	}
	defer past.Close()
	window, err := past.Between(ctx, since, until)
	if err != nil {
		return 0, 0, err
	}
	streams := podStreams(window)
	if len(streams) == 0 {
		return 0, 0, errors.New("the history has no pods")
	}
	for _, s := range streams {
		gaps += len(window.Interruptions(s, until))
	}
	all := history.Search{Types: []*history.Type{streams[0].Type}, Status: true, Keep: func(history.Stream, string, string) bool { return true }}
	for _, err := range window.Changes(ctx, all) {
		if err != nil {
			return 0, 0, err
		}
		changes++
	}
	return changes, gaps, nil
}
