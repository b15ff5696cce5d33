package etcd

import (
	"io"
	"slices"
	"strings"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

func newLogger(w io.Writer, level zapcore.LevelEnabler) *zap.Logger {
	encoder := zapcore.NewConsoleEncoder(zap.NewDevelopmentEncoderConfig())
	return zap.New(quietCore{zapcore.NewCore(encoder, zapcore.Lock(zapcore.AddSync(w)), level)}).Named("etcd")
}

// quietCore drops one harmless error. A new database may be asked for its schema version
// before its first commit; etcd logs that, and asks again a few seconds later.
type quietCore struct{ zapcore.Core }

func (c quietCore) With(fields []zapcore.Field) zapcore.Core { return quietCore{c.Core.With(fields)} }

func (c quietCore) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if !c.Enabled(entry.Level) {
		return checked
	}
	return checked.AddCore(entry, c)
}

func (c quietCore) Write(entry zapcore.Entry, fields []zapcore.Field) error {
	tooEarly := func(f zapcore.Field) bool {
		err, ok := f.Interface.(error)
		return ok && strings.Contains(err.Error(), "cannot detect storage schema version: missing")
	}
	if entry.Message == "failed to update storage version" && slices.ContainsFunc(fields, tooEarly) {
		return nil
	}
	return c.Core.Write(entry, fields)
}
