#!/usr/bin/env bash
# Installs what is missing for the groups named: build (always), demo, test, images, parity, bench, cgroup2, arm64.
set -euo pipefail
cd "$(dirname "$0")/.."

# Debian's and Ubuntu's names. PACKAGE:PROGRAM is also satisfied by that program on PATH, wherever it came from.
declare -A PACKAGES=(
    [build]="gcc make binutils libc6-dev pkg-config libjson-c-dev libcurl4-openssl-dev libmicrohttpd-dev libssl-dev
             zlib1g-dev libseccomp-dev libarchive-dev libgit2-dev libyaml-dev"
    [demo]="ca-certificates curl openssl python3"
    [test]="ca-certificates curl git git-lfs openssl python3 python3-venv libcmocka-dev clang clang-format
            clang-tidy shellcheck strace libc-l10n procps docker-registry busybox-static apache2-utils openssh-client podman crun
            musl-tools gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
            nodejs:node npm:npm cargo:cargo gdb wasi-libc lld libclang-rt-dev-wasm32
            openssh-server default-jdk-headless:javac maven:mvn libidn2-0 squid nginx dpkg-dev zsh fish groff-base jq
            golang-go:go ruby:gem rbenv:rbenv gradle:gradle tmux uidmap skopeo bubblewrap iproute2:ip
            systemd:systemd-analyze containernetworking-plugins"
    [images]="mmdebstrap"
    [parity]="bubblewrap"
    [cgroup2]="qemu-system-x86 busybox-static cpio"
    [arm64]="gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user qemu-system-arm cpio"
    [bench]="python3 bubblewrap busybox-static docker.io:docker curl openssl nginx squid tinyproxy-bin wrk
             firejail mitmproxy nodejs:node git python3-venv docker-registry podman skopeo crun runc uidmap"
)
# The same for other package managers. Their test group is the core; tests that need more say so and are skipped.
declare -A OTHER_PACKAGES=(
    [dnf build]="gcc make binutils findutils glibc-devel glibc-static pkgconf-pkg-config json-c-devel libcurl-devel
                 libmicrohttpd-devel openssl-devel zlib-devel libseccomp-devel libarchive-devel libgit2-devel
                 libyaml-devel"
    [dnf demo]="ca-certificates curl:curl openssl python3"
    [dnf test]="ca-certificates curl:curl git:git openssl python3 libcmocka-devel clang clang-tools-extra compiler-rt
                ShellCheck:shellcheck strace procps-ng libidn2 jq iproute:ip util-linux"
    [pacman build]="gcc make binutils glibc linux-api-headers pkgconf json-c curl libmicrohttpd openssl zlib libseccomp
                    libarchive libgit2 libyaml"
    [pacman demo]="ca-certificates python"
    [pacman test]="ca-certificates git python cmocka clang compiler-rt shellcheck strace procps-ng libidn2 jq iproute2:ip"
    [apk build]="gcc make binutils coreutils findutils musl-dev linux-headers bsd-compat-headers pkgconf json-c-dev
                 curl-dev libmicrohttpd-dev openssl-dev zlib-dev libseccomp-dev libarchive-dev libgit2-dev yaml-dev"
    [apk demo]="ca-certificates curl openssl python3"
    [apk test]="ca-certificates curl git openssl python3 cmocka-dev clang clang-extra-tools compiler-rt shellcheck
                strace procps-ng libidn2 jq iproute2:ip setpriv"
)
declare -A INSTALL_COMMAND=([apt-get]="apt-get install" [dnf]="dnf install --assumeyes"
    [pacman]="pacman --sync --needed --noconfirm" [apk]="apk add")
# Needed for their programs only: the tests start servers of their own.
UNWANTED_SERVICES=(docker-registry squid nginx ssh ssh.socket)

say() {
    echo "install-deps: $*" >&2
}

as_root() {
    if [[ $EUID == 0 ]]; then "$@"; else sudo "$@"; fi
}

is_installed() {
    case $manager in
    apt-get) [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$1") == installed ]] ;;
    dnf) rpm --query --whatprovides "$1" ;;
    pacman) pacman --deptest "$1" ;;
    apk) apk info --installed "$1" ;;
    esac >/dev/null 2>&1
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
        say "packages are missing and there is no sudo; as root, run: ${INSTALL_COMMAND[$manager]} ${missing[*]}"
        exit 1
    fi
    say "installing ${missing[*]}"
    if [[ $manager != apt-get ]]; then
        local command
        read -r -a command <<<"${INSTALL_COMMAND[$manager]}"
        as_root "${command[@]}" "${missing[@]}"
        return
    fi
    as_root apt-get -qq update || say "the package lists could not be updated; trying those at hand"
    apt_install "${missing[@]}"
}

# The sanitizers' package is named after the version of clang, so it is known only once clang is there.
install_clang_runtime() {
    local version
    version=$(clang -dumpversion)
    install_missing "libclang-rt-${version%%.*}-dev"
}

# Fills the environment $1 from the list $2, unless it was filled from the same list.
install_environment() {
    cmp -s "$2" "$1/requirements.txt" && "$1/bin/python" -m pip --version >/dev/null 2>&1 && return
    say "installing $2 into $1"
    python3 -m venv --clear "$1"
    local pip=("$1/bin/python" -m pip install --quiet --disable-pip-version-check)
    [[ -x .venv/bin/uv ]] || "${pip[@]}" "$(grep '^uv==' tests/requirements.txt)"
    # uv is many times faster, but does not read pip's settings, which may name the only index within reach.
    .venv/bin/uv pip install --quiet --python "$1/bin/python" --requirement "$2" || "${pip[@]}" --requirement "$2"
    cp "$2" "$1/requirements.txt"
}

# Each release of E2B's SDK has an environment of its own.
install_python_tools() {
    local list
    install_environment .venv tests/requirements.txt
    for list in tests/e2b-*.txt; do
        install_environment ".venv/$(basename "$list" .txt)" "$list"
    done
}

# The programs of the tests' cluster. Without them its tests are skipped, or fail in CI, and say why.
install_kubernetes() {
    local place=$PWD/.venv/kubernetes attempt packages=(kubernetes-{server,node,client}"=1.34" etcd)
    [[ $(cat "$place/packages.txt" 2>/dev/null) != "${packages[*]}" ]] || return 0
    if ! command -v micromamba >/dev/null; then
        say "there is no micromamba, so Kubernetes is not installed"
        return
    fi
    for attempt in 1 2 3; do
        say "installing Kubernetes into .venv/kubernetes (attempt $attempt)"
        rm -rf "$place" "$place-cache"
        if CONDA_PKGS_DIRS=$place-cache micromamba create --quiet --yes --prefix "$place" -c conda-forge \
            "${packages[@]}" >/dev/null; then
            echo "${packages[*]}" >"$place/packages.txt"
            rm -rf "$place-cache"
            return
        fi
    done
    rm -rf "$place" "$place-cache"
    say "Kubernetes could not be installed"
}

check_without_manager() {
    say "there is no apt, dnf, pacman or apk here, so no system package is installed. These are needed, by their Debian names:"
    say "${*%:*}"
    pkg-config --exists json-c libcurl libmicrohttpd openssl zlib libseccomp libarchive yaml-0.1 && return
    say "install pkg-config and the headers of json-c, libcurl, libmicrohttpd, OpenSSL, zlib, libseccomp, libarchive and libyaml, then try again"
    exit 1
}

manager=
for candidate in apt-get dnf pacman apk; do
    [[ -n $manager ]] || ! command -v "$candidate" >/dev/null || manager=$candidate
done

wanted=()
for group in build "$@"; do
    if [[ -z $group || -z ${PACKAGES[$group]:-} ]]; then
        say "unknown group '$group'; the groups are build, demo, test, images, parity, bench, cgroup2 and arm64"
        exit 2
    fi
    read -r -d '' -a names <<<"${OTHER_PACKAGES[$manager $group]:-${PACKAGES[$group]}}" || true
    if [[ ${manager:-apt-get} != apt-get && -z ${OTHER_PACKAGES[$manager $group]:-} ]]; then
        say "the group $group is installed only with apt. It needs, by their Debian names: ${names[*]%:*}"
        continue
    fi
    wanted+=("${names[@]}")
done

# Only CI insists on a Docker engine. Elsewhere, the tests that need one are skipped without it.
[[ -z ${CI:-} || $manager != apt-get || " $* " != *" test "* ]] || wanted+=(docker.io:docker)

if [[ -n $manager ]]; then
    install_missing "${wanted[@]}"
    [[ $manager != apt-get || " $* " != *" test "* ]] || install_clang_runtime
else
    check_without_manager "${wanted[@]}"
fi
[[ " $* " != *" test "* && " $* " != *" bench "* ]] || install_python_tools
[[ $manager != apt-get || (" $* " != *" test "* && " $* " != *" bench "*) ]] || install_kubernetes
[[ " $* " != *" bench "* ]] || install_environment .venv/bench-sdk bench/sdk.txt
if [[ " $* " == *" bench "* ]] && ! .venv/bin/python -c 'import sandlock' 2>/dev/null; then
    say "installing bench/requirements.txt into .venv"
    .venv/bin/python -m pip install --quiet --disable-pip-version-check --requirement bench/requirements.txt
fi
