#!/bin/sh
# Runs in the guest: each native wall and its twin, as root and as an ordinary user.
export PATH=/usr/local/bin:/usr/bin API_TOKEN=made-up-token

# expect WHAT PATTERN COMMAND...
expect() {
    what=$1 pattern=$2
    shift 2
    output=$("$@" 2>&1 </dev/null | tr '\n' ' ')
    # shellcheck disable=SC2254
    case $output in
    $pattern) echo "ok $(id -un): $what" ;;
    *) echo "FAILED $(id -un): $what: $output" ;;
    esac
}

walls() {
    mkdir "$HOME/project"
    # Before Linux 6.3 tmpfs has no id-mapped mounts, without which root can write only in a workspace of another owner.
    chown user:user "$HOME/project"
    cd "$HOME/project" || exit
    echo private >../note
    expect 'a build writes the workspace' 'made ' cordon build -q -c 'echo made >file && cat file'
    expect 'a run does not' '*Read-only file system*' cordon run -c 'echo made >file'
    expect 'the home folder is hidden' '*No such file*' cordon run -- cat "$HOME/note"
    expect 'unless it is granted' 'private ' cordon run -q --read "$HOME/note" -- cat "$HOME/note"
    expect 'no privilege is left' '*CapEff:?0000000000000000*NoNewPrivs:?1*Seccomp:?2*' cordon run -- cat /proc/self/status
    expect 'the filter refuses dangerous calls' 'harmless ' cordon run -q -- calls
    expect 'which the kernel answers outside' '*setns unshare clone clone3 vsock*inject*' calls
    expect 'no file is made setuid' 'none ' cordon build -q -- setuid_modes
    expect 'as it is outside' 'O_CREAT O_TMPFILE ' setuid_modes
    expect 'a timeout ends the command' '*"timeout"*' cordon run --json --timeout 1s -- sleep 99
    expect "the host's loopback is out of reach" '*refused*' cordon run -- wget -Y off -qO- http://127.0.0.1:8080/
    set -- --allow api.test:8080 --resolve api.test=127.0.0.1
    expect 'the proxy passes an allowed host' 'served ' cordon run -q "$@" -- wget -qO- http://api.test:8080/
    expect 'and refuses another' '*403*' cordon run "$@" -- wget -qO- http://other.test:8080/
    cordon start -q "walls-$(id -u)" </dev/null
    cordon exec "walls-$(id -u)" -c 'echo kept >/tmp/state' </dev/null
    expect 'a long-lived sandbox keeps its state' 'kept ' cordon exec -q "walls-$(id -u)" -- cat /tmp/state
    cordon stop -q "walls-$(id -u)"
}

if [ $# -gt 0 ]; then
    walls
    exit
fi
uname -m
ip link set lo up
mkdir /tmp/site
echo served >/tmp/site/index.html
httpd -p 127.0.0.1:8080 -h /tmp/site
su root -c 'walls run'
su user -c 'walls run'
