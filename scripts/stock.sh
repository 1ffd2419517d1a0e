#!/bin/sh
# Fills build/stock/bin, or $MUSTER_TEST_STOCK_DIR, with Kubernetes' own kubectl
# and kubelet, which the end-to-end tests run against Muster.
set -eu
cd "$(dirname "$0")/.."

version=1.34.3
bin=${MUSTER_TEST_STOCK_DIR:-build/stock/bin}

if [ -x "$bin/kubectl" ] && "$bin/kubelet" --version 2>/dev/null | grep -qF "v$version"; then
	exit 0
fi
if ! command -v micromamba >/dev/null; then
	echo "Install micromamba, or put kubectl and kubelet $version in $bin yourself." >&2
	exit 1
fi

mkdir -p build "$bin"
scratch=$(mktemp -d "$PWD/build/stock.XXXXXX")
trap 'rm -rf "$scratch"' EXIT
micromamba create --yes --quiet --prefix "$scratch/env" --channel conda-forge \
	"kubernetes-client=$version" "kubernetes-node=$version"
# The kubelet goes last, as the check above takes it to mean that all is there.
for program in kubectl kubeadm kube-proxy kubelet; do
	install -m 755 "$scratch/env/bin/$program" "$bin/$program"
done
echo "Kubernetes $version is in $bin."
