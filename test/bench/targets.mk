# The benchmark, and the programs of its peer. They come from the same modules as Muster's own.

PEER := build/peer
PEER_KUBERNETES := kubeadm kubelet kube-apiserver kube-controller-manager kube-scheduler kube-proxy
PEER_PROGRAMS := $(addprefix $(PEER)/,$(PEER_KUBERNETES) etcd containerd coredns flannel)

$(foreach name,$(PEER_KUBERNETES),$(eval main.$(name) := k8s.io/kubernetes/cmd/$(name)))
$(foreach name,containerd coredns flannel,$(eval main.$(name) := ./peer/$(name)))

.PHONY: bench bench-quick peer

bench: deps ## Measure beside kubeadm on lab hosts; BENCH='-rounds 1 -only speed' passes flags
	@$(MAKE) --no-print-directory peer bench-quick BENCH_PEER=$(PEER) SMALL=1

bench-quick: deps ## The same without kubeadm
	@$(MAKE) --no-print-directory build $(PEER)/wireguard-go
	@scripts/debian-program.sh sshd openssh-server
	@scripts/debian-program.sh containerd containerd
	@scripts/install-deps.sh tests
	@scripts/install-deps.sh long-tests
	go run -trimpath -exec '$(AS_ROOT)' ./test/bench -peer '$(BENCH_PEER)' $(BENCH)

peer: $(PEER_PROGRAMS)

main.wireguard-go := golang.zx2c4.com/wireguard

$(PEER_PROGRAMS) $(PEER)/wireguard-go: $(PEER)/%: Makefile upstream/go.mod upstream/go.sum $(call sources,upstream/peer)
	@echo "building the peer's $*"
	@go -C upstream build -trimpath -tags $(UPSTREAM_TAGS) -ldflags '-s -w $(UPSTREAM_STAMP)' -o $(abspath $@) $(main.$*)
