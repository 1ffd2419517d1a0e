#!/bin/sh
# pack.sh ARCH VERSION NFPM adds one architecture's packages and tarball to dist/.
set -eu
cd "$(dirname "$0")/.."
export ARCH="$1" PACKAGE_ARCH="$1"
[ "$ARCH" != arm ] || PACKAGE_ARCH=arm7

VERSION=$(packaging/version.sh "$2")
export VERSION

mkdir -p dist
for kind in deb rpm; do
	"$3" package --config packaging/nfpm.yaml --packager $kind --target "dist/muster-linux-$ARCH.$kind" >/dev/null
done
tar --create --owner=0 --group=0 --numeric-owner LICENSE NOTICE --directory build share --directory "$ARCH" bin |
	gzip -n >"dist/muster-linux-$ARCH.tar.gz"
cp install.sh dist/
cd dist
sha256sum muster-linux-* install.sh >SHA256SUMS
ls -l muster-linux-"$ARCH".*
