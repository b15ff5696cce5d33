# See docs/development.md.

BINARY := $(CURDIR)/bin/fleetgate

# The packages whose goroutines share state. With RACE=1 they are tested under the race detector.
CONCURRENT := /internal/(cache|fleet|inventory|member|proxy)(/|$$)

# Tests mostly wait for servers, so more of them than cores run at a time.
GO_TEST := FLEETGATE_BINARY="$(BINARY)" go test -vet=off -count=1 -parallel=6 -timeout=20m $(TESTFLAGS)

.PHONY: build test lint demo generate

build:
	go build -o "$(BINARY)" ./cmd/fleetgate

test: build
ifeq ($(RACE),1)
	$(GO_TEST) -race $$(go list ./... | grep -E '$(CONCURRENT)')
	$(GO_TEST) $$(go list ./... | grep -Ev '$(CONCURRENT)')
else
	$(GO_TEST) ./...
endif

lint:
	go vet ./...
	hack/golangci-lint.sh run

demo: build
	go build -o bin/demo ./hack/demo
	FLEETGATE_BINARY="$(BINARY)" exec bin/demo

generate:
	hack/generate.sh
