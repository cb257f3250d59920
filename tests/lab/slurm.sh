#!/bin/bash
# usage: slurm.sh COMMAND [ARGUMENT...]
#
# Starts a real two-node Slurm cluster with accounting, runs COMMAND beside it, and removes it all.
# Everything lives in private namespaces, with loopback as the only network, in cgroups beneath the
# caller's. COMMAND finds the lab's folder in $SLURM_LAB, the users alice and bob, and the accounts
# physics (alice) and chem (both). Exits with 77, and says why, where the lab cannot run.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
SELF=$(readlink -f "$0")
# shellcheck source=tests/lab/lib.sh
. "${SELF%/*}/lib.sh"
CONTROLLERS=(cpu cpuacct cpuset devices freezer memory)

# The cgroup v1 hierarchy that has a controller, such as cpu,cpuacct.
hierarchy_of() { cut -d: -f2 /proc/self/cgroup | grep -E "(^|,)$1(,|\$)"; }
hierarchies() { for controller in "${CONTROLLERS[@]}"; do hierarchy_of "$controller"; done | sort -u; }

# Mounted afresh in a cgroup namespace, each hierarchy's root is this process's own cgroup.
mount_own_cgroups() {
  mount -t tmpfs none /sys/fs/cgroup
  for hierarchy in $(hierarchies); do
    mkdir "/sys/fs/cgroup/$hierarchy"
    mount -t cgroup -o "$hierarchy" cgroup "/sys/fs/cgroup/$hierarchy"
    for controller in ${hierarchy//,/ }; do
      [[ -e /sys/fs/cgroup/$controller ]] || ln -s "$hierarchy" "/sys/fs/cgroup/$controller"
    done
  done
}

check_machine() {
  need mariadbd munged sacct setpriv slurmctld slurmd slurmdbd slurmrestd
  for controller in "${CONTROLLERS[@]}"; do
    hierarchy_of "$controller" >/dev/null ||
      cannot_run "the Slurm lab needs cgroup v1, and this host has no v1 hierarchy for $controller;" \
        "boot a test machine with systemd.unified_cgroup_hierarchy=0"
  done
}

remove_cgroups() {
  # A frozen process does not even die.
  find "/sys/fs/cgroup/freezer/$CGROUP" -name freezer.state -exec sh -c 'echo THAWED >"$1"' sh {} \;
  for hierarchy in $(hierarchies); do
    [[ ! -e /sys/fs/cgroup/$hierarchy/$CGROUP ]] ||
      find "/sys/fs/cgroup/$hierarchy/$CGROUP" -depth -type d -delete || return
  done
}

clean_up() {
  trap '' INT TERM
  # The end of a PID namespace's first process ends all the others.
  for job in $(jobs -p); do kill -KILL "$job" 2>/dev/null || true; done
  wait_for remove_cgroups
  rm -rf --one-file-system "$SLURM_LAB"
}

enter_namespaces() {
  mount_own_cgroups
  CGROUP=joulebook-lab.$$
  SLURM_LAB=$(mktemp -d /var/tmp/joulebook-lab.XXXXXX)
  export SLURM_LAB
  trap clean_up EXIT
  trap 'exit 130' INT TERM
  for hierarchy in $(hierarchies); do mkdir "/sys/fs/cgroup/$hierarchy/$CGROUP"; done
  for file in cpuset.cpus cpuset.mems; do
    cat "/sys/fs/cgroup/cpuset/$file" >"/sys/fs/cgroup/cpuset/$CGROUP/$file"
  done
  (
    for hierarchy in $(hierarchies); do echo $BASHPID >"/sys/fs/cgroup/$hierarchy/$CGROUP/cgroup.procs"; done
    SLURM_LAB_STAGE=inside exec unshare --cgroup --mount --net --uts --ipc --pid --fork --kill-child \
      --mount-proc "$SELF" "$@"
  ) &
  wait $!
}

make_host() {
  mount_own_cgroups
  chmod 755 .
  mkdir -p etc state spool/node{1,2} db work
  chmod 1777 work
  mount -t tmpfs -o mode=755 none /run
  mkdir /run/munge
  echo '127.0.0.1 localhost node1' >etc/hosts
  for file in passwd group; do grep -vE '^(alice|bob):|^[^:]*:[^:]*:200[12]:' /etc/$file >etc/$file; done
  printf '%s:x:%s:%s::/:/bin/sh\n' alice 2001 2001 bob 2002 2002 >>etc/passwd
  printf '%s:x:%s:\n' alice 2001 bob 2002 >>etc/group
  for file in hosts passwd group; do mount --bind etc/$file /etc/$file; done
}

configure() {
  export SLURM_CONF=$SLURM_LAB/etc/slurm.conf
  cat "${SELF%/*}/slurm.conf" - >"$SLURM_CONF" <<END
SlurmUser=root
StateSaveLocation=$SLURM_LAB/state
SlurmdSpoolDir=$SLURM_LAB/spool/%n
SlurmdPidFile=/run/slurmd-%n.pid
SlurmctldLogFile=$SLURM_LAB/log/slurmctld.log
SlurmdLogFile=$SLURM_LAB/log/slurmd-%n.log
SchedulerParameters=bf_interval=1,sched_interval=1,batch_sched_delay=0
AuthInfo=cred_expire=10
AuthAltTypes=auth/jwt
AuthAltParameters=jwt_key=$SLURM_LAB/etc/jwt.key
KillWait=2
SlurmdParameters=config_overrides
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoreFlags=job_comment
GresTypes=gpu,shard
NodeName=node1 NodeHostname=node1 NodeAddr=127.0.0.1 Port=16821 CPUs=$(nproc) RealMemory=4000 Gres=gpu:a:1,gpu:b:2,shard:12
NodeName=node2 NodeHostname=node1 NodeAddr=127.0.0.1 Port=16822 CPUs=$(nproc) RealMemory=4000
PartitionName=main Nodes=node[1-2] Default=YES MaxTime=INFINITE State=UP OverSubscribe=FORCE:8
END
  printf '%s\n' CgroupPlugin=cgroup/v1 ConstrainCores=yes ConstrainRAMSpace=yes ConstrainDevices=yes >etc/cgroup.conf
  head -c 32 /dev/urandom | install -m 600 /dev/stdin etc/jwt.key
  # Device files without a driver, listed in neither Slurm's order nor their own.
  mkdir dev
  for minor in 0 1 2; do mknod -m 666 dev/nvidia$minor c 195 $minor; done
  cat >etc/gres.conf <<END
NodeName=node1 Name=gpu Type=b File=$SLURM_LAB/dev/nvidia2
NodeName=node1 Name=gpu Type=b File=$SLURM_LAB/dev/nvidia0
NodeName=node1 Name=gpu Type=a File=$SLURM_LAB/dev/nvidia1
NodeName=node1 Name=shard Count=12
END
  install -m 600 /dev/stdin etc/slurmdbd.conf <<END
DbdHost=node1
SlurmUser=root
LogFile=$SLURM_LAB/log/slurmdbd.log
PidFile=/run/slurmdbd.pid
PrivateData=jobs
AuthAltTypes=auth/jwt
AuthAltParameters=jwt_key=$SLURM_LAB/etc/jwt.key
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=slurm
StoragePass=lab
END
  # Where a job's commands look, whatever their environment.
  mount --bind etc /etc/slurm
}

sql() { mariadb --no-defaults --socket=/run/db.sock --execute "$1"; }
nodes_are_idle() { [[ $(sinfo --noheader --format '%t %D') == 'idle 2' ]]; }

start_daemons() {
  mungekey --create --keyfile /run/munge/key
  munged --foreground --key-file /run/munge/key --seed-file /run/munge/seed 2>log/munged.log &
  # The database is thrown away, so it need not survive a crash.
  local database=(--no-defaults --datadir="$SLURM_LAB/db" --innodb-log-file-size=8M
    --innodb-flush-log-at-trx-commit=0 --debug-no-sync)
  mariadb-install-db "${database[@]}" --skip-test-db >log/db-install.log 2>&1
  mariadbd "${database[@]}" --user=root --socket=/run/db.sock --bind-address=127.0.0.1 \
    --skip-name-resolve --innodb-lock-wait-timeout=900 2>log/db.log &
  wait_for sql 'select 1'
  sql "create database slurm_acct_db; create user slurm@'127.0.0.1' identified by 'lab';
    grant all on slurm_acct_db.* to slurm@'127.0.0.1'"

  slurmdbd -D >/dev/null 2>&1 &
  wait_for sacctmgr --noheader list cluster
  {
    sacctmgr --immediate add cluster lab
    sacctmgr --immediate add account physics,chem
    sacctmgr --immediate add user alice account=physics,chem defaultaccount=physics
    sacctmgr --immediate add user bob account=chem
  } >log/sacctmgr.log 2>&1

  slurmctld -D >/dev/null 2>&1 &
  wait_for grep -q 'Running as primary' log/slurmctld.log
  for node in node1 node2; do slurmd -D -N $node >/dev/null 2>&1 & done
  wait_for nodes_are_idle
}

case ${SLURM_LAB_STAGE:-outside} in
outside)
  check_machine
  SLURM_LAB_STAGE=between exec unshare --cgroup --mount "$SELF" "$@"
  ;;
between) enter_namespaces "$@" ;;
inside)
  umask 022
  move_in "$SLURM_LAB"
  make_host
  configure
  start_daemons
  cd "$OLDPWD"
  "$@"
  ;;
esac
