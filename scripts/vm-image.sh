#!/bin/sh
# Makes the kernel and the disk of the tests' Debian machine in the directory $1.
# It needs root, and installs the tools that are missing.
set -eu
out=$1

missing=
for pair in mmdebstrap:mmdebstrap mke2fs:e2fsprogs secilc:secilc qemu-system-x86_64:qemu-system-x86; do
	PATH=$PATH:/usr/sbin:/sbin command -v "${pair%:*}" >/dev/null || missing="$missing ${pair#*:}"
done
if [ -n "$missing" ]; then
	echo "installing$missing"
	apt-get update -qq
	# shellcheck disable=SC2086 # one word for each package
	DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing
fi

mkdir -p "$out"
scratch=$(mktemp -d "$out/scratch.XXXXXX")
trap 'rm -rf --one-file-system "$scratch"' EXIT
chmod 755 "$scratch"
root=$scratch/root

# The kernel has the disk's drivers built in, so it needs no initramfs; its package asks for a maker of one all the same.
mmdebstrap --quiet --variant=apt --architectures=amd64 \
	--dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/man/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
	--include=linux-image-cloud-amd64,tiny-initramfs,systemd,systemd-sysv,dbus,kmod,iproute2,nftables,ca-certificates,procps,qemu-guest-agent,wireguard-tools \
	bookworm "$root"

# Emulation makes every process dear, so there is no udev, no login and no timer.
printf '%s\n' virtio_pci virtio_net virtio_console >"$root/etc/modules-load.d/virtio.conf"
cat >"$root/etc/systemd/system/lab-network.service" <<'END'
[Unit]
Description=Takes the addresses of a lab host
Before=network.target network-online.target

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/bin/ip -batch /etc/lab-network

[Install]
WantedBy=multi-user.target
END
cat >"$root/etc/systemd/system/test-agent.service" <<'END'
[Unit]
Description=Runs the commands of a test
After=lab-network.service dbus.service

[Service]
ExecStart=/usr/sbin/qemu-ga --method=virtio-serial --path=/dev/vport0p1 --statedir=/run
Restart=always

[Install]
WantedBy=multi-user.target
END
systemctl() { chroot "$root" systemctl --quiet "$@"; }
systemctl enable test-agent.service lab-network.service
systemctl mask getty.target timers.target systemd-logind.service e2scrub_reap.service ldconfig.service
# Each machine makes its own ID, and none takes over this one's name or name servers.
: >"$root/etc/machine-id"
rm -f "$root/etc/hostname" "$root/etc/resolv.conf"

mv "$root"/boot/vmlinuz-* "$out/kernel"
mke2fs -q -t ext4 -d "$root" "$scratch/disk" 6G
mv "$scratch/disk" "$out/disk"
