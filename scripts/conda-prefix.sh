#!/bin/sh
# conda-prefix.sh PACKAGE=VERSION puts a conda-forge package, with all that it needs, into build/stock/PACKAGE, unless it is there.
set -eu
cd "$(dirname "$0")/.."

prefix=$PWD/build/stock/${1%%=*}
[ "$(cat "$prefix/.version" 2>/dev/null)" != "$1" ] || exit 0
rm -rf "$prefix"
micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge "$1"
echo "$1" >"$prefix/.version"
