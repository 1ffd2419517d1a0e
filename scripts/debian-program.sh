#!/bin/sh
# debian-program.sh NAME PACKAGE... unpacks the first of the packages that Debian has into
# build/stock/NAME, for the tests. Installing it would start its service on this machine.
set -eu
cd "$(dirname "$0")/.."

target=build/stock/$1
shift
[ ! -d "$target" ] || exit 0
mkdir -p build/stock
scratch=$(mktemp -d "$PWD/build/debian.XXXXXX")
trap 'rm -rf "$scratch"' EXIT
chmod 777 "$scratch"
download() {
	for package; do
		(cd "$scratch" && apt-get download -qq "$package" 2>/dev/null) && return
	done
}
download "$@" || { $([ "$(id -u)" = 0 ] || echo sudo) apt-get update -qq && download "$@"; } || { echo "apt cannot download $*." >&2; exit 1; }
dpkg-deb --extract "$scratch"/*.deb "$scratch/root"
mv "$scratch/root" "$target"
