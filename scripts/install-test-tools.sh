#!/bin/bash
# Installs whatever `make test` needs and this machine lacks. No daemon is started or enabled.
set -euo pipefail
cd "$(dirname "$0")/.."
PATH=$PATH:/usr/sbin:/sbin:$PWD/target/python/bin:$PWD/target/cargo-deny/bin

# A program, and the Debian package that has it.
declare -A PACKAGES=(
  [cc]=gcc
  [chromedriver]=chromium-driver
  [curl]=curl
  [jq]=jq
  [ip]=iproute2
  [mariadbd]=mariadb-server
  [munged]=munge
  [nginx]=nginx
  [npm]=npm
  [openssl]=openssl
  [prometheus]=prometheus
  [prometheus-node-exporter]=prometheus-node-exporter
  [promtool]=prometheus
  [python3]=python3-venv
  [sacct]=slurm-client
  [setfacl]=acl
  [shellcheck]=shellcheck
  [slurmctld]=slurmctld
  [slurmd]=slurmd
  [slurmdbd]=slurmdbd
  [slurmrestd]=slurmrestd
  [sqlite3]=sqlite3
  [systemd-socket-activate]=systemd
  [victoria-metrics]=victoria-metrics
)

have() { command -v "$1" >/dev/null; }
fail() { echo "$0: $*" >&2; exit 1; }
as_root() { if ((EUID == 0)); then "$@"; else sudo "$@"; fi; }

apt_install() {
  have apt-get || fail "there is no apt-get here; install the equivalents of these Debian packages: $*"
  ((EUID == 0)) || have sudo || fail "there is no sudo here; install these packages as root: $*"
  # Debian starts a daemon as it is installed, unless policy-rc.d forbids it.
  if [[ ! -e /usr/sbin/policy-rc.d ]]; then
    trap 'as_root rm -f /usr/sbin/policy-rc.d' EXIT
    printf '#!/bin/sh\nexit 101\n' | as_root install -m 755 /dev/stdin /usr/sbin/policy-rc.d
  fi
  as_root apt-get update -qq
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$@"
  if [[ -d /run/systemd/system ]]; then
    for package in "$@"; do
      unit=${package%-server}.service
      if systemctl -q is-enabled "$unit" 2>/dev/null; then as_root systemctl -q disable "$unit"; fi
    done
  fi
}

have cargo || fail "there is no cargo here; install Rust with rustup"
cargo fmt --version >/dev/null 2>&1 || rustup component add rustfmt
cargo clippy --version >/dev/null 2>&1 || rustup component add clippy

missing=()
for program in "${!PACKAGES[@]}"; do
  have "$program" || missing+=("${PACKAGES[$program]}")
done
compgen -G '/usr/lib/*/faketime/libfaketimeMT.so.1' >/dev/null || missing+=(libfaketime)
compgen -G '/usr/lib/*/slurm-wlm/auth_jwt.so' >/dev/null || missing+=(slurm-wlm-jwt-plugin)
if have python3 && ! python3 -c 'import ensurepip' 2>/dev/null; then missing+=(python3-venv); fi
((${#missing[@]} == 0)) || apt_install "${missing[@]}"

if ! cmp -s scripts/requirements.txt target/python/requirements.txt; then
  python3 -m venv target/python
  target/python/bin/pip install --quiet --requirement scripts/requirements.txt
  cp scripts/requirements.txt target/python
fi

if ! cmp -s scripts/node/package-lock.json target/node/installed.json; then
  install -D -m 644 -t target/node scripts/node/package{,-lock}.json
  npm ci --silent --ignore-scripts --prefix target/node
  cp scripts/node/package-lock.json target/node/installed.json
fi

if ! have cargo-deny; then
  if have micromamba; then
    micromamba create -q -y -p "$PWD/target/cargo-deny" -c conda-forge cargo-deny=0.19
  else
    cargo install --locked --root target/cargo-deny --version '^0.19' cargo-deny
  fi
fi

scripts/get-prometheus-3.sh
scripts/get-kubernetes.sh
