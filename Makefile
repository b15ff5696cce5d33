# See docs/development.md.

BINARY := $(CURDIR)/bin/fleetgate

# The packages whose goroutines share state. With RACE=1 they are tested under the race detector.
CONCURRENT := /internal/(cache|fleet|inventory|member|proxy)(/|$$)

# The fault test holds the gateway to the promised times, so it has the machine to itself.
FAULTS := /test/faults$$

# Tests mostly wait for servers, so more of them than cores run at a time.
GO_TEST := go test -vet=off -count=1 -parallel=6 -timeout=20m $(TESTFLAGS)

# The end-to-end tests of the proxy and the fleet view, which also run with every member behind an agent.
VIEW_TESTS := ^Test(Access|Discovery|Feed|Fleet|Helm|Kubectl|Operator|Proxy|Resource|Search|Watch|Write)

# The slow end-to-end tests that never touch west. All others also run with west on the oldest supported Kubernetes.
NO_WEST_TESTS := ^Test(Agent(Failover|Follows|Life|Streams)|Backup|Charts|ClustersFrom|KubectlTop|ManyHung|RegistryWithKubectl|StartingGateway|WatchInformerConvergesAfter)

# With SAMPLE=1, every end-to-end test runs once, and only these run again.
ifeq ($(SAMPLE),1)
AGAIN := ^Test(Access(EqualsWhat|While)|Feed|Fleet(Keeps|Pages|ReadsSecrets|StreamsAs)|KubectlDecides|ProxyActs|Search(Counts|Watch)|Watch(Costs|Resumes|InformerConvergesAs)|Write(IsRead|WithEvery))
endif

DURATION := 30m
SEED := 0

.PHONY: build test soak lint demo bench dist generate

build:
	go build -o "$(BINARY)" ./cmd/fleetgate

# With RACE=1 the end-to-end tests also run with the gateway under the race detector, and a race ends it.
test: build
ifeq ($(RACE),1)
	go build -race -o "$(BINARY)-race" ./cmd/fleetgate
	FLEETGATE_BINARY="$(BINARY)" $(GO_TEST) -race $$(go list ./... | grep -E '$(CONCURRENT)')
	FLEETGATE_BINARY="$(BINARY)" $(GO_TEST) $$(go list ./... | grep -Ev '$(CONCURRENT)|$(FAULTS)')
	FLEETGATE_BINARY="$(BINARY)-race" GORACE=halt_on_error=1 $(GO_TEST) -run '$(AGAIN)' ./test/e2e
else
	FLEETGATE_BINARY="$(BINARY)" $(GO_TEST) $$(go list ./... | grep -Ev '$(FAULTS)')
endif
	FLEETGATE_BINARY="$(BINARY)" $(GO_TEST) ./test/faults
	FLEETGATE_BINARY="$(BINARY)" FLEETGATE_E2E=tunnel $(GO_TEST) -run '$(or $(AGAIN),$(VIEW_TESTS))' ./test/e2e
	FLEETGATE_BINARY="$(BINARY)" FLEETGATE_E2E=mixed $(GO_TEST) -run '$(AGAIN)' -skip '$(NO_WEST_TESTS)' ./test/e2e

soak: build
	FLEETGATE_BINARY="$(BINARY)" go test -vet=off -count=1 -v -timeout=0 -artifacts -outputdir=bin -run TestPromises ./test/faults -soak=$(DURATION) -seed=$(SEED)

lint:
	go vet ./...
	hack/golangci-lint.sh run

demo: build
	go build -o bin/demo ./hack/demo
	FLEETGATE_BINARY="$(BINARY)" exec bin/demo

bench: build
	go build -o bin/bench ./test/bench
	FLEETGATE_BINARY="$(BINARY)" exec bin/bench $(BENCHFLAGS)

dist:
	hack/dist.sh

generate:
	hack/generate.sh
