#!/bin/sh
# Runs in the bare root: installs the wheel, then uses it as root and as an ordinary user.
set -eu
export PATH=/opt/venv/bin:/usr/local/bin:/usr/bin API_TOKEN=made-up-token

# expect WHAT TEXT COMMAND...
expect() {
    what=$1 text=$2
    shift 2
    output=$("$@" 2>&1 </dev/null) || true
    case $output in
    *"$text"*) echo "ok $(id -un): $what" ;;
    *) echo "FAILED $(id -un): $what: $output" && exit 1 ;;
    esac
}

# ask PATH OPTION...
ask() {
    path=$1
    shift
    # shellcheck disable=SC2154
    wget -qO- --header "X-API-Key: $E2B_API_KEY" "$@" "$E2B_API_URL$path"
}

use() {
    mkdir "$HOME/project"
    cd "$HOME/project"
    port=$(cat /tmp/port)
    cat >build.py <<END
import os, urllib.request
token = os.environ["API_TOKEN"]
request = urllib.request.Request("https://api.test:$port/", headers={"Authorization": "Bearer " + token})
open("result", "w").write(f"{token == 'made-up-token'}: {urllib.request.urlopen(request).read().decode()}")
END
    set -- --backend native --allow "api.test:$port" --resolve api.test=127.0.0.1
    cordon build "$@" --secret "API_TOKEN=api.test:$port" -- /usr/local/bin/python3 build.py </dev/null
    expect 'a build uses a secret that it never holds' 'False: the server accepted the token' cat result
    expect 'another host is refused' '403 Forbidden' cordon run "$@" -c 'wget -O- http://other.test/'
    expect 'Python runs a command, beside its own OpenSSL' 'from inside' \
        python3 -c 'import ssl, cordon; print(cordon.run(["echo", "from", "inside"]).stdout)'
    expect 'libidn2 converts a name' xn--bcher-kva.test cordon explain --allow bücher.test
    cordon build --backend native --stage one -c 'echo staged >>result' </dev/null
    expect 'libgit2 compares a stage' +staged cordon diff one
    echo "{\"mcpServers\": {\"mock\": {\"url\": \"https://api.test:$port/\"}}}" >../servers.json
    expect "libcurl trusts the system's CAs" 501 cordon code --servers ../servers.json build.py
    cordon image import /opt/task.tar.gz task </dev/null
    expect 'an image runs, with a writable root' 'of the image' \
        cordon run --backend native --policy container --image task -c 'cp /mark /made && cat /made'
    mkfifo ../variables
    cordon serve --backend native --listen 127.0.0.1:0 --template task=task >../variables </dev/null &
    server=$!
    eval "$(head -n 4 ../variables)"
    sandbox=$(ask /sandboxes --post-data '{"templateID": "task"}' | sed 's/.*"sandboxID": *"\([^"]*\)".*/\1/')
    expect 'the server opens a sandbox of that image' 'of the image' \
        ask '/files?path=/mark' --header "E2b-Sandbox-Id: $sandbox"
    kill $server
    wait $server
}

if [ $# -gt 0 ]; then
    use
    exit
fi
busybox --install -s /usr/bin
ip link set lo up
printf 'root:x:0:0::/root:/bin/sh\nuser:x:1000:1000::/home/user:/bin/sh\n' >/etc/passwd
printf 'root:x:0:\nuser:x:1000:\n' >/etc/group
echo '127.0.0.1 localhost api.test' >/etc/hosts
chmod 1777 /tmp
chown user:user /home/user
python3 -m venv --without-pip /opt/venv
/usr/local/bin/python3 -m pip --python /opt/venv/bin/python3 install --quiet --no-index --root-user-action=ignore /opt/*.whl
mkdir -p /opt/task/bin
cp /usr/bin/busybox /opt/task/bin
for name in sh cp cat; do ln -s busybox /opt/task/bin/$name; done
echo 'a file of the image' >/opt/task/mark
tar -czf /opt/task.tar.gz -C /opt/task .
mkfifo /tmp/ready
python3 /usr/bin/demo_server.py /etc/pki/tls/certs/ca-bundle.crt /root/key.pem >/tmp/ready 2>/tmp/requests &
head -n 1 /tmp/ready >/tmp/port
su root -c 'job.sh use'
su user -c 'job.sh use'
