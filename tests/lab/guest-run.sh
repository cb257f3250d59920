#!/bin/bash
# usage: guest-run.sh SCENARIO [FILE...]
# Boots the guest of guest-build.sh, runs SCENARIO in it as root and returns its exit status. The
# guest has no network and forgets its disk. FILEs and the libraries are in its /share, which stays
# in $LAB/runs if the scenario fails.
set -euo pipefail
here=$(dirname "$0")
LAB=${LAB:-$(realpath -m "$here/../../target/lab")}
guest=$LAB/guest-${SUITE:-bookworm}
qemu=$(command -v "$LAB/qemu/qemu" || command -v qemu-system-x86_64)

mkdir -p "$LAB/runs"
run=$(mktemp -d "$LAB/runs/$(basename "$1" .sh).XXX")
mkdir "$run/share"
cp "$1" "$run/share/run.sh"
cp "$here"/{guest-lib.sh,guest-slurm.sh,slurm.conf} "${@:2}" "$run/share/"

# A socket's path must be short, so it is given from the run's folder.
echo 220 >"$run/share/watts"
bmc=$(realpath "$here/bmc.py")
cd "$run"
python3 "$bmc" bmc.sock share/watts >share/bmc.log 2>&1 &
trap 'kill $! 2>/dev/null || true' EXIT
for _ in $(seq 300); do [[ -S bmc.sock ]] || sleep 0.1; done

# With several emulation threads, Linux 6.12 panics at boot. Without reconnect, QEMU 7.2 crashes.
TMPDIR=$run timeout "${LIMIT:-1500}" "$qemu" -accel tcg,thread=single -M q35 -cpu qemu64 -smp 2 -m 2048 \
  -nodefaults -nic none -display none -no-reboot -serial file:console.log \
  -kernel "$guest/vmlinuz" -initrd "$guest/initrd" \
  -append 'root=/dev/vda rw console=ttyS0 quiet mitigations=off panic=-1' \
  -drive file="$guest/disk.img",format=raw,if=virtio,snapshot=on \
  -virtfs local,path=share,mount_tag=share,security_model=none \
  -chardev socket,id=wire,path=bmc.sock,reconnect=1 -device ipmi-bmc-extern,id=bmc,chardev=wire \
  -device isa-ipmi-kcs,bmc=bmc || echo "QEMU ended with status $?" >&2

cat share/run.log
if ! grep -qsx 0 share/run.rc; then
  echo "The scenario failed; its files are in $run" >&2
  exit 1
fi
rm -r "$run"
