package checkpoint

import (
	"context"
	"io"
	"path/filepath"
	"slices"

	"github.com/fleetgate/fleetgate/internal/datadir"
	"github.com/fleetgate/fleetgate/internal/member"
)

// The members' file has one frame of members, and then the APIs that they refer to, each once.
const (
	membersFile = "members"

	frameMembers frameKind = 'm'
	frameAPIs    frameKind = 'a'
)

type savedMember struct {
	member.Record
	// APIFrame counts from 1. Zero means that the member has never told its APIs.
	APIFrame int `json:"apis,omitempty"`
}

// saveMembers writes the members' file, unless it is up to date.
func (k *Keeper) saveMembers(ctx context.Context) error {
	records, path := k.members.Records(), filepath.Join(k.folder, membersFile)
	if slices.Equal(records, k.savedMembers) && exists(path) {
		return nil
	}
	saved, numbers := make([]savedMember, len(records)), map[*member.APIs]int{nil: 0}
	var distinct []*member.APIs
	for i, r := range records {
		if _, known := numbers[r.APIs]; !known {
			distinct = append(distinct, r.APIs)
			numbers[r.APIs] = len(distinct)
		}
		saved[i] = savedMember{Record: r, APIFrame: numbers[r.APIs]}
	}
	k.savedMembers = nil
	err := datadir.Replace(path, func(out io.Writer) error {
		w := newFrameWriter(k.guarded(ctx, out))
		w.begin()
		if err := w.writeJSON(frameMembers, saved); err != nil {
			return err
		}
		for _, apis := range distinct {
			if err := w.writeJSON(frameAPIs, apis); err != nil {
				return err
			}
		}
		return w.flush()
	})
	if err == nil {
		k.savedMembers = records
	}
	return err
}

func readMembers(path string) ([]member.Record, error) {
	r, err := openFrames(path)
	if err != nil {
		return nil, err
	}
	defer r.close()
	var saved []savedMember
	if err := r.nextJSON(frameMembers, &saved); err != nil {
		return nil, err
	}
	records, apis := make([]member.Record, len(saved)), []*member.APIs{nil}
	for i, s := range saved {
		if s.APIFrame == len(apis) {
			apis = append(apis, new(member.APIs))
			if err := r.nextJSON(frameAPIs, apis[s.APIFrame]); err != nil {
				return nil, err
			}
		}
		if s.APIFrame < 0 || s.APIFrame >= len(apis) {
			return nil, errDamaged
		}
		s.APIs = apis[s.APIFrame]
		records[i] = s.Record
	}
	return records, nil
}
