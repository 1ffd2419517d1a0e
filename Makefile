# `make build` gives bin/muster; `GOARCH=arm64 make build` cross-builds it, and so does `GOARCH=arm`.

HOSTARCH := $(shell go env GOHOSTARCH)
GOARCH ?= $(HOSTARCH)
export GOARCH
export GOARM := 7
export CGO_ENABLED := 0

OUT := build/$(GOARCH)
BINARY ?= bin/muster
PACK := build/pack

triplet.amd64 := x86_64-linux-gnu
triplet.arm64 := aarch64-linux-gnu
triplet.arm := arm-linux-gnueabihf
ifneq ($(GOARCH),$(HOSTARCH))
TARGET_CC ?= $(triplet.$(GOARCH))-gcc
endif
TARGET_CC ?= gcc

pinned = $(shell awk '$$1 == "$(1)" { print $$2; exit }' upstream/go.mod)
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo unknown)
KUBERNETES := $(call pinned,k8s.io/kubernetes)
ETCD := $(call pinned,go.etcd.io/etcd/server/v3)
CONTAINERD := $(call pinned,github.com/containerd/containerd/v2)

MUSTER_STAMP := $(addprefix -X muster/internal/version., \
	Muster=$(VERSION) Kubernetes=$(KUBERNETES) Etcd=$(ETCD) Containerd=$(CONTAINERD))

# No date and no commit go in here: either would relink every program on every build.
UPSTREAM_STAMP := \
	$(foreach package,k8s.io/component-base/version k8s.io/client-go/pkg/version,$(addprefix -X $(package)., \
		gitVersion=$(KUBERNETES) gitMajor=1 gitMinor=$(word 2,$(subst ., ,$(KUBERNETES))) gitCommit= gitTreeState=clean)) \
	-X github.com/containerd/containerd/v2/version.Version=$(CONTAINERD) \
	-X sigs.k8s.io/cri-tools/pkg/version.Version=$(call pinned,sigs.k8s.io/cri-tools) \
	-X github.com/containernetworking/plugins/pkg/utils/buildversion.BuildVersion=$(call pinned,github.com/containernetworking/plugins)

# Anything that compiles upstream/ must use these too, or it compiles Kubernetes again.
# grpcnotrace leaves out a page of templates, with which the linker would keep every exported method.
UPSTREAM_TAGS := no_btrfs,no_devmapper,no_zfs,grpcnotrace

# Most of the supervisor's memory is its own code. These do none of its heavy work, so they are compiled without inlining, which saves 2 MB.
COMPACT := muster k8s.io sigs.k8s.io go.yaml.in go.uber.org $(addprefix github.com/,minio goccy pelletier json-iterator fxamacker prometheus spf13 vishvananda)

# The programs built from upstream/go.mod, and the main package of each.
GO_PROGRAMS := datastore control node kubectl crictl containerd-shim-runc-v2 bridge host-local portmap loopback muster-policy muster-mesh
main.datastore := ./cmd/datastore
main.control := ./cmd/control
main.node := ./cmd/node
main.kubectl := ./cmd/kubectl
main.muster-policy := ./cmd/muster-policy
main.muster-mesh := ./cmd/muster-mesh
main.crictl := sigs.k8s.io/cri-tools/cmd/crictl
main.containerd-shim-runc-v2 := github.com/containerd/containerd/v2/cmd/containerd-shim-runc-v2
main.bridge := github.com/containernetworking/plugins/plugins/main/bridge
main.host-local := github.com/containernetworking/plugins/plugins/ipam/host-local
main.portmap := github.com/containernetworking/plugins/plugins/meta/portmap
main.loopback := github.com/containernetworking/plugins/plugins/main/loopback

# Every Go program carries its own copy of the same libraries, so most are stored as a difference
# from another. datastore, control and node are not: a first start waits for each of them.
base.kubectl := node
base.crictl := node
base.containerd-shim-runc-v2 := node
base.runc := containerd-shim-runc-v2
base.bridge := containerd-shim-runc-v2
$(foreach plugin,host-local portmap loopback muster-policy muster-mesh,$(eval base.$(plugin) := bridge))

# SMALL=1 compresses as for a release, which takes minutes instead of seconds.
LEVEL := $(if $(SMALL),19,3)
PACKED := $(OUT)$(if $(SMALL),/small)
PARTS := $(patsubst %,$(PACKED)/%.zip,$(GO_PROGRAMS) runc pause)

# Directories count as sources, so that deleting a file is noticed.
sources = $(shell find $(1) ! -name '*_test.go' ! -path '*/testdata*')

.DELETE_ON_ERROR:
.DEFAULT_GOAL := build
.PHONY: build programs deps clean demo lint test test-unit test-all test-inputs long-test-inputs

build: $(PARTS) $(PACK) ## Build bin/muster
	@mkdir -p $(dir $(BINARY))
	go build -trimpath -tags grpcnotrace $(COMPACT:%=-gcflags=%/...=-l) -ldflags '-s -w -funcalign=16 $(MUSTER_STAMP)' -o $(OUT)/muster ./cmd/muster
	@$(PACK) append $(BINARY) $(OUT)/muster $(VERSION) $(KUBERNETES) $(ETCD) $(PARTS)

programs: $(PARTS) ## Build and compress only the programs that get packed

deps: ## Install the missing Debian packages
	@scripts/install-deps.sh

demo: deps ## Build, and show a cluster of three in the lab
	@$(MAKE) --no-print-directory build
	@scripts/demo.sh

# Tests that make namespaces need root. Anyone else builds as themselves, and runs those under sudo.
AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo -E env PATH=$$PATH)
GO_TEST := go test -trimpath -count 1

test: test-inputs ## Lint, then the unit tests and the main scenarios
	@$(MAKE) --no-print-directory lint test-unit RACE=1
	build/stock/promtool/usr/bin/promtool test rules packaging/alerts_test.yaml
	$(GO_TEST) -exec '$(AS_ROOT)' -tags e2e -p $(LABS) -timeout 20m ./test/conformance $(NEED_ROOT)
	$(GO_TEST) -exec '$(AS_ROOT)' -tags e2e -parallel $(LABS) -timeout 60m ./test/e2e

# How many scenarios run side by side. Each waits about half of the time.
LABS ?= $(shell echo $$(($$(nproc) + 1)))

# The packages that have tests which need root. They hold no cluster, so they fit beside the one of the conformance tests.
NEED_ROOT = $(sort $(dir $(shell grep -rl --include '*_test.go' '^//go:build e2e' ./internal)))

# The race detector needs cgo, and so a build of its own of all that the tests import.
UNIT_TEST = $(if $(RACE),CGO_ENABLED=1 $(GO_TEST) -race,$(GO_TEST))

test-unit: ## Only the tests that need neither root nor a build; RACE=1 adds the race detector
	$(UNIT_TEST) ./...
	cd contract && $(UNIT_TEST) ./...
	cd upstream && $(UNIT_TEST) -tags $(UPSTREAM_TAGS) ./internal/...

FAMILIES ?= ipv4 ipv6 dual
RUN ?= .
test-all: long-test-inputs ## Every scenario on each of FAMILIES; RUN=regexp picks some
	@for family in $(FAMILIES); do \
		echo "== $$family"; \
		MUSTER_TEST_FAMILY=$$family $(GO_TEST) -exec '$(AS_ROOT)' -tags e2e,long -parallel $(LABS) -timeout 120m -run '$(RUN)' ./test/e2e || failed="$$failed $$family"; \
	done; \
	[ -z "$$failed" ] || { echo "failed on:$$failed"; exit 1; }

# The oldest that the skew policy allows.
STOCK_KUBERNETES := 1.34.3
test-inputs: deps
	@scripts/install-deps.sh tests
	@$(MAKE) --no-print-directory build
	@scripts/conda-program.sh kubernetes-client=$(STOCK_KUBERNETES) kubectl
	@scripts/conda-program.sh kubernetes-node=$(STOCK_KUBERNETES) kubelet kubeadm kube-proxy
	@scripts/debian-program.sh promtool promtool prometheus
	@scripts/debian-program.sh sshd openssh-server

long-test-inputs: test-inputs dist-$(HOSTARCH)
	@scripts/conda-program.sh traefik=$$(sed -n 's/^appVersion: v//p' internal/addon/charts/traefik/Chart.yaml) traefik
	@scripts/conda-program.sh seaweedfs=4.18 weed
	@scripts/conda-prefix.sh postgresql=17
	@scripts/earlier-build.sh
	@scripts/install-deps.sh long-tests
	@scripts/debian-program.sh prometheus prometheus
	@scripts/debian-program.sh crun crun
	@scripts/debian-program.sh containerd containerd
	@scripts/conda-program.sh kubernetes-helm=4 helm
	@$(MAKE) --no-print-directory peer

LINT_VERSION := v2.15.0
LINT := build/tools/golangci-lint-$(LINT_VERSION)

lint: $(LINT) ## gofmt, go vet and golangci-lint on all three modules, and tsc on the page
	@scripts/install-deps.sh tests
	@unformatted=$$(gofmt -l cmd contract internal test upstream); [ -z "$$unformatted" ] || { echo "gofmt would change: $$unformatted"; exit 1; }
	go vet -trimpath -tags e2e,long,vm,chaos ./...
	go vet -trimpath -tags e2e ./test/e2e
	tsc -p internal/ui
	go -C contract vet -trimpath ./...
	go -C upstream vet -trimpath -tags $(UPSTREAM_TAGS) ./...
	GOFLAGS="$$GOFLAGS -trimpath" $(LINT) run ./...
	cd contract && GOFLAGS="$$GOFLAGS -trimpath" ../$(LINT) run ./...
	cd upstream && GOFLAGS="$$GOFLAGS -trimpath" ../$(LINT) run ./...

$(LINT):
	GOARCH=$(HOSTARCH) GOBIN=$(abspath $(@D)) go install -trimpath github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)
	@mv $(@D)/golangci-lint $@

clean: ## Remove everything that was built
	rm -rf bin build dist

$(OUT)/datastore: $(call sources,upstream/cmd/datastore upstream/internal/snapshot upstream/internal/multicall)
$(OUT)/control: $(filter-out upstream/internal/node% upstream/internal/mesh% upstream/internal/helm% upstream/internal/snapshot%,$(call sources,upstream/cmd/control upstream/internal/*))
$(OUT)/node: $(call sources,upstream/cmd/node upstream/internal/node upstream/internal/multicall upstream/internal/pulse)
$(OUT)/kubectl: $(call sources,upstream/cmd/kubectl $(wildcard upstream/internal/helm))
$(OUT)/muster-policy: $(call sources,upstream/cmd/muster-policy)
$(OUT)/muster-mesh: $(call sources,upstream/cmd/muster-mesh upstream/internal/mesh)
$(addprefix $(OUT)/,datastore control node kubectl muster-mesh): $(call sources,contract)

# One shim runs for every pod, and it speaks only ttrpc.
$(OUT)/containerd-shim-runc-v2: UPSTREAM_TAGS := $(UPSTREAM_TAGS),no_grpc

$(addprefix $(OUT)/,$(GO_PROGRAMS)): $(OUT)/%: Makefile upstream/go.mod upstream/go.sum
	@echo "building $*"
	@go -C upstream build -trimpath -tags $(UPSTREAM_TAGS) -ldflags '-s -w $(UPSTREAM_STAMP)' -o $(abspath $@) $(main.$*)

# runc embeds its own version.
$(OUT)/runc: upstream/runc/go.mod upstream/runc/go.sum
	@echo "building runc"
	@CGO_ENABLED=1 CC=$(TARGET_CC) PKG_CONFIG_PATH=/usr/lib/$$($(TARGET_CC) -dumpmachine)/pkgconfig \
		go -C upstream/runc build -trimpath -tags seccomp,netgo,osusergo,urfave_cli_no_docs \
		-ldflags '-s -w -linkmode external -extldflags -static' -o $(abspath $@) github.com/opencontainers/runc

$(OUT)/pause: upstream/pause/pause.c
	@mkdir -p $(OUT)
	$(TARGET_CC) -Os -Wall -Wextra -static -s -o $@ $<

.SECONDEXPANSION:
$(PARTS): $(PACKED)/%.zip: $(OUT)/% $$(addprefix $(OUT)/,$$(base.$$*)) | $(PACK)
	@mkdir -p $(@D)
	@$(PACK) compress $< $@ $(LEVEL) '$(word 2,$^)'

$(PACK): $(call sources,internal/payload)
	GOARCH=$(HOSTARCH) go build -trimpath -o $@ ./internal/payload/pack

include packaging/targets.mk $(wildcard test/*/targets.mk)
