package budget

import (
	"context"
	"io"
)

// Meter reserves memory for what is read through it. What a sender has only announced costs nothing,
// so a stalled one holds no more than it has sent.
type Meter struct {
	ctx      context.Context
	account  *Account
	from     io.Reader
	factor   int64
	reserved int64
	refusal  error
}

// Meter returns a reader that reserves factor bytes for each one that it reads.
func (a *Account) Meter(ctx context.Context, from io.Reader, factor int64) *Meter {
	return &Meter{ctx: ctx, account: a, from: from, factor: factor}
}

func (m *Meter) Read(p []byte) (int, error) {
	if m.refusal != nil {
		return 0, m.refusal
	}
	n, err := m.from.Read(p)
	if refusal := m.account.Reserve(m.ctx, int64(n)*m.factor); refusal != nil {
		if m.ctx.Err() == nil {
			m.refusal = refusal
		}
		return 0, refusal
	}
	m.reserved += int64(n) * m.factor
	return n, err
}

// Reserved returns what the Meter has added to its account.
func (m *Meter) Reserved() int64 { return m.reserved }

// Refusal returns the Status with which the budget has ended the reading, or nil.
func (m *Meter) Refusal() error { return m.refusal }
