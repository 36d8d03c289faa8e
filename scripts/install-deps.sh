#!/usr/bin/env bash
# Installs what is missing for the groups named: build (always), demo, test, bench, cgroup2.
set -euo pipefail
cd "$(dirname "$0")/.."

# Debian's and Ubuntu's names. PACKAGE:PROGRAM is also satisfied by that program on PATH, wherever it came from.
declare -A PACKAGES=(
    [build]="gcc make binutils libc6-dev pkg-config libjson-c-dev libcurl4-openssl-dev libmicrohttpd-dev libssl-dev
             zlib1g-dev libseccomp-dev libarchive-dev libgit2-dev"
    [demo]="ca-certificates curl openssl python3"
    [test]="ca-certificates curl git git-lfs openssl python3 python3-venv libcmocka-dev clang clang-format
            clang-tidy shellcheck strace libc-l10n procps docker-registry busybox-static apache2-utils openssh-client podman crun
            nodejs:node npm:npm cargo:cargo gdb wasi-libc lld libclang-rt-dev-wasm32
            openssh-server default-jdk-headless:javac maven:mvn libidn2-0 squid nginx dpkg-dev zsh fish groff-base jq
            golang-go:go ruby:gem rbenv:rbenv gradle:gradle"
    [cgroup2]="qemu-system-x86 busybox-static cpio"
    [bench]="python3 bubblewrap busybox-static docker.io:docker curl openssl nginx squid tinyproxy-bin wrk
             firejail mitmproxy nodejs:node git python3-venv"
)
# Needed for their programs only: the tests start servers of their own.
UNWANTED_SERVICES=(docker-registry squid nginx ssh ssh.socket)

say() {
    echo "install-deps: $*" >&2
}

as_root() {
    if [[ $EUID == 0 ]]; then "$@"; else sudo "$@"; fi
}

is_installed() {
    [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$1" 2>/dev/null) == installed ]]
}

# A masked unit is not started by the package's own set-up, and is left disabled afterwards.
apt_install() {
    local service masked=() status=0 services=" ${*/openssh-server/ssh ssh.socket} "
    for service in "${UNWANTED_SERVICES[@]}"; do
        if [[ $services == *" $service "* && -d /run/systemd/system ]]; then
            as_root systemctl --quiet --runtime mask "$service"
            masked+=("$service")
        fi
    done
    as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120 install --yes \
        --no-install-recommends "$@" >/dev/null || status=$?
    for service in "${masked[@]}"; do
        as_root systemctl --quiet --runtime unmask "$service"
        as_root systemctl --quiet disable --now "$service" || true
    done
    # Without systemd, a package starts its service through an init script.
    for service in "${UNWANTED_SERVICES[@]}"; do
        if [[ $services == *" $service "* && ! -d /run/systemd/system && -x /etc/init.d/$service ]]; then
            as_root invoke-rc.d --quiet "$service" stop >/dev/null 2>&1 || true
            as_root update-rc.d "$service" disable || true
        fi
    done
    # The package turns its filter on for every user, and the tests bring their own settings.
    [[ " $* " != *" git-lfs "* ]] || as_root env PATH=/usr/bin:/bin git lfs uninstall --system --skip-repo >/dev/null || true
    return "$status"
}

install_missing() {
    local entry missing=()
    for entry in "$@"; do
        [[ $entry == *:* ]] && command -v "${entry#*:}" >/dev/null && continue
        is_installed "${entry%:*}" || [[ " ${missing[*]} " == *" ${entry%:*} "* ]] || missing+=("${entry%:*}")
    done
    ((${#missing[@]} > 0)) || return 0
    if [[ $EUID != 0 ]] && ! command -v sudo >/dev/null; then
        say "packages are missing and there is no sudo; as root, run: apt-get install ${missing[*]}"
        exit 1
    fi
    say "installing ${missing[*]}"
    as_root apt-get -qq update || say "the package lists could not be updated; trying those at hand"
    apt_install "${missing[@]}"
}

# The sanitizers' package is named after the version of clang, so it is known only once clang is there.
install_clang_runtime() {
    local version
    version=$(clang -dumpversion)
    install_missing "libclang-rt-${version%%.*}-dev"
}

install_python_tools() {
    cmp -s tests/requirements.txt .venv/requirements.txt && .venv/bin/pytest --version >/dev/null 2>&1 && return
    say "installing tests/requirements.txt into .venv"
    python3 -m venv --clear .venv
    local pip=(.venv/bin/python -m pip install --quiet --disable-pip-version-check)
    "${pip[@]}" "$(grep '^uv==' tests/requirements.txt)"
    # uv is many times faster, but does not read pip's settings, which may name the only index within reach.
    .venv/bin/uv pip install --quiet --python .venv/bin/python --requirement tests/requirements.txt ||
        "${pip[@]}" --requirement tests/requirements.txt
    cp tests/requirements.txt .venv/requirements.txt
}

check_without_apt() {
    say "there is no apt here, so no system package is installed. These are needed, by their Debian names:"
    say "${*%:*}"
    pkg-config --exists json-c libcurl libmicrohttpd openssl zlib libseccomp libarchive && return
    say "install pkg-config and the headers of json-c, libcurl, libmicrohttpd, OpenSSL, zlib, libseccomp and libarchive, then try again"
    exit 1
}

wanted=()
for group in build "$@"; do
    if [[ -z $group || -z ${PACKAGES[$group]:-} ]]; then
        say "unknown group '$group'; the groups are build, demo, test, bench and cgroup2"
        exit 2
    fi
    read -r -d '' -a names <<<"${PACKAGES[$group]}" || true
    wanted+=("${names[@]}")
done

# Only CI insists on a Docker engine. Elsewhere, the tests that need one are skipped without it.
[[ -z ${CI:-} || " $* " != *" test "* ]] || wanted+=(docker.io:docker)

if command -v apt-get >/dev/null; then
    install_missing "${wanted[@]}"
    [[ " $* " != *" test "* ]] || install_clang_runtime
else
    check_without_apt "${wanted[@]}"
fi
[[ " $* " != *" test "* && " $* " != *" bench "* ]] || install_python_tools
if [[ " $* " == *" bench "* ]] && ! .venv/bin/python -c 'import sandlock' 2>/dev/null; then
    say "installing bench/requirements.txt into .venv"
    .venv/bin/python -m pip install --quiet --disable-pip-version-check --requirement bench/requirements.txt
fi
