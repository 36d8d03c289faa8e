#!/bin/sh
# Runs in the guest. Usage: checks FUNCTION [ARGUMENT...]. Each check prints a line that starts with ok or FAILED.
export PATH=/usr/local/bin:/usr/bin
HOME=$(grep "^$(id -un):" /etc/passwd | cut -d: -f6)
export HOME
TOP=/sys/fs/cgroup
LIMITS='--memory 32M --pids 12 --cpus 0.5'
HOG='dd if=/dev/zero of=/dev/null bs=48M count=1'
FORKS='for i in 1 2 3 4 5 6 7 8 9 10 11 12 13 14; do sleep 30 & done'
cd /work || exit

check() {
    what=$1
    shift
    if "$@"; then echo "ok $who: $what"; else echo "FAILED $who: $what: $report"; fi
}

run() {
    report=$(cordon run --backend native --json -v "$@" 2>&1 </dev/null | tr -d ' \n')
}

says() {
    for words; do
        case $report in *"$words"*) ;; *) return 1 ;; esac
    done
}

number() {
    echo "$report" | sed -n "s/.*\"$1\":\([0-9]*\).*/\1/p"
}

eventually() {
    for _ in $(seq 100); do
        "$@" && return
        sleep 0.1
    done
    return 1
}

cgroups() {
    find $TOP -name 'cordon-*' -prune 2>/dev/null
}

none_remains() {
    [ -z "$(cgroups)" ]
}

all_are_empty() {
    for each in $(cgroups); do
        grep -q 'populated 0' "$each/cgroup.events" || return
    done
}

# Sets caller, and folder to the cgroup of the command.
start() {
    cordon run --backend native "$@" -- sleep 99 </dev/null >/dev/null 2>&1 &
    caller=$!
    eventually find_command
}

find_command() {
    for pid in $(pidof sleep); do
        folder=$TOP$(cut -d: -f3 "/proc/$pid/cgroup" 2>/dev/null)
        case $folder in */cordon-*) return ;; esac
    done
    return 1
}

levels_are() {
    # shellcheck disable=SC2086
    run $LIMITS -- true
    check "memory, pids and cpus are $*" says '"exit_code":0' "\"memory\",\"level\":\"$1\"" \
        "\"pids\",\"level\":\"$2\"" "\"cpus\",\"level\":\"$3\""
    run $LIMITS -c "cd $TOP && cat memory.max cpu.max | xargs | tr ' ' _"
    check 'the command sees its limits' says 33554432_50000_100000
}

check_limits() {
    levels_are enforced enforced enforced
    run --memory 32M -c "$HOG"
    check 'a hog is killed' says '"outcome":"out_of_memory"'
    run --memory 128M -c "$HOG"
    check 'it runs when given more' says '"exit_code":0'
    check 'its peak is reported' [ "$(number peak_memory_bytes)" -ge $((48 << 20)) ]
    run --pids 12 -c "$FORKS"
    check 'forks are refused' says "can'tfork" 'raise--pids'
    run --pids 40 -c "$FORKS"
    check 'they work when given more' says '"exit_code":0'
    run --cpus 0.25 --cpu-time 500ms -c '(while :; do :; done &); sleep 60'
    check 'CPU time ends the tree' says '"outcome":"cpu_time"'
    check 'CPU time is reported' [ "$(number cpu_ms)" -ge 500 ]
    check 'a quarter of a CPU slows it' [ "$(number duration_ms)" -ge 1200 ]
    check 'no cgroup remains' eventually none_remains

    # shellcheck disable=SC2086
    start $LIMITS --cpu-shares 512
    report=$(cd "$folder" && cat memory.max memory.swap.max pids.max cpu.max cpu.weight | xargs)
    check 'the kernel has the limits' [ "$report" = '33554432 0 12 50000 100000 50' ]
    report=$folder
    check "the cgroup lies in $1/" says "$TOP$1/cordon-"
    cordon gc -q
    check 'gc spares a live run' [ -d "$folder" ]
    kill -9 "$caller"
    check 'none remains after kill -9' eventually none_remains
}

crash() {
    start
    kill -STOP "$caller"
    # shellcheck disable=SC2046
    kill -9 $(cat "/proc/$caller/task/$caller/children") "$caller"
}

delegated() {
    who=$1
    check_limits "$2"
    crash
    eventually all_are_empty
    report=$(cordon gc 2>&1)
    check 'gc removes the cgroup of a dead run' says 'removed 1 leftover'
    check 'none remains after gc' none_remains
}

scoped() {
    who=$1
    check_limits "$2"
    crash
    check 'systemd removes the scope of a dead run' eventually none_remains
}

only() {
    who=$1
    shift
    levels_are "$@"
}

as_user_in() {
    sh -c 'echo $$ >"$1/cgroup.procs" && exec su user -c "checks $2"' sh "$TOP/$1" "$2"
}

without_systemd() {
    delegated root ''
    mkdir -p $TOP/given/leaf $TOP/withheld
    chown user $TOP/given $TOP/given/cgroup.procs $TOP/given/cgroup.subtree_control
    as_user_in given/leaf 'delegated user /given'
    as_user_in withheld 'only undelegated supervised supervised supervised'
    echo 200M >$TOP/given/leaf/memory.max
    as_user_in given/leaf 'only capped-leaf supervised supervised supervised'
    rmdir $TOP/given/leaf
    echo '-memory -cpu' >$TOP/given/cgroup.subtree_control
    echo '-memory -cpu' >$TOP/cgroup.subtree_control
    mkdir $TOP/given/leaf
    as_user_in given/leaf 'only pids-alone supervised enforced supervised'
    rmdir $TOP/given/leaf $TOP/given $TOP/withheld
}

with_systemd() {
    systemctl --version | head -n 1
    scoped systemd-root /system.slice
    mkdir -p /run/user/1000 $TOP/user.slice/user-1000.slice/session-1.scope
    chown user /run/user/1000
    session=user.slice/user-1000.slice/session-1.scope
    as_user_in $session 'only no-user-manager supervised supervised supervised'
    systemctl start user@1000.service
    mkdir -p $TOP/$session
    as_user_in $session 'scoped systemd-user /user.slice/user-1000.slice/user@1000.service/app.slice'
    systemd-run --quiet --scope -p MemoryMax=200M checks only capped-unit supervised supervised supervised
    echo finished
    poweroff -f
}

"$@"
