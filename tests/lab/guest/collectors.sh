# shellcheck shell=bash
# The RDMA collector against the kernel's software adapter, and perf counters that follow a cpuset.
# shellcheck source=tests/lab/guest-lib.sh
source /share/guest-lib.sh

scope=/sys/fs/cgroup/lab.slice/slurmstepd.scope
in_job() { sh -c 'echo $$ >"$0/cgroup.procs"; exec "$@"' "$scope/job_$1" "${@:2}"; }
of_job() { echo "^ceems_$1[{].*uuid=\"$2\""; }
counters() { find "/proc/$exporter/fd" -lname '*perf_event*' | wc -l; }
has_counters() { (($(counters) == $1)); }
exceeds() { holds "$(scrape | total "$1") > $2"; }

mkdir -p $scope/job_{7,8}
for folder in /sys/fs/cgroup $scope/.. $scope; do echo +cpuset >"$folder/cgroup.subtree_control"; done
echo 0 | tee $scope/job_{7,8}/cpuset.cpus
modprobe -a dummy rdma_rxe
ip link add wire type dummy
ip addr add 192.0.2.1/24 dev wire
ip link set wire up
rdma link add rxe0 type rxe netdev wire
sysctl kernel.perf_event_paranoid=2
start_exporter --collector.rdma.stats --collector.infiniband --collector.perf.software-events

say "== RDMA resources go to the job that holds them"
# With no peer, each waits with one queue pair, one completion queue and one region.
in_job 7 ibv_rc_pingpong -g 0 -p 7001 -s 8192 &
in_job 7 ibv_rc_pingpong -g 0 -p 7002 -s 4096 &
in_job 8 ibv_rc_pingpong -g 0 -p 7003 -s 65536 &
ibv_rc_pingpong -g 0 -p 7004 &
for family in qps cqs mrs; do
  wait_for reads "$(of_job rdma_${family}_active 7)" 2
  wait_for reads "$(of_job rdma_${family}_active 8)" 1
  reads "^ceems_rdma_${family}_active" 3 || fail "what no job holds was counted"
done
reads "$(of_job rdma_mrs_len_active 7)" 12288 || fail "the regions' size is wrong"
entries=$(rdma resource show cq pid "$(<$scope/job_8/cgroup.procs)" | grep -oP 'cqe \K\d+')
reads "$(of_job rdma_cqe_len_active 8)" "$entries" || fail "the queue's length is not $entries"
reads '^ceems_rdma_qps_active.*device="rxe0",port="1"' 3 || fail "the queue pairs have no port"
reads '^ceems_infiniband_state_id' 4 || fail "the port is not active"

say "== perf counters are on a job's own CPUs, and its counts outlast a change of them"
wait_for has_counters 10
faults=$(of_job perf_page_faults_total 7)
in_job 7 dd if=/dev/zero of=/dev/null bs=1M count=1
wait_for exceeds "$faults" 256
before=$(scrape | total "$faults")
echo 0-1 >$scope/job_7/cpuset.cpus
wait_for has_counters 15
echo 1 >$scope/job_7/cpuset.cpus
wait_for has_counters 10
in_job 7 dd if=/dev/zero of=/dev/null bs=1M count=1
wait_for exceeds "$faults" "$before + 256"
scrape | grep -E '^ceems_(rdma|perf|scrape_collector_success)'
stop_exporter

say "== Debian's strictest setting is reported with its cure"
sysctl kernel.perf_event_paranoid=3
joulebook-exporter doctor --collector.perf.software-events >/share/doctor.txt || true
grep -A1 '^BROKEN *perf' /share/doctor.txt | grep perf_event_paranoid || fail "$(</share/doctor.txt)"
