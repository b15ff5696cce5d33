#!/bin/sh
# Builds a static fleetgate for $GOOS and $GOARCH into the file named, with its version and commit.
set -eu
cd "$(dirname "$0")/.."

stamp=github.com/fleetgate/fleetgate/internal/cli
version=${VERSION:-$(git describe --tags --always --dirty 2>/dev/null || true)}
commit=$(git rev-parse HEAD 2>/dev/null || true)
CGO_ENABLED=0 exec go build -trimpath -ldflags "-s -w -X $stamp.version=$version -X $stamp.commit=$commit" -o "$1" ./cmd/fleetgate
