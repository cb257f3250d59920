#!/bin/bash
# usage: demo.sh FOLDER_OF_THE_BINARIES
#
# Starts the exporter, Prometheus and the updater on loopback, runs three real jobs, and prints what
# they used. It needs no root, and leaves nothing behind but the Prometheus that it may fetch.
set -euo pipefail
BIN=$(readlink -f "$1")
FETCHED=$(readlink -f "$(dirname "$0")/..")/target/prometheus
SCRAPE_SECONDS=5
JOB_SECONDS=12

say() { echo "$*" >&2; }
fail() { say "make run: $*"; exit 1; }

clean_up() {
  local status=$?
  trap '' INT TERM HUP
  # shellcheck disable=SC2046 # A list of process ids.
  kill $(jobs -p) 2>/dev/null || true
  wait
  ((status != 1)) || tail -n 10 "$WORK"/*.log >&2 || true
  rm -rf "$WORK"
}

# Unpacks the distribution's package without installing it, so with package lists of our own.
fetch_prometheus() {
  command -v apt-get >/dev/null ||
    fail "found neither prometheus nor apt-get to fetch it; install Prometheus and put it on PATH"
  say "Fetching Prometheus into $FETCHED"
  mkdir -p "$WORK"/apt/{lists/partial,cache} "$(dirname "$FETCHED")"
  local apt=(apt-get -qq -o Dir::State::Lists="$WORK/apt/lists" -o Dir::Cache="$WORK/apt/cache"
    -o APT::Sandbox::User="$(id -un)")
  "${apt[@]}" update >"$WORK/apt.log" 2>&1 || true
  (cd "$WORK/apt" && "${apt[@]}" download prometheus) >>"$WORK/apt.log" 2>&1 ||
    fail "apt-get could not fetch Prometheus; install it and put it on PATH"
  dpkg -x "$WORK"/apt/prometheus_*.deb "$WORK/apt/root"
  install -D "$WORK/apt/root/usr/bin/prometheus" "$FETCHED/prometheus.part"
  mv "$FETCHED/prometheus.part" "$FETCHED/prometheus"
}

# The first of three ports that nothing uses, below those that the kernel hands out.
free_ports() {
  local first
  while first=$((20000 + RANDOM % 10000)); do
    printf ':%04X \n' $first $((first + 1)) $((first + 2)) | grep -qsFf - /proc/net/tcp{,6} || break
  done
  echo $first
}

# usage: start NAME COMMAND...
start() {
  "${@:2}" >"$WORK/$1.log" 2>&1 &
  DAEMONS[$1]=$!
}

# usage: get PORT PATH
get() { (exec 3<>"/dev/tcp/127.0.0.1/$1" && printf 'GET %s HTTP/1.0\r\n\r\n' "$2" >&3 && cat <&3) 2>/dev/null; }
prometheus_has() { [[ $(get "$PROMETHEUS_PORT" "/api/v1/query?query=$1") == *'"value"'* ]]; }

# usage: wait_until WHAT COMMAND...
wait_until() {
  local deadline=$((SECONDS + 60))
  until "${@:2}"; do
    for name in "${!DAEMONS[@]}"; do kill -0 "${DAEMONS[$name]}" 2>/dev/null || fail "$name has ended"; done
    ((SECONDS < deadline)) || fail "gave up waiting until $1"
    sleep 0.2
  done
}

joulebook() { "$BIN/joulebook" "$1" --config.file "$WORK/joulebook.yml" "${@:2}"; }

# usage: job NAME SCRIPT
job() {
  # A job is named after its program.
  ln -s "$BASH" "$WORK/$1"
  "$BIN/joulebook" run --config.file "$WORK/joulebook.yml" -- "$WORK/$1" -c "$2" 2>"$WORK/$1.log" &
}

declare -A DAEMONS
WORK=$(mktemp -d)
trap clean_up EXIT
trap 'exit 130' INT TERM HUP
PATH=$PATH:$FETCHED
command -v prometheus >/dev/null || fetch_prometheus

EXPORTER_PORT=$(free_ports)
PROMETHEUS_PORT=$((EXPORTER_PORT + 1))
UPDATER_PORT=$((EXPORTER_PORT + 2))
export JOULEBOOK_LOCAL_SOCKET=$WORK/local.sock

cat >"$WORK/prometheus.yml" <<END
global:
  scrape_interval: ${SCRAPE_SECONDS}s
scrape_configs:
  - job_name: joulebook
    static_configs:
      - targets: [127.0.0.1:$EXPORTER_PORT]
END
cat >"$WORK/joulebook.yml" <<END
server:
  data:
    path: data
    update_from: $(date -u +%FT%TZ)
    update_interval: 2s
  web:
    socket: none
sites:
  - id: demo
    pue: 1.2
    currency: EUR
    price:
      - {provider: fixed, per_kwh: 0.25}
updaters:
  - id: prometheus
    web:
      url: http://127.0.0.1:$PROMETHEUS_PORT
clusters:
  - id: demo
    manager: local
    updaters: [prometheus]
    extra_config:
      accounting_path: local.jsonl
END

say "Starting the exporter, Prometheus and the updater on 127.0.0.1, ports $EXPORTER_PORT to $UPDATER_PORT"
start exporter "$BIN/joulebook-exporter" --web.listen-address "127.0.0.1:$EXPORTER_PORT" --path.state "$WORK/state"
start prometheus prometheus --web.listen-address "127.0.0.1:$PROMETHEUS_PORT" \
  --config.file "$WORK/prometheus.yml" --storage.tsdb.path "$WORK/prometheus"
wait_until "Prometheus has scraped the exporter" prometheus_has joulebook_node_ledger_timestamp_seconds
start updater "$BIN/joulebook" serve --config.file "$WORK/joulebook.yml" --web.listen-address "127.0.0.1:$UPDATER_PORT"

say "Running three jobs: one busy and one asleep for $JOB_SECONDS s, and one far shorter than a scrape"
job busy "while ((SECONDS < $JOB_SECONDS)); do :; done"
JOBS=($!)
job asleep "exec sleep $JOB_SECONDS"
JOBS+=($!)
job short 'for ((i = 0; i < 200000; i++)); do :; done'
JOBS+=($!)
for id in "${JOBS[@]}"; do wait "$id" || fail "a sample job failed"; done

wait_until "Prometheus has the jobs' final energy" prometheus_has 'count(joulebook_unit_end_timestamp_seconds)==3'
# One updater writes at a time, and the last readings are wanted now.
kill "${DAEMONS[updater]}"
wait "${DAEMONS[updater]}" || true
joulebook update 2>"$WORK/update.log" || fail "the update failed"

echo
joulebook jobs
echo
joulebook reconcile
