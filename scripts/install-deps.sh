#!/bin/sh
# Installs the Debian packages that building and testing Muster need, and that
# are not there yet; those for the dashboard's tests only if given "tests", and those for odd hosts and benchmarks if given "long-tests".
# With GOARCH set to another architecture it adds the cross tools.
set -eu

packages="gcc libc6-dev pkg-config libseccomp-dev nftables iproute2 util-linux busybox-static strace mmdebstrap openssh-client libwrap0 sudo iptables zstd e2fsprogs"
# Only the tests need these, and they are large.
[ "${1:-}" != tests ] || packages="$packages chromium chromium-driver fonts-dejavu-core node-typescript"
[ "${1:-}" != long-tests ] || packages="$packages btrfs-progs xfsprogs rpm libyajl2 iperf3 wireguard-tools restic rsync openssl"

if ! command -v dpkg-query >/dev/null || ! command -v apt-get >/dev/null; then
	cat >&2 <<-END
		This is not Debian or a derivative, so nothing was installed. Install gcc, pkg-config,
		the static libraries and headers of glibc and libseccomp, nftables, iproute2, util-linux,
		strace, mmdebstrap, OpenSSH's client, sudo, iptables, zstd and a static busybox with this system's package manager, then run: make build
	END
	exit 1
fi

host=$(dpkg --print-architecture)
target=${GOARCH:-$host}
[ "$target" != arm ] || target=armhf
if [ "$target" != "$host" ]; then
	case $target in
	arm64) compiler=gcc-aarch64-linux-gnu ;;
	armhf) compiler=gcc-arm-linux-gnueabihf ;;
	amd64) compiler=gcc-x86-64-linux-gnu ;;
	*)
		echo "Muster builds for amd64, arm64 and arm, not for $target." >&2
		exit 1
		;;
	esac
	packages="$packages $compiler libc6-dev-$target-cross libseccomp-dev:$target"
fi

missing=
for package in $packages; do
	case $package in
	libc6-dev | libseccomp-dev) query=$package:$host ;;
	*) query=$package ;;
	esac
	dpkg-query -W -f '${db:Status-Status}\n' "$query" 2>/dev/null | grep -qx installed || missing="$missing $package"
done
[ -n "$missing" ] || exit 0

as_root() {
	if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

echo "installing$missing"
[ "$target" = "$host" ] || as_root dpkg --add-architecture "$target"
as_root apt-get update -qq
# shellcheck disable=SC2086 # one word for each package
as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing
