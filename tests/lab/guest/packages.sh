# shellcheck shell=bash
# From the .debs to a user's receipt, by the steps of docs/install.md, with each service restarted
# in the middle of the jobs. Then what the hardened exporter can still read.
# shellcheck source=tests/lab/guest-lib.sh
source /share/guest-lib.sh
# shellcheck source=tests/lab/guest-slurm.sh
source /share/guest-slurm.sh

WATTS=300
trap 'journalctl --no-pager -n 80 -u "joulebook*" >/share/journal.txt' EXIT
as() { (cd / && setpriv --reuid "$1" --regid "$1" --init-groups "${@:2}"); }
main_pid() { systemctl show --value -p MainPID "$1"; }
exporter_flags() { sed -i "s|^ARGS=\"|&$* |" /etc/joulebook/exporter/environment; }

say "== Slurm, with accounting"
useradd -m -u 2002 bob
echo $WATTS >/share/watts
start_slurm_accounting
start_slurm AccountingStorageType=accounting_storage/slurmdbd AccountingStorageHost=127.0.0.1
sacctmgr -i add account physics >/dev/null
sacctmgr -i add user alice,bob account=physics >/dev/null

say "== install"
dpkg -i /share/*.deb >/dev/null
systemd-analyze verify --man=no /usr/lib/systemd/system/joulebook*.s* || fail "a unit has a fault"
printf '%s\n' France 1.5 '0.20 EUR' | joulebook init
# With the whole draw as the floor, a job's energy follows from its allocation alone.
exporter_flags --energy.idle-watts=$WATTS --energy.meter-interval=1s
# The password comes as a credential, from a file that only root can read.
install -D -m 600 /etc/joulebook/prometheus.password /etc/credstore/joulebook.prometheus
rm /etc/joulebook/prometheus.password
sed -i 's|prometheus.password|/run/credentials/joulebook.service/joulebook.prometheus|' /etc/joulebook/config.yml
systemctl enable --now joulebook-prometheus joulebook joulebook-exporter
wait_for sh -c 'joulebook check | grep "in the last 15 minutes: 1"'
report=$(joulebook check) || fail "$report"
if grep OPEN <<<"$report"; then fail "a part answers without credentials"; fi
for unit in joulebook joulebook-prometheus joulebook-exporter; do
  systemd-analyze security --threshold=24 $unit | tail -n 1
  grep -q '^CapPrm:.0*$' "/proc/$(main_pid $unit)/status" || fail "$unit keeps capabilities"
done

say "== jobs, through restarts"
submit 'exec sleep 150' --job-name=first
submit 'exec sleep 150' --job-name=second
wait_for sh -c 'squeue -h -t running | grep -c . | grep -x 2'
for unit in joulebook-exporter joulebook-prometheus joulebook; do
  sleep 10
  systemctl restart $unit
done
sleep 10
kill -KILL "$(main_pid joulebook-exporter)" "$(main_pid joulebook)"
submit 'exec sleep 40' --job-name=whole --cpus-per-task=2
wait_for sh -c '! squeue -h -j 2 -t running | grep .'
wait_for sh -c 'sacct -nX -j 3 -o state | grep COMPLETED'
sleep 35

# check_receipt JOB SHARE: as its user, against that share of the BMC's watts.
check_receipt() {
  local receipt joules measured seconds euros
  receipt=$(as alice joulebook job "$1" --json) || fail "alice gets no receipt"
  read -r joules measured seconds euros < <(jq -r '.[0] | [([.nodes[].it_energy_kwh[]] | add) * 3.6e6, .measured_coverage,
    .total_time_seconds.walltime, .total_cost.electricity] | @tsv' <<<"$receipt")
  say "job $1: $joules J in $seconds s, for $euros EUR"
  # The rest is the time that the exporter was down, which on a busy host is many seconds.
  holds "$measured > 0.75" || fail "$receipt"
  # Slurm counts whole seconds, and an emulated node takes a few to make a cgroup.
  holds "($joules / ($WATTS * $2) - $seconds) ^ 2 < (4 + 0.02 * $seconds) ^ 2" || fail "$receipt"
  holds "($euros / ($joules / 3.6e6 * 1.5 * 0.2) - 1) ^ 2 < 0.02 ^ 2" || fail "$receipt"
}
check_receipt 1 0.5
check_receipt 2 0.5
check_receipt 3 1
as alice joulebook job 3
if as bob joulebook job 3; then fail "bob sees alice's job"; fi
for secret in /var/lib/joulebook/joulebook.db /etc/joulebook/{server.key,exporter/exporter.key,prometheus/server.token}; do
  [[ -e $secret ]] || fail "there is no $secret"
  if as alice test -r "$secret"; then fail "alice can read $secret"; fi
done

say "== reload"
server=$(main_pid joulebook)
sed -i 's/pue: 1.5/pue: 0.5/' /etc/joulebook/config.yml
if systemctl reload joulebook; then fail "a bad file was taken"; fi
[[ $(main_pid joulebook) == "$server" ]] || fail "a bad file stopped the server"
sed -i 's/pue: 0.5/pue: 1.5/; s/users: \[\]/users: [bob]/' /etc/joulebook/config.yml
systemctl reload joulebook joulebook-exporter joulebook-prometheus
wait_for as bob joulebook job 3

say "== the watchdog replaces an exporter that hangs"
hung=$(main_pid joulebook-exporter)
kill -STOP "$hung"
wait_for test ! -e "/proc/$hung"

say "== RAPL, GPUs, their holders and perf counters, from inside the unit"
mount -t tmpfs -o mode=755 none /sys/class/powercap
zone=/sys/class/powercap/intel-rapl:0
mkdir $zone
echo package-0 >$zone/name
echo 262143328850 >$zone/max_energy_range_uj
install -m 400 /dev/stdin $zone/energy_uj <<<5000000
fit_gpus
sysctl -q kernel.perf_event_paranoid=2
printf '%s\n' "NVML_STAND_IN=$NVML_STAND_IN" ARGS=--collector.perf.software-events >/etc/joulebook/exporter/environment
systemctl restart joulebook-exporter
submit 'exec sleep 900' --gres=gpu:1
wait_for reads '^ceems_rapl_package_joules_total' 5
wait_for reads '^joulebook_gpu_holder_lookups_total.*device_filter' 1
wait_for reads '^ceems_compute_unit_gpu_index_flag.*uuid="4"' 1
has_perf() { scrape | total '^ceems_perf_context_switches_total.*uuid="4"'; }
wait_for has_perf
# Without a driver, a device that the unit may open says that there is no such device.
open_in_unit() { (echo $BASHPID >/sys/fs/cgroup/system.slice/joulebook-exporter.service/cgroup.procs && : <"$1") 2>&1; }
[[ $(open_in_unit /dev/nvidia1) == *"No such device"* ]] || fail "the unit closes the GPUs"
[[ $(open_in_unit /dev/vda) == *"not permitted"* ]] || fail "the unit opens the disk"

say "== removal keeps the books"
dpkg --purge joulebook joulebook-exporter >/dev/null
if pgrep -a joulebook; then fail "a service still runs"; fi
[[ -s /var/lib/joulebook/joulebook.db ]] || fail "the database is gone"
