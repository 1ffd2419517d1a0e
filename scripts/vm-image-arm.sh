#!/bin/sh
# Makes the kernel and the disk of the tests' machine for $2, which is arm64 or arm, in the directory $1.
# Packages are only unpacked: running their scripts would need an emulator registered with this machine's kernel.
set -eu
out=$1
architecture=arm64 kernel=linux-image-cloud-arm64
[ "$2" != arm ] || architecture=armhf kernel=linux-image-armmp-lpae,busybox-static
PATH=$PATH:/usr/sbin:/sbin

command -v qemu-system-aarch64 >/dev/null && command -v depmod >/dev/null && command -v mke2fs >/dev/null || {
	apt-get update -qq
	DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends qemu-system-arm kmod e2fsprogs
}

scratch=$(mktemp -d "$out/scratch.XXXXXX")
trap 'rm -rf --one-file-system "$scratch"' EXIT
chmod 755 "$scratch"
root=$scratch/root
mmdebstrap --quiet --variant=extract --architectures=$architecture --skip=check/qemu \
	--include=$kernel,tiny-initramfs,base-files,dash,coreutils,diffutils,libc-bin,dpkg,mount,grep,kmod,iproute2,nftables,qemu-guest-agent \
	bookworm "$root"

release=$(basename "$root"/lib/modules/*)
depmod --basedir "$root" "$release"
mkdir -p "$root/proc" "$root/sys" "$root/run" "$root/var/lib/dpkg/info" "$root/var/lib/dpkg/updates"
: >"$root/var/lib/dpkg/status"
echo root:x:0:0::/root:/bin/sh >"$root/etc/passwd"
echo root:x:0: >"$root/etc/group"
echo 127.0.0.1 localhost >"$root/etc/hosts"
rm -f "$root/etc/hostname" "$root/etc/resolv.conf" "$root/sbin/init"
cat >"$root/sbin/init" <<'END'
#!/bin/sh
export PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t tmpfs tmpfs /run
mount -t devtmpfs devtmpfs /dev
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
mount --make-rshared /
cat /etc/hostname >/proc/sys/kernel/hostname
head -c 16 /dev/urandom | od -An -tx1 | tr -d ' ' >/etc/machine-id
modprobe -a virtio_pci virtio_net virtio_console
ip link set lo up
ip -batch /etc/lab-network
until [ -e /dev/vport0p1 ]; do sleep 1; done
qemu-ga --method=virtio-serial --path=/dev/vport0p1 --statedir=/run
END
chmod 755 "$root/sbin/init"

# This kernel has neither the disk's driver nor the file system's built in.
if [ "$2" = arm ]; then
	early=$scratch/early
	mkdir -p "$early/dev" "$early/root"
	cp "$root/bin/busybox" "$early/"
	echo '#!/busybox sh' >"$early/init"
	modprobe --dirname "$root" --set-version "$release" --show-depends --all crc32c_generic nvme ext4 | awk '$1 == "insmod" && !seen[$2]++ { print $2 }' |
		while read -r module; do
			cp "$module" "$early/"
			echo "/busybox insmod /${module##*/}" >>"$early/init"
		done
	cat >>"$early/init" <<-'END'
		/busybox mount -t devtmpfs devtmpfs /dev
		until [ -e /dev/nvme0n1 ]; do /busybox sleep 1; done
		/busybox mount -t ext4 /dev/nvme0n1 /root
		exec /busybox switch_root /root /sbin/init
	END
	chmod 755 "$early/init"
	(cd "$early" && find . | busybox cpio -o -H newc) >"$out/initrd"
fi

mv "$root"/boot/vmlinuz-* "$out/kernel"
mke2fs -q -t ext4 -d "$root" "$scratch/disk" 6G
mv "$scratch/disk" "$out/disk"
