#!/bin/sh
# MariaDB and slurmdbd, on the head node. slurmctld must not start before they answer.
set -e
exec >>/var/log/mariadb.out 2>&1
install -d /var/lib/mysql /run/mysqld
options="--no-defaults --user=root --datadir=/var/lib/mysql --innodb-log-file-size=8M --innodb-buffer-pool-size=32M"
{
    echo "CREATE DATABASE IF NOT EXISTS mysql;"
    echo "USE mysql;"
    cat /usr/share/m*/m*_system_tables.sql
} | mariadbd $options --bootstrap
setsid mariadbd $options --skip-grant-tables --skip-networking &
timeout 120 sh -c 'until grep -q "ready for connections" /var/log/mariadb.out; do sleep 0.1; done'
chown slurm: /etc/slurm/slurmdbd.conf
service slurmdbd start
timeout 120 sh -c 'until sacctmgr show cluster >/dev/null 2>&1; do sleep 0.3; done'
