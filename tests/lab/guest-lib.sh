# shellcheck shell=bash
# For scenarios, which run in the guest: `source /share/guest-lib.sh`.
set -euo pipefail

say() { echo "$(cut -d' ' -f1 /proc/uptime)s $*"; }

fail() {
  say "FAILED: $*"
  scrape >/share/last-scrape.txt 2>&1 || true
  tail -n 30 /share/exporter.log || true
  exit 1
}

# wait_for COMMAND...: tries it for up to three minutes.
wait_for() {
  local deadline=$((SECONDS + 180))
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || fail "timed out: $*"
    sleep 1
  done
}

# The guest has no curl.
scrape() (
  exec 3<>/dev/tcp/127.0.0.1/9010
  printf 'GET /metrics HTTP/1.0\r\n\r\n' >&3
  timeout 30 sed '1,/^\r$/d' <&3
)

# total REGEX: the sum of the series on standard input that match; it fails if none does.
total() {
  awk -v pattern="$1" '!/^#/ && $0 ~ pattern {sum += $NF; found = 1} END {printf "%.6f\n", sum; exit !found}'
}

# holds EXPRESSION: arithmetic on fractions, as awk does it.
holds() { awk "BEGIN {exit !($1)}"; }

# reads REGEX VALUE: whether the matching series now sum to VALUE.
reads() {
  local sum
  sum=$(scrape | total "$1") && holds "$sum == $2"
}

# start_exporter [FLAG...]: starts it as root, with a new state folder, and sets $exporter.
start_exporter() {
  [[ -e /usr/local/bin/joulebook-exporter ]] || install /share/joulebook-exporter /usr/local/bin/
  rm -rf /var/lib/joulebook-lab
  joulebook-exporter --web.listen-address 127.0.0.1:9010 --path.state /var/lib/joulebook-lab "$@" \
    >>/share/exporter.log 2>&1 &
  exporter=$!
  wait_for scrape
}

stop_exporter() {
  kill "$exporter"
  wait "$exporter" || fail "the exporter ended with status $?"
}
