# shellcheck shell=bash
# The exporter's books against a scripted BMC, through the kernel's IPMI driver.
# shellcheck source=tests/lab/guest-lib.sh
source /share/guest-lib.sh

bmc() { echo "$1" >/share/watts; }
requests() { grep -c 'function=2c' /share/bmc.log; }
in_use() { reads "^joulebook_meter_in_use.*source=\"$1\"" 1; }

books_follow() {
  local watts=$1 before after joules seconds
  bmc "$watts"
  wait_for reads '^ceems_ipmi_dcmi_power_current_watts' "$watts"
  wait_for in_use ipmi
  reads '^ceems_ipmi_dcmi_power_max_watts' $((watts * 2)) || fail "wrong maximum"
  before=$(scrape)
  sleep 5
  after=$(scrape)
  rise() { echo "($(total "$1" <<<"$after") - $(total "$1" <<<"$before"))"; }
  joules=$(rise '^joulebook_node_energy_joules_total')
  seconds=$(rise '^joulebook_node_accounted_seconds_total')
  holds "($joules / $seconds / $watts - 1) ^ 2 < 0.001 ^ 2" || fail "$joules J in $seconds s is not $watts W"
  holds "($joules - $(rise '^joulebook_meter_energy_joules_total.*role="booked"')) ^ 2 < 0.001" ||
    fail "the accounts differ from the meter's total"
  say "the books follow $watts W"
}

falls_back_when() {
  bmc "$1"
  wait_for reads '^ceems_scrape_collector_success.*"ipmi"' 0
  wait_for in_use model
  if scrape | total '^ceems_ipmi_dcmi' >/dev/null; then fail "a sample from a BMC that is $1"; fi
  say "falls back when the BMC is $1"
}

check() {
  say "== ${*:-no flags}"
  bmc 220
  start_exporter --energy.meter-interval 1s "$@"
  books_follow 220
  grep -q '^Uid:.[1-9]' "/proc/$exporter/status" ||
    fail "the exporter is still root"
  for mode in inactive unsupported silent; do
    falls_back_when "$mode"
    bmc 230
    wait_for in_use ipmi
  done
  books_follow 426
  stop_exporter
}

wait_for test -e /dev/ipmi0
check
check --collector.ipmi_dcmi --collector.ipmi_dcmi.cmd 'ipmitool dcmi power reading'
check --collector.ipmi.dcmi.cmd 'ipmi-dcmi --get-system-power-statistics'

say "== scrapes do not reach the BMC"
start_exporter --energy.meter-interval 10m
wait_for in_use ipmi
asked=$(requests)
for _ in $(seq 10); do scrape >/dev/null; done
[[ $(requests) == "$asked" ]] || fail "scrapes made requests"
stop_exporter

doctor=$(joulebook-exporter doctor) || true
grep 'IPMI.*426 W' <<<"$doctor" || fail "the doctor does not show the BMC: $doctor"

say "== Redfish learns the BMC's address over IPMI"
echo 'redfish_collector: {port: 8443}' >/root/redfish.yml
doctor=$(joulebook-exporter doctor --collector.redfish.config.file /root/redfish.yml) || true
grep 'https://127.0.0.9:8443' <<<"$doctor" || fail "the address is not there: $doctor"
