# shellcheck shell=bash
# For scenarios with Slurm: one node with two CPUs and two GPUs, which a stand-in for NVML reports.

# getaddrinfo(AI_ADDRCONFIG) needs an address other than 127.0.0.1.
ip addr add 127.0.0.2/8 dev lo

start_slurm_accounting() {
  systemctl start mariadb
  mariadb --execute "CREATE DATABASE slurm_acct_db; GRANT ALL ON slurm_acct_db.* TO slurm@localhost IDENTIFIED BY 'lab'"
  install -m 600 -o slurm /dev/stdin /etc/slurm/slurmdbd.conf <<END
DbdHost=node1
SlurmUser=slurm
PidFile=/run/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=slurm
StoragePass=lab
END
  systemctl start slurmdbd
  wait_for bash -c ': </dev/tcp/127.0.0.1/6819'
}

# start_slurm [LINE OF slurm.conf...]
start_slurm() {
  for minor in 0 1; do mknod -m 666 /dev/nvidia$minor c 195 $minor; done
  cat /share/slurm.conf - >/etc/slurm/slurm.conf <<END
SlurmUser=slurm
StateSaveLocation=/var/lib/slurm/slurmctld
SlurmdSpoolDir=/var/lib/slurm/slurmd
SchedulerParameters=batch_sched_delay=0
GresTypes=gpu
NodeName=node1 NodeAddr=127.0.0.1 CPUs=2 RealMemory=1500 Gres=gpu:2
PartitionName=main Nodes=node1 Default=YES State=UP
END
  printf '%s\n' "$@" >>/etc/slurm/slurm.conf
  echo 'Name=gpu File=/dev/nvidia[0-1]' >/etc/slurm/gres.conf
  printf '%s\n' CgroupPlugin=cgroup/v2 Constrain{Cores,RAMSpace,Devices}=yes >/etc/slurm/cgroup.conf
  systemctl start slurmctld slurmd
  wait_for sh -c 'sinfo -h -o %t | grep -x idle'
}

export NVML_STAND_IN=/run/nvml
set_gpu() { echo "$3" >"$NVML_STAND_IN/next" && mv "$NVML_STAND_IN/next" "$NVML_STAND_IN/$1/$2"; }

# NVML lists /dev/nvidia1 first.
fit_gpus() {
  mkdir -p $NVML_STAND_IN/{0,1}
  echo loaded >$NVML_STAND_IN/driver
  for index in 0 1; do
    set_gpu $index uuid GPU-$((1 - index))
    set_gpu $index minor $((1 - index))
    set_gpu $index millijoules 1000
  done
  install /share/libnvml_stand_in.so /usr/lib/libnvidia-ml.so.1
}

submit() {
  (cd /home/alice && setpriv --reuid alice --regid alice --init-groups sbatch --quiet "${@:2}" --wrap "$1")
}
