#!/bin/sh
# version.sh DESCRIPTION turns what `git describe` says into a package's version. That must start with a digit and
# rise, which a commit's name does not. dpkg and rpm sort "~" before the release, and "+" after it.
set -eu

case $1 in
v[0-9]*) echo "${1#v}" | sed -E 's/-([0-9]+-g[0-9a-f]+|dirty)/+\1/; s/^([0-9.]+)-/\1~/; s/-/./g' ;;
*) echo "0.0.$(git rev-list --count HEAD 2>/dev/null || echo 0)" ;;
esac
