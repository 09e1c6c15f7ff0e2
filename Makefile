# Tools are kept outside the checkout, so that every clone shares them.
TOOLS   ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/drayage/tools
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo unknown)
# It orders the builds of one version number, so that no node is upgraded to an older one.
COMMITTED ?= $(shell git log -1 --format=%ct 2>/dev/null || echo 0)
PREFIX  ?= /usr/local

LDFLAGS   := -s -w -X drayage.dev/drayage/internal/version.Version=$(VERSION) -X drayage.dev/drayage/internal/version.Committed=$(COMMITTED)
COMMANDS  := ./cloud/cmd/cloudcore ./edge/cmd/edgecore ./cli/cmd/dray
GENERATED := build/crds pkg/apis pkg/messages docs/reference
TOOLS_ENV := PATH="$(TOOLS)/bin:$$PATH" DRAYAGE_TOOLS="$(TOOLS)/bin"
E2E       := go test -race -count=1 -parallel=6 -timeout=15m
# The suites that the fakes pass, on Docker, Podman and the real containerd that DRAYAGE_CONTAINERD names.
CONFORMANCE = go test -tags=containerd -count=1 -run='$(or $(value RUN),$(1))' ./edge/internal/imagestore/...
# What differs in containerd 2.0 to 2.3: where its settings are, and its own pull.
ON_2_2    := ^TestTransfer(StartsContainers|ReadsTheRuntimesSettings|ByTheRuntime|BringsTheBuiltIn$(if $(QUICK),,|BesideAKubelet|ThatIsKept|IsRepaired|ToASiteCrosses))
# With QUICK=1, containerd 1.6 gets the upgrade, and what it does in its own way: snapshots, pins and deltas' bases.
ON_1_6    := ^TestTransfer$(if $(QUICK),(StartsContainers|ThatIsKept|ByAnOld|GoesOnAcross|redReleases|FromDistribution|OfAReleaseAsDeltas))
# Between them, these use the most parts of both daemons at once.
RACE_SET  := ^Test(TransferToASiteCrosses|KeptImageIsRepaired|DepotServes$(if $(QUICK),,|ReplicasShareNodes|ReplacedDevice|ReconnectLeavesOut|PrivateRegistryWith))

.PHONY: help build install uninstall dist dist-native demo test test-release test-unit test-e2e test-e2e-race test-compat test-device bench soak fuzz lint generate check-generated clean root cluster-tools engine-tools e2e-tools generate-tools downloads

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "  make %-16s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

# gRPC's trace page uses templates, for which the linker would keep every method: a fifth of edgecore.
build: ## Build bin/cloudcore, bin/edgecore and bin/dray
	go build -tags grpcnotrace -ldflags '$(LDFLAGS)' -o bin/ $(COMMANDS)

install: build ## Install them under PREFIX (/usr/local), below DESTDIR if it is set
	@build/install.sh install "$(DESTDIR)$(PREFIX)"

uninstall: ## Remove what make install has put there
	@build/install.sh uninstall "$(DESTDIR)$(PREFIX)"

# With netgo and osusergo, a static edgecore loads none of the device's C libraries.
dist: ## Write the archives, packages, images, chart and checksums to dist/
	@build/tools.sh "$(TOOLS)" goreleaser helm x86_64-linux-gnu-gcc aarch64-linux-gnu-gcc arm-linux-gnueabihf-gcc
	$(TOOLS_ENV) DIST_GOFLAGS='-trimpath -tags=netgo,osusergo,sqlite_omit_load_extension' build/dist.sh "$(VERSION)" "$(COMMITTED)"

# For the tests: this machine's architecture only, from the packages that make build has compiled.
dist-native:
	@build/tools.sh "$(TOOLS)" goreleaser helm
	$(TOOLS_ENV) build/dist.sh "$(VERSION)" "$(COMMITTED)" native

demo: root build cluster-tools ## Run a cluster and nine nodes here (IMAGE=ref pulls yours, KEEP=1 leaves it running)
	@build/tools.sh "$(TOOLS)" containerd-1.6 dockerd-classic docker-client podman
	@go build -o bin/demo ./test/demo
	@$(TOOLS_ENV) bin/demo

test: root test-unit test-e2e test-release ## Run the unit, end-to-end and release tests

# On several threads, the race detector now and then crashes in testing/synctest (go.dev/issue/78156).
test-unit: ## Run the unit tests, which need no root
	go test -race -cpu=1 $$(go list ./... | grep -v /test/e2e)

test-e2e: root build e2e-tools ## Run the end-to-end tests (RUN=regexp picks some)
	$(TOOLS_ENV) $(CONFORMANCE)
	$(TOOLS_ENV) $(E2E) -run='$(value RUN)' ./test/e2e

test-release: root dist-native cluster-tools ## Install from the archive, package, images, chart and a clone, and run a job on each
	$(TOOLS_ENV) go test -race -count=1 -timeout=15m -run='$(value RUN)' ./test/e2e/release

test-e2e-race: root e2e-tools ## Run a few end-to-end tests on daemons built with the race detector (RUN=. runs all, QUICK=1 fewer)
	go build -race -o bin/race/ $(COMMANDS)
	$(TOOLS_ENV) DRAYAGE_BIN="$(CURDIR)/bin/race" $(E2E) -run='$(or $(value RUN),$(RACE_SET))' ./test/e2e

test-compat: root build engine-tools ## Run the transfer tests on containerd 1.6 and 2.2, the distribution registry, an upgrade, and more on Docker and Podman (QUICK=1 for fewer)
	@build/tools.sh "$(TOOLS)" containerd-1.6 containerd-2.2 docker-registry edgecore-previous
	$(TOOLS_ENV) DRAYAGE_CONTAINERD=containerd-1.6 $(call CONFORMANCE,^TestContainerd)
	$(TOOLS_ENV) DRAYAGE_CONTAINERD=containerd-1.6 $(E2E) -tags=compat -run='$(or $(value RUN),$(ON_1_6)|^TestOnEngines$(if $(QUICK),,|^TestEveryEngine))' ./test/e2e
	$(TOOLS_ENV) DRAYAGE_CONTAINERD=containerd-2.2 $(call CONFORMANCE,^TestContainerd)
	$(TOOLS_ENV) DRAYAGE_CONTAINERD=containerd-2.2 $(E2E) -tags=compat -run='$(or $(value RUN),$(ON_2_2))' ./test/e2e

test-device: root build dist-native cluster-tools ## Run the .deb in a virtual machine with systemd, beside a kubelet, Docker and Podman (RUN=regexp picks some)
	@build/tools.sh "$(TOOLS)" device
	go test -c -tags=device -o bin/device.test ./test/device
	cd test/device && $(TOOLS_ENV) unshare --net sh -c 'ip link set lo up && exec "$$@"' sh ../../bin/device.test -test.v -test.timeout=90m -test.run='$(value RUN)'

bench: root build engine-tools ## Measure Drayage beside a bare CRI pull (RUN=regexp picks cases)
	@build/tools.sh "$(TOOLS)" bench-layers bench-pairs zstd xdelta3 cosign-3
	@go build -o bin/ ./test/bench ./edge/internal/fleetsim
	@$(TOOLS_ENV) bin/bench -layers="$(TOOLS)/bench-layers" -pairs="$(TOOLS)/bench-pairs" -run='$(value RUN)'

soak: root build cluster-tools ## Simulate 100,000 steps, then put the real binaries through 1,000 faults (SEED= repeats a run, STEPS= and FAULTS= shorten it)
	go test -count=1 -timeout=1h -run=TestSimulated ./cloud/cmd/cloudcore -steps=$(or $(STEPS),100000) -seed=$(or $(SEED),$$(date +%s))
	@go build -o bin/ ./test/soak
	@$(TOOLS_ENV) bin/soak $(if $(SEED),-seed=$(SEED)) $(if $(FAULTS),-faults=$(FAULTS))

fuzz: ## Fuzz each parser for a minute (FUZZTIME= for longer); make test runs only their seeds
	@grep -rEo --include='*_test.go' '^func Fuzz\w+' . | sed 's/:func / /' | while read -r file name; do \
		go test -run='^$$' -fuzz="^$$name$$" -fuzztime=$(or $(FUZZTIME),1m) "$$(dirname "$$file")" || exit; done

# A shared cache would replay another checkout's findings, without its nolint comments if it is gone.
lint: ## Run golangci-lint and go vet
	@build/tools.sh "$(TOOLS)" golangci-lint
	$(TOOLS_ENV) GOLANGCI_LINT_CACHE="$(CURDIR)/bin/lint-cache" golangci-lint run ./...
	go vet -tags=compat,containerd,device ./...

generate: generate-tools ## Write the CRDs, deep copies, protobuf code and docs/reference again
	rm -f build/crds/*.yaml
	$(TOOLS_ENV) controller-gen object crd paths=./pkg/apis/... output:crd:dir=build/crds
	$(TOOLS_ENV) buf generate --template build/buf.gen.yaml
	@$(MAKE) --no-print-directory build
	go run ./build/reference

check-generated: ## Fail if make generate changes anything
	@sums() { find $(GENERATED) -type f | sort | xargs cksum; }; \
	before=$$(sums) && $(MAKE) --no-print-directory generate && \
	{ [ "$$before" = "$$(sums)" ] || { echo "Generated files were stale. They are current now: commit them." >&2; exit 1; }; }

clean: ## Remove the binaries and the release
	rm -rf bin dist

root:
	@[ "$$(id -u)" = 0 ] || { echo 'containerd needs root: run sudo env "PATH=$$PATH" make $(MAKECMDGOALS)' >&2; exit 1; }

cluster-tools:
	@build/tools.sh "$(TOOLS)" kube-apiserver etcd kubectl containerd runc

e2e-tools: engine-tools
	@build/tools.sh "$(TOOLS)" promtool chromium firefox-esr axe-core skopeo docker-registry cosign-2 cosign-3

engine-tools: cluster-tools
	@build/tools.sh "$(TOOLS)" containerd-1.6 dockerd-classic dockerd-containerd docker-client docker-compose podman

generate-tools:
	@build/tools.sh "$(TOOLS)" controller-gen buf protoc-gen-go

downloads:
	@build/tools.sh "$(TOOLS)" kube-apiserver etcd kubectl promtool chromium firefox-esr axe-core skopeo goreleaser helm runc containerd-1.6 docker-registry golangci-lint buf dockerd-classic docker-compose podman cosign-2 cosign-3
