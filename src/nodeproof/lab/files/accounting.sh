#!/bin/sh
# MariaDB and slurmdbd, on the head node. slurmctld must not start before they answer.
set -e
install -d /var/lib/mysql /run/mysqld
options="--no-defaults --user=root --datadir=/var/lib/mysql --innodb-log-file-size=8M --innodb-buffer-pool-size=32M"
mariadb-install-db $options --force --skip-test-db >/var/log/mariadb.out 2>&1
setsid mariadbd $options --skip-grant-tables --skip-networking >>/var/log/mariadb.out 2>&1 &
chown slurm: /etc/slurm/slurmdbd.conf
service slurmdbd start
timeout 120 sh -c 'until sacctmgr show cluster >/dev/null 2>&1; do sleep 0.3; done'
