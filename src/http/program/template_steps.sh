#!/bin/sh
# The steps of a template, as they run inside its sandbox: VERB ACCOUNT DIRECTORY ARGUMENT...
# RUN and ENV see the template's variables, so the names here start with an underscore.
set -e

die() {
    printf '%s\n' "$1" >&2
    exit 1
}

# Finds the line of TABLE for a name or a number.
look_up() {
    [ -f "$1" ] || return 1
    while IFS=: read -r _name _ _id _group _ _home _ || [ -n "$_name" ]; do
        if [ "$_name" = "$2" ] || [ "$_id" = "$2" ]; then return 0; fi
    done <"$1"
    return 1
}

append() {
    if [ -s "$1" ] && [ -n "$(tail -c 1 "$1")" ]; then echo >>"$1"; fi
    printf '%s\n' "$2" >>"$1"
}

add_account() {
    case $1 in *[!0-9]*) ;; *) return 0 ;; esac
    if look_up /etc/passwd "$1"; then return 0; fi
    if [ "$1" = root ]; then
        look_up /etc/group root || append /etc/group root:x:0:
        append /etc/passwd "root:x:0:0::/root:$_shell"
        mkdir -p /root
        return 0
    fi
    _free=1000
    while look_up /etc/passwd "$_free" || look_up /etc/group "$_free"; do _free=$((_free + 1)); done
    if ! look_up /etc/group "$1"; then
        append /etc/group "$1:x:$_free:"
        _id=$_free
    fi
    append /etc/passwd "$1:x:$_free:$_id::/home/$1:$_shell"
    if [ -f /etc/shadow ]; then append /etc/shadow "$1:*:1::::::"; fi
    mkdir -p "/home/$1"
    chown -R "$_free:$_id" "/home/$1"
}

# Sets _owner for chown, from USER[:GROUP].
find_owner() {
    _owner=$1
    case $1 in *:*) ;; *) if look_up /etc/passwd "$1"; then _owner=$_id:$_group; else _owner=$1:$1; fi ;; esac
}

enter_directory() {
    if [ -n "$_directory" ]; then
        cd "$_directory"
    elif look_up /etc/passwd "${_account%%:*}" && [ -d "$_home" ]; then
        cd "$_home"
    fi
}

# Only the folders that it makes go to the owner.
make_folder() {
    if [ -d "$1" ]; then return 0; fi
    make_folder "$(dirname "$1")"
    if [ -d "$1" ]; then return 0; fi
    mkdir "$1"
    chown "$_owner" "$1"
}

# Folders are merged, also through a link such as /lib. Anything else is replaced.
place() {
    if [ -d "$1" ] && [ ! -L "$1" ] && [ -d "$2" ]; then
        for _entry in "$1"/* "$1"/.[!.]* "$1"/..?*; do
            if [ -e "$_entry" ] || [ -L "$_entry" ]; then place "$_entry" "$2/${_entry##*/}"; fi
        done
    else
        if [ -L "$2" ] || [ -e "$2" ]; then rm -f "$2"; fi
        mv "$1" "$2"
    fi
}

# SOURCE TARGET OWNER MODE TAR_FLAGS, with the archive on stdin.
copy() {
    command -v tar >/dev/null || die "COPY needs tar in the image"
    _stage=/.cordon-copy
    mkdir "$_stage"
    tar "$5" - -C "$_stage"
    _source=$_stage/$1
    # The archive holds only what a pattern matched, so the folder above the pattern is copied.
    if [ ! -e "$_source" ] && [ ! -L "$_source" ]; then
        case $1 in *[*?[\{]*) _source=$(dirname "$_stage/${1%%[*?[\{]*}x") ;; *) die "the upload has no $1" ;; esac
    fi
    case $2 in /*) _target=$2 ;; *) _target=$PWD/$2 ;; esac
    find_owner "${3:-$_account}"
    chown -hR "$_owner" "$_source"
    if [ -n "$4" ] && [ ! -L "$_source" ]; then chmod -R -- "$4" "$_source"; fi
    if [ -d "$_source" ] && [ ! -L "$_source" ]; then
        make_folder "$_target"
    else
        if [ -d "$_target" ] || [ "${_target%/}" != "$_target" ]; then _target=$_target/${_source##*/}; fi
        make_folder "$(dirname "$_target")"
    fi
    place "$_source" "$_target"
    rm -rf "$_stage"
}

# START READY SHOWN
start() {
    if [ -n "$3" ]; then
        "$_shell" -c "$1" </dev/null &
    else
        "$_shell" -c "$1" </dev/null >/dev/null 2>&1 &
    fi
    _started=$!
    until "$_shell" -c "$2" </dev/null >/dev/null 2>&1; do
        if [ -n "$_started" ] && [ ! -d "/proc/$_started" ]; then
            wait "$_started" || die "the start command ended with status $?"
            _started=
        fi
        sleep 0.1 2>/dev/null || sleep 1
    done
}

_verb=$1 _account=$2 _directory=$3 _shell=/bin/bash
shift 3
[ -x "$_shell" ] || _shell=/bin/sh
enter_directory

case $_verb in
FROM)
    add_account root
    add_account user
    if [ ! -e /etc/sudoers.d/user ]; then
        mkdir -p /etc/sudoers.d
        echo 'user ALL=(ALL:ALL) NOPASSWD: ALL' >/etc/sudoers.d/user
        chmod 440 /etc/sudoers.d/user
    fi
    [ -x /bin/bash ] || echo "the image has no /bin/bash, in which the SDK runs commands" >&2
    ;;
RUN) exec "$_shell" -c "$1" ;;
USER) add_account "${1%%:*}" ;;
ENV) for _value; do eval "printf '%s\\0' \"$_value\""; done ;;
WORKDIR)
    case $1 in /*) _target=$1 ;; *) _target=$PWD/$1 ;; esac
    find_owner "$_account"
    make_folder "$_target"
    cd "$_target"
    printf '%s' "$PWD"
    ;;
COPY) copy "$@" ;;
start) start "$@" ;;
esac
