# Upstream's end-to-end tests, and the layers of the images that they ask for.

CONFORMANCE := build/conformance
CONFORMANCE_SLICE := $(addprefix $(CONFORMANCE)/,e2e.test busybox.tar tools.tar agnhost.tar pause.tar)
CONFORMANCE_ALL := $(CONFORMANCE_SLICE) $(patsubst %,$(CONFORMANCE)/%.tar,etcd kitten nautilus nonewprivs sample-apiserver)

main.agnhost := k8s.io/kubernetes/test/images/agnhost
main.nonewprivs := k8s.io/kubernetes/test/images/nonewprivs
main.sample-apiserver := k8s.io/sample-apiserver
main.etcd := go.etcd.io/etcd/server/v3

.PHONY: conformance conformance-inputs conformance-slice-inputs

# The runner reads these from its environment, so that no shell has to quote a FOCUS.
export SUITE SIG FOCUS RERUN PROCS FAMILY NAT

conformance: deps ## Upstream's conformance suite; docs/conformance.md tells how to pick tests
	@$(MAKE) --no-print-directory build conformance-inputs
	go run -trimpath -exec '$(AS_ROOT)' ./test/conformance \
		-suite "$${SUITE:-conformance}" -sig "$$SIG" -focus "$$FOCUS" -rerun "$${RERUN:-none}" -procs "$${PROCS:-6}" -ip-family "$${FAMILY:-ipv4}" -nat "$$NAT"

conformance-inputs: $(CONFORMANCE_ALL)

test-inputs: conformance-slice-inputs

conformance-slice-inputs: deps
	@$(MAKE) --no-print-directory --silent $(CONFORMANCE_SLICE)

$(CONFORMANCE)/e2e.test: upstream/go.mod upstream/go.sum
	@echo "building e2e.test"
	@go -C upstream test -c -trimpath -vet=off -tags $(UPSTREAM_TAGS) -ldflags '-s -w $(UPSTREAM_STAMP)' -o $(abspath $@) k8s.io/kubernetes/test/e2e

$(addprefix $(CONFORMANCE)/,agnhost etcd nonewprivs sample-apiserver): $(CONFORMANCE)/%: upstream/go.mod upstream/go.sum
	@echo "building $*"
	@go -C upstream build -trimpath -tags $(UPSTREAM_TAGS) -ldflags '-s -w' -o $(abspath $@) $(main.$*)

$(CONFORMANCE)/pause: $(OUT)/pause
	@install -D $< $@

$(patsubst %,$(CONFORMANCE)/%.tar,agnhost etcd nonewprivs pause sample-apiserver): %.tar: %

$(CONFORMANCE)/%.tar: scripts/conformance-layer.sh
	@echo "assembling the layer $*"
	@mkdir -p $(@D)
	@scripts/conformance-layer.sh $(@D) $*
