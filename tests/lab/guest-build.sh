#!/bin/bash
# Builds, under $LAB, what guest-run.sh lacks: QEMU, and a Debian image with systemd, cgroup v2,
# Slurm, Prometheus and the IPMI tools. Needs root. SUITE=bookworm has Slurm 22.05, SUITE=trixie 24.11.
set -euo pipefail
# shellcheck source=tests/lab/lib.sh
. "$(dirname "$0")/lib.sh"
LAB=${LAB:-$(realpath -m "$(dirname "$0")/../../target/lab")}
SUITE=${SUITE:-bookworm}
guest=$LAB/guest-$SUITE
root=$guest/root
packages=systemd-sysv,udev,dbus,kmod,procps,linux-image-amd64,tiny-initramfs,iproute2,bpftool,tzdata,jq
packages+=,munge,slurmctld,slurmd,slurm-client,slurmdbd,mariadb-server,prometheus
packages+=,ipmitool,freeipmi-tools,ibverbs-utils,ibverbs-providers

# Installing QEMU can remove other packages, so it is only unpacked.
unpack_qemu() (
  mkdir -p "$LAB/qemu/debs"
  cd "$LAB/qemu/debs"
  apt-get -s install --no-install-recommends qemu-system-x86 | awk '/^Inst/ {print $2}' | xargs apt-get download
  for package in *.deb; do dpkg -x "$package" ..; done
  install -m 755 /dev/stdin ../qemu <<'WRAPPER'
#!/bin/sh
Q=$(dirname "$0")
export LD_LIBRARY_PATH=$Q/usr/lib/x86_64-linux-gnu:$Q/lib/x86_64-linux-gnu QEMU_MODULE_DIR=$Q/usr/lib/x86_64-linux-gnu/qemu
exec "$Q/usr/bin/qemu-system-x86_64" -L "$Q/usr/share/qemu" -L "$Q/usr/share/seabios" -L "$Q/usr/lib/ipxe/qemu" "$@"
WRAPPER
)

build_image() {
  command -v mke2fs >/dev/null || apt-get install -qq -y --no-install-recommends e2fsprogs
  bootstrap "$SUITE" "$root" --include="$packages" --dpkgopt='path-exclude=/usr/share/doc/*' \
    --dpkgopt='path-exclude=/usr/share/man/*' --dpkgopt='path-exclude=/usr/share/locale/*'
  echo node1 >"$root/etc/hostname"
  echo '127.0.0.1 localhost node1' >"$root/etc/hosts"
  printf '%s\n' 9pnet_virtio 9p ipmi_si ipmi_devintf >"$root/etc/modules-load.d/lab.conf"
  mkdir -p "$root/share"
  # The guest runs /share/run.sh and powers off, so it needs no network and no login.
  cat >"$root/etc/systemd/system/lab.service" <<'UNIT'
[Unit]
After=systemd-modules-load.service dbus.service munge.service
Wants=dbus.service munge.service
[Service]
Type=simple
ExecStartPre=/bin/mount -t 9p -o trans=virtio,version=9p2000.L,msize=262144 share /share
ExecStart=/bin/sh -c 'bash /share/run.sh > /share/run.log 2>&1; echo $? > /share/run.rc'
ExecStopPost=/bin/systemctl poweroff -ff
[Install]
WantedBy=multi-user.target
UNIT
  chroot "$root" systemctl enable lab
  chroot "$root" systemctl disable slurmctld slurmd slurmdbd mariadb mariadb.socket prometheus
  chroot "$root" systemctl mask getty.target e2scrub_reap.service timers.target
  chroot "$root" useradd -m -u 2001 alice
  # An initrd that chooses its own modules cannot find /dev/vda.
  chroot "$root" mktirfs -o /initrd -m no -M no \
    --include-modules=virtio_pci,virtio_blk,crc32c_generic,ext4 "$(ls "$root/lib/modules")"
  cp "$root"/boot/vmlinuz-* "$guest/vmlinuz"
  mv "$root/initrd" "$guest/initrd"
  mke2fs -q -F -t ext4 -d "$root" "$guest/disk.part" 3G
  mv "$guest/disk.part" "$guest/disk.img"
  echo "$packages" >"$guest/packages"
}

[[ -x $LAB/qemu/qemu ]] || command -v qemu-system-x86_64 >/dev/null || unpack_qemu
grep -qsxF "$packages" "$guest/packages" || build_image
