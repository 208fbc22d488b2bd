#!/bin/bash
# A namespace node has no systemd. This is /etc/init.d/NAME, and runs NAME as its unit and drop-ins say.
set -e
name=${0##*/}
shopt -s nullglob
declare -A unit
while IFS== read -r key value; do
    [[ $key != [A-Z]* ]] || unit[$key]=$value
done < <(cat "/lib/systemd/system/$name.service" "/etc/systemd/system/$name.service.d"/*.conf)
program=${unit[ExecStart]%% *}

# As near as this machine allows: a hard limit cannot be raised here.
limit() {
    local value=${unit[Limit$1]:-} option=--${1,,}
    [ -n "$value" ] || return 0
    [[ $value != *[KMG] ]] || value=$(numfmt --from=iec "$value")
    prlimit --pid $BASHPID "$option=${value//infinity/unlimited}" 2>/dev/null || ulimit -S "$2" hard
}

start() {
    local user=${unit[User]:-root} settings=${unit[EnvironmentFile]#-}
    [ -z "${unit[RuntimeDirectory]:-}" ] || install -d -o "$user" -g "$user" "/run/${unit[RuntimeDirectory]}"
    limit MEMLOCK -l
    limit NOFILE -n
    limit STACK -s
    local command=(
        setsid setpriv --reuid "$user" --regid "$user" --init-groups
        env -i PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin NOTIFY_SOCKET=/run/nobody-listens
        sh -ac "[ ! -e $settings ] || . $settings; exec ${unit[ExecStart]}"
    )
    cd /
    if [ "${unit[Type]}" = forking ]; then
        "${command[@]}" </dev/null >>"/var/log/$name.out" 2>&1
    else
        "${command[@]}" </dev/null >>"/var/log/$name.out" 2>&1 &
    fi
}

stop() { start-stop-daemon --stop --quiet --oknodo --retry 60 --exec "$program"; }
status() { start-stop-daemon --status --exec "$program"; }

case $1 in
    start) status || start ;;
    stop) stop ;;
    restart) stop && start ;;
    status) status ;;
    *) echo "Usage: service $name start|stop|restart|status" >&2 && exit 2 ;;
esac
