package etcd

import (
	"errors"
	"strings"
	"testing"

	"go.uber.org/zap"
)

func TestLoggerKeepsOnlyRealErrors(t *testing.T) {
	var out strings.Builder
	logger := newLogger(&out, zap.ErrorLevel).With(zap.String("member", "a"))
	logger.Warn("slow request")
	logger.Error("failed to update storage version", zap.Error(errors.New("cannot detect storage schema version: missing term information")))
	logger.Error("failed to update storage version", zap.Error(errors.New("disk full")))
	if got := out.String(); strings.Count(got, "\n") != 1 || !strings.Contains(got, "disk full") {
		t.Errorf("logged %q, want only the full disk", got)
	}
}
