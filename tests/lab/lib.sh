# shellcheck shell=bash
# What the labs share.

cannot_run() { echo "$*"; exit 77; }

wait_for() {
  local deadline=$((SECONDS + 300))
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || { echo "gave up waiting for: $*" >&2; return 1; }
    sleep 0.2
  done
}

# need PROGRAM...: exits with 77, and says why, unless a lab with these can run.
need() {
  ((EUID == 0)) || cannot_run "this lab needs root"
  for program in ip unshare "$@"; do
    command -v "$program" >/dev/null || cannot_run "$program is not installed"
  done
  unshare --cgroup --mount --net --pid --fork true 2>/dev/null ||
    cannot_run "this lab needs namespaces, which this machine does not allow"
}

# bootstrap SUITE FOLDER OPTION...: makes a new Debian root folder, from $MIRROR or apt's first source.
bootstrap() {
  command -v mmdebstrap >/dev/null || apt-get install -qq -y --no-install-recommends mmdebstrap
  mkdir -p "${2%/*}"
  rm -rf --one-file-system "$2"
  TMPDIR=${2%/*} mmdebstrap --variant=apt --dpkgopt=force-unsafe-io "${@:3}" "$1" "$2" \
    "${MIRROR:-$(awk '/^URIs:/ {print $2; exit}' /etc/apt/sources.list.d/debian.sources)}"
}

# isolate VARIABLE COMMAND...: runs it in private namespaces, with a new folder named in VARIABLE.
isolate() {
  folder=$(mktemp -d /var/tmp/joulebook-lab.XXXXXX)
  # The end of a PID namespace's first process ends all the others.
  trap 'kill -KILL $! 2>/dev/null || true; rm -rf --one-file-system "$folder"' EXIT
  trap 'exit 130' INT TERM
  env "$1=$folder" unshare --mount --net --uts --ipc --pid --fork --kill-child --mount-proc "${@:2}" &
  wait $!
}

# Inside: loopback is the only network, and a failure shows the logs.
move_in() {
  lab=$1
  cd "$lab" || exit
  mkdir log
  trap '(($? == 0)) || tail -n 8 "$lab"/log/* >&2' EXIT
  unset {http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY
  become_node1
}

become_node1() {
  hostname node1
  ip link set lo up
  # getaddrinfo(AI_ADDRCONFIG) needs an address other than 127.0.0.1.
  ip address add 127.0.0.2/8 dev lo
}
