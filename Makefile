# The contributors' pages in docs/ describe these targets.

BINARY := $(CURDIR)/bin/fleetgate

# The end-to-end tests of the proxy and the fleet view, which also run with every member behind an agent.
TUNNEL_TESTS := ^Test(Access|Discovery|Feed|Fleet|Helm|Kubectl|Operator|Proxy|Resource|Search|Watch|Write)

# The slow end-to-end tests that never touch west. All others also run with west on the oldest supported Kubernetes.
NO_WEST_TESTS := ^Test(Agent(Failover|Follows|Life|Streams)|Backup|Charts|ClustersFrom|KubectlTop|ManyHung|RegistryWithKubectl|StartingGateway|WatchInformerConvergesAfter)

# The end-to-end tests that test-sample runs in both of those settings.
SAMPLE_TESTS := ^Test(AccessWhile|Fleet(Pages|ReadsSecrets|ServesWhatOnly|StreamsAs|TablesKeep)|ProxyActs|SearchCountsWhat|Watch(Costs|Resumes)|WriteIsRead)

PACKAGES := ./...
DURATION := 30m
SEED := 0

.PHONY: build test test-sample test-all soak lint demo bench dist generate

build:
	go build -o "$(BINARY)" ./cmd/fleetgate

# Runs every test once. RACE=1 turns the race detector on, and RACE=all does so in the gateway too.
test:
	hack/test.sh $(PACKAGES) -- $(TESTFLAGS)

test-sample:
	FLEETGATE_E2E=tunnel hack/test.sh ./test/e2e -- -test.run '$(SAMPLE_TESTS)'
	FLEETGATE_E2E=mixed hack/test.sh ./test/e2e -- -test.run '$(SAMPLE_TESTS)'

test-all: test
	FLEETGATE_E2E=tunnel hack/test.sh ./test/e2e -- -test.run '$(TUNNEL_TESTS)'
	FLEETGATE_E2E=mixed hack/test.sh ./test/e2e -- -test.skip '$(NO_WEST_TESTS)'
	hack/test.sh ./test/e2e -- -long -test.run '^Test(AccessEqualsTheUnion|AgentStreams|FleetLiveListsLarger|Limits|WriteByAny)'
	hack/test.sh ./test/e2e -- -long -test.run '^TestProblems(OfEach|InAQuiet)'
	hack/test.sh ./test/faults -- -long

soak:
	mkdir -p bin
	go test -vet=off -count=1 -v -timeout=0 -artifacts -outputdir=bin -run TestPromises ./test/faults -soak=$(DURATION) -seed=$(SEED)

lint:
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
