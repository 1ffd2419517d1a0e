#!/bin/sh
# Installs Muster from a release, and starts a node.
#
#     sh install.sh SOURCE [server|agent] [FLAGS]
#
# SOURCE is a release's folder or this machine's tarball in it, as a path or a URL.
# SHA256SUMS must lie beside the tarball. The rest is for `muster install`.
set -eu

fail() {
	echo "install.sh: $1" >&2
	exit "${2:-1}"
}

fetch() {
	case $1 in
	http://* | https://*)
		if command -v curl >/dev/null; then
			curl --fail --silent --show-error --location --globoff --output "$2" "$1"
		else
			wget -q -O "$2" "$1"
		fi
		;;
	*) cp -- "$1" "$2" ;;
	esac || fail "cannot get $1"
}

# A download of this script that is cut short then runs none of it.
main() {
	# Every user can read a process's arguments, which may hold a token, and only root its variables.
	if [ -n "${_MUSTER_INSTALL_ARGUMENTS:-}" ]; then
		eval "set -- $_MUSTER_INSTALL_ARGUMENTS"
		unset _MUSTER_INSTALL_ARGUMENTS
	elif [ $# -gt 1 ] && [ -f "$0" ] && grep -qs _MUSTER_INSTALL_ARGUMENTS "$0"; then
		_MUSTER_INSTALL_ARGUMENTS=$(for word; do printf '%s\n' "$word" | sed "s/'/'\\\\''/g; 1s/^/'/; \$s/\$/' \\\\/"; done; echo ' ')
		export _MUSTER_INSTALL_ARGUMENTS
		exec sh -- "$0"
	fi
	case ${1:-} in
	"" | -* | server | agent) fail "usage: install.sh SOURCE [server|agent] [FLAGS], where SOURCE is the path or the URL of a release" 2 ;;
	esac
	[ "$(id -u)" = 0 ] || fail "run it as root; sudo -E keeps the MUSTER_ and K3S_ variables"
	case $(uname -m) in
	x86_64) name=muster-linux-amd64.tar.gz ;;
	aarch64) name=muster-linux-arm64.tar.gz ;;
	armv7l | armv8l) name=muster-linux-arm.tar.gz ;;
	*) fail "Muster runs on x86_64, aarch64 and armv7l, and this is $(uname -m)" ;;
	esac
	case $1 in
	*"$name") folder=$(dirname -- "$1") ;;
	*.tar.gz) fail "this machine needs $name" 2 ;;
	*) folder=${1%/} ;;
	esac
	shift

	# /tmp may be noexec, or in memory.
	scratch=$(mktemp -d /var/lib/muster-install.XXXXXX)
	trap 'rm -rf "$scratch"' EXIT
	fetch "$folder/SHA256SUMS" "$scratch/sums"
	fetch "$folder/$name" "$scratch/$name"
	wanted=$(tr -d '\r*' <"$scratch/sums" | awk -v name="$name" '$2 == name { print tolower($1) }')
	[ -n "$wanted" ] || fail "SHA256SUMS does not list $name"
	[ "$(sha256sum <"$scratch/$name")" = "$wanted  -" ] || fail "$name does not have the checksum in SHA256SUMS, so nothing was installed"
	tar -xzf "$scratch/$name" -C "$scratch" bin/muster
	"$scratch/bin/muster" install "$@"
}

main "$@"
