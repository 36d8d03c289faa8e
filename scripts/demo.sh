#!/usr/bin/env bash
# Shows cordon's main job on each backend that works here, and checks what each step did: demo.sh [PATH-OF-CORDON]
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
program=$(realpath -e "${1:-$root/build/bin/cordon}")

scratch=$(realpath "$(mktemp -d -t cordon-demo.XXXXXX)")
server=
trap '[[ -z $server ]] || kill "$server"; rm -rf "$scratch"' EXIT

# The user's own settings stay out of the demo, and the demo out of them. Its only server is on loopback.
export XDG_CONFIG_HOME=$scratch/config XDG_STATE_HOME=$scratch/state
unset "${!SANDBOX_@}" {HTTP,HTTPS,ALL}_PROXY {http,https,all}_proxy MAKEFLAGS MAKELEVEL

heading() {
    if [[ -t 1 ]]; then printf '\n\033[1m%s\033[0m\n' "$1"; else printf '\n%s\n' "$1"; fi
}

# Shows the command as it would be typed, runs it, and keeps $status and the file $scratch/output.
cordon() {
    local word line=cordon arguments=("$1" --backend "$backend" "${@:2}")
    for word in "${arguments[@]}"; do
        if [[ $word =~ ^[[:alnum:]_./:=-]+$ ]]; then line+=" $word"; else line+=" ${word@Q}"; fi
    done
    echo "\$ $line"
    status=0
    "$program" "${arguments[@]}" </dev/null 2>&1 | tee "$scratch/output" | sed 's/^/    /' || status=$?
}

# expect CLAIM COMMAND...: the demo goes on only if the command bears the claim out.
expect() {
    if "${@:2}"; then
        echo "  ok: $1"
    else
        echo "demo: FAILED: $1 (cordon's exit status was $status)" >&2
        exit 1
    fi
}

printed() {
    grep -qF -- "$1" "$scratch/output"
}

not() {
    ! "$@"
}

start_server() {
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=api.test \
        -addext subjectAltName=DNS:api.test -keyout "$scratch/key.pem" -out "$scratch/server.pem" 2>/dev/null
    mkfifo "$scratch/port"
    python3 "$root/scripts/demo_server.py" "$scratch"/{server,key}.pem >"$scratch/port" 2>>"$scratch/requests" &
    server=$!
    if ! read -r -t 30 port <"$scratch/port"; then
        echo "demo: the HTTPS server did not start: $(<"$scratch/requests")" >&2
        exit 1
    fi
}

show_steps() {
    cp -R "$root/examples/hello" "$scratch/$backend"
    cd "$scratch/$backend"
    : >"$scratch/requests"

    heading "[$backend] 1. Compile and test a C project"
    cordon build -- make hello test
    expect "the build and its tests succeeded" test "$status" = 0
    cordon run -- ./hello sandbox
    expect "the program is in the workspace, and runs" printed "Hello, sandbox!"

    heading "[$backend] 2. A write outside the workspace is refused"
    cordon build -- touch ../outside.txt
    expect "the command was told so" printed "outside.txt"
    expect "it failed, and no file appeared" test "$status" = 1 -a ! -e "$scratch/outside.txt"

    heading "[$backend] 3. A memory hog is stopped"
    cordon run --memory 64M -c 'head -c 512M /dev/zero | tail > /dev/null'
    expect "it was killed" test "$status" = 137
    expect "cordon named the limit" printed "--memory"

    heading "[$backend] 4. A host that is not allowed is denied"
    cordon run --resolve api.test=127.0.0.1 -- curl -sS "https://api.test:$port/"
    expect "the call failed, and no request reached the server" test "$status" != 0 -a ! -s "$scratch/requests"
    expect "cordon named the flag that would allow it" printed "--allow api.test:$port"

    heading "[$backend] 5. An HTTPS call carries a credential that the command never sees"
    echo "On the host, API_TOKEN is $API_TOKEN"
    cordon run --secret "API_TOKEN=api.test:$port" --resolve api.test=127.0.0.1 --upstream-ca ../server.pem \
        -c "env | grep TOKEN; curl -sS -H \"Authorization: Bearer \$API_TOKEN\" https://api.test:$port/"
    expect "the server received the real token" printed "the server accepted the token"
    expect "the command had a placeholder" printed "API_TOKEN="
    expect "and not the real token" not printed "$API_TOKEN"
}

API_TOKEN=real-$(openssl rand -hex 16)
export API_TOKEN
start_server

shown=()
mkdir "$scratch/empty"
for backend in native docker; do
    cd "$scratch/empty"
    if "$program" run --backend "$backend" --retries 0 -- true </dev/null >"$scratch/output" 2>&1; then
        show_steps
        shown+=("$backend")
    else
        heading "[$backend] Skipped, because this backend cannot start here"
        sed 's/^/    /' "$scratch/output"
    fi
done
if ((${#shown[@]} == 0)); then
    echo "demo: FAILED: no backend works here; run $program doctor" >&2
    exit 1
fi

heading "Every step did what it should, on: ${shown[*]}."
