#!/bin/bash
# usage: gridengine.sh JOULEBOOK
#
# Runs jobs on Debian's Grid Engine, and checks what the program JOULEBOOK reads from its accounting
# file while that is rotated, and that it can be the queue's epilog. The scheduler has a root folder of
# its own under $LAB, and private namespaces with loopback as the only network. Needs root, and
# Debian 12's C library or an older one.
set -euo pipefail
# shellcheck source=tests/lab/lib.sh
. "$(dirname "$0")/lib.sh"

enter_lab() {
  local root=${LAB:-$(realpath -m "$(dirname "$0")/../../target/lab")}/gridengine/root
  need chroot
  # The packages look up the host's name while they are installed.
  [[ -x $root/usr/bin/jq ]] || bootstrap bookworm "$root" \
    --essential-hook="echo '127.0.0.1 localhost $(hostname)' >\"\$1/etc/hosts\"" \
    --include=gridengine-master,gridengine-exec,gridengine-client,iproute2,jq,netbase,procps
  install "$0" "$root/lab.sh"
  install "$(dirname "$0")/lib.sh" "$root"
  install "$1" "$root/usr/bin/joulebook"
  # shellcheck disable=SC2016 # The inner shell expands them.
  IN_LAB=1 exec unshare --mount --net --uts --ipc --pid --fork --kill-child \
    sh -c 'mount -t proc proc "$1/proc" && mount -t sysfs -o ro sysfs "$1/sys" && exec chroot "$1" /lab.sh' sh "$root"
}

# Applies a sed script to what `qconf SHOW` prints, and gives the result to `qconf CHANGE`.
configure() {
  qconf "$1" | sed "$3" >/tmp/global
  qconf "$2" /tmp/global
}

start_scheduler() {
  become_node1
  echo '127.0.0.1 node1 localhost' >/etc/hosts
  id alice >/dev/null 2>&1 || useradd -m -u 2001 alice
  echo node1 >"$COMMON/act_qmaster"
  rm -rf "$COMMON"/accounting* /tmp/data /home/alice/*
  /usr/lib/gridengine/sge_qmaster
  wait_for qconf -sh
  configure -sconf -Mconf '1d; s/^reporting_params.*/reporting_params accounting=true flush_time=00:00:01 \\/'
  configure -ssconf -Msconf 's/^schedule_interval.*/schedule_interval 0:0:1/'
  /usr/lib/gridengine/sge_execd
  wait_for qconf -se node1
  # The root folder keeps what an earlier run added.
  qconf -sq all.q >/dev/null 2>&1 && return
  qconf -as node1
  printf '%s\n' 'pe_name tight' 'slots 99' 'user_lists NONE' 'xuser_lists NONE' 'start_proc_args NONE' \
    'stop_proc_args NONE' 'allocation_rule 3' 'control_slaves TRUE' 'job_is_first_task TRUE' \
    'urgency_slots min' 'accounting_summary FALSE' 'qsort_args NONE' >/tmp/tight
  qconf -Ap /tmp/tight
  printf '%s\n' 'name fusion' 'oticket 0' 'fshare 0' 'acl NONE' 'xacl NONE' >/tmp/fusion
  qconf -Aprj /tmp/fusion
  configure -sq -Aq 's/^qname.*/qname all.q/; s/^hostlist.*/hostlist node1/; s/^slots.*/slots 8/
    s/^pe_list.*/pe_list tight/; s/^load_thresholds.*/load_thresholds NONE/; s|^shell .*|shell /bin/sh|'
}

set_epilog() { qconf -mattr queue epilog "$1" all.q; }

# usage: submit NAME SCRIPT [OPTION...]
submit() {
  (cd /home/alice && setpriv --reuid alice --regid alice --init-groups qsub -terse -cwd -N "$1" "${@:3}" <<<"$2")
}

is_running() { qstat -u '*' -s r | grep -q " $1 "; }
is_idle() { [[ -z $(qstat -u '*') ]]; }
has_rows() { (($(cat "$COMMON"/accounting "$COMMON"/accounting.1 2>/dev/null | grep -cv '^#') >= $1)); }

# usage: expect <LINES    Updates the books, and compares their runs with LINES.
expect() {
  joulebook update --config.file /tmp/config.yml 2>&1 | tee /tmp/update.log
  [[ $(</tmp/update.log) != *skipped* ]]
  joulebook jobs --config.file /tmp/config.yml --starttime 0 --json >/tmp/jobs.json
  diff <(sort) <(jq -r '.[] | [.name + (.uuid | ltrimstr(split(".")[0])), .username, .project, .state,
    .tags.exit_code, .tags.nodelist, .allocation.cpus] | join(" ")' /tmp/jobs.json | sort)
}

[[ ${IN_LAB:-} ]] || enter_lab "${1:?name the program joulebook}"
unset TMPDIR
export PATH=/usr/sbin:/usr/bin LC_ALL=C.UTF-8
export SGE_ROOT=/var/lib/gridengine SGE_CELL=default SGE_QMASTER_PORT=16444 SGE_EXECD_PORT=16445
COMMON=$SGE_ROOT/$SGE_CELL/common
start_scheduler >/tmp/start.log
echo '{server: {data: {path: data}}, clusters: [{id: lab, manager: gridengine}]}' >/tmp/config.yml

# The line of docs/custom-metrics.md. No server answers it yet, which must harm no job or queue.
set_epilog 'root@/usr/bin/joulebook epilog'
submit plain 'sleep 1' -A grant
submit 'a|b' 'exit 3' -P fusion -A grant
submit array 'sleep 1' -t 1-2
submit unstarted true -o /no/such/folder/out >/tmp/unstarted
wait_for has_rows 5
qdel "$(</tmp/unstarted)"
joulebook check --config.file /tmp/config.yml
first='plain alice grant COMPLETED 0:0 node1 1
a|b alice fusion FAILED 3:0 node1 1
array.1 alice alice COMPLETED 0:0 node1 1
array.2 alice alice COMPLETED 0:0 node1 1'
expect <<<"$first"

# While nothing reads it, the file gets more rows and is rotated twice.
submit rerun 'sleep 2; [ -e again ] || { touch again; exit 99; }'
submit tight 'qrsh -inherit node1 sleep 2 & qrsh -inherit node1 sleep 2; wait' -pe tight 3
wait_for is_idle
wait_for has_rows 10
gzip <"$COMMON/accounting" >"$COMMON/accounting.2.gz"
rm "$COMMON/accounting"
submit slow 'sleep 99' -l h_rt=2
wait_for has_rows 1
mv "$COMMON/accounting" "$COMMON/accounting.1"
submit deleted 'sleep 99' >/tmp/deleted
wait_for is_running deleted
sleep 2
qdel "$(</tmp/deleted)"
wait_for has_rows 2
expect <<ALL
$first
rerun alice alice REQUEUED 99:0 node1 1
rerun alice alice COMPLETED 0:0 node1 1
tight alice alice COMPLETED 0:0 node1 3
slow alice alice TIMEOUT 0:9 node1 1
deleted alice alice CANCELLED 0:9 node1 1
ALL

# No exporter runs here, so this is as far as an epilog can come: it has found the job's id and
# `usage` file, and the server has taken it for root.
rm -f /run/joulebook/joulebook.sock
joulebook serve --config.file /tmp/config.yml 2>/tmp/serve.log &
wait_for joulebook jobs --server /run/joulebook/joulebook.sock
set_epilog 'root@/usr/bin/joulebook epilog --verbose'
submit told true
wait_for is_idle
diff - <(cat /home/alice/*.e*) <<<'joulebook: nothing is written: no node has counted for this job'
echo "passed: the books have each of Grid Engine's runs once, and its epilog reaches the server"
