#!/bin/bash
# usage: openstack.sh COMMAND [ARGUMENT...]
#
# Starts Debian 12's Keystone, Nova, Placement, Glance and RabbitMQ, and MariaDB, in private namespaces,
# runs COMMAND beside them, and removes it all. The first call builds their root folder (1.3 GB) in
# $OPENSTACK_ROOT, by default target/openstack. Exits with 77, and says why, where the lab cannot run.
set -euo pipefail
SELF=$(readlink -f "$0")
# shellcheck source=tests/lab/lib.sh
. "${SELF%/*}/lib.sh"
PATH=$PATH:/usr/sbin:/sbin
ROOT=${OPENSTACK_ROOT:-${SELF%/*/*/*}/target/openstack}

# The services' own packages are only unpacked: to install them would bring a hypervisor.
build_root() {
  local services='nova-common nova-api nova-conductor nova-scheduler nova-compute glance-common glance-api'
  bootstrap bookworm "$ROOT" \
    --include=python3-keystone,python3-nova,python3-placement,python3-glance,rabbitmq-server,iproute2,netbase,procps,curl,jq \
    --customize-hook="chroot \"\$1\" sh -ec 'cd /tmp; apt-get download $services; for deb in *.deb; do dpkg -x \$deb /opt/os; done'"
}

if [[ -z ${OPENSTACK_LAB:-} ]]; then
  need chroot mariadbd mmdebstrap
  [[ -d $ROOT/opt/os ]] || build_root
  isolate OPENSTACK_LAB "$SELF" "$@"
  exit
fi

# On SQLite, Nova's services now and then find their database locked.
start_database() {
  local options=(--no-defaults "--datadir=$PWD/db" --innodb-flush-log-at-trx-commit=0)
  local sql=(mariadb --no-defaults --host=127.0.0.1 --execute)
  mariadb-install-db "${options[@]}" --skip-test-db >log/db-install.log 2>&1
  mariadbd "${options[@]}" --user=root --socket="$PWD/db.sock" --bind-address=127.0.0.1 --skip-grant-tables \
    --character-set-server=utf8 2>log/db.log &
  wait_for "${sql[@]}" 'select 1'
  "${sql[@]}" "$(printf 'create database %s;' keystone placement glance nova nova_api cell0)"
}

here=$PWD
move_in "$OPENSTACK_LAB"
start_database
cp "${SELF%/*}"/{lib.sh,openstack-services.sh} .
mount -t proc proc "$ROOT/proc"
mount -t tmpfs none "$ROOT/dev/shm"
mount --bind . "$ROOT/mnt"
chroot "$ROOT" env -i HOME=/mnt LC_ALL=C.UTF-8 PATH=/opt/os/usr/bin:/usr/sbin:/usr/bin /mnt/openstack-services.sh
cd "$here"
"$@"
