#!/bin/sh
# Builds build/earlier/muster from the latest release, which the upgrade scenarios start on.
set -eu
cd "$(dirname "$0")/.."

release=3143a1f

! build/earlier/muster version -o json 2>/dev/null | grep -qF "\"muster\": \"$release\"" || exit 0
git cat-file -e "$release^{commit}" 2>/dev/null || {
	echo "The upgrade scenarios need the repository's history: run git fetch --unshallow." >&2
	exit 1
}
mkdir -p build/earlier
scratch=$(mktemp -d "$PWD/build/earlier/source.XXXXXX")
trap 'rm -rf "$scratch"' EXIT
git archive "$release" | tar --extract --directory "$scratch"
make --no-print-directory --directory "$scratch" build VERSION="$release"
mv "$scratch/bin/muster" build/earlier/muster
