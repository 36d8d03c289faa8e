"""What a command finds in a server's sandbox: its login shell, saved settings, boot id and secrets."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from support.agents import no_way_out
from support.images import busybox_tar, file, folder
from support.runner import User
from support.server import Server, e2b, raises, running, served
from support.servers import NAMES, PINS, Authority


@pytest.fixture
def native(make_cordon):
    return make_cordon(User(os.geteuid(), os.getegid()), "native")


@pytest.mark.parametrize("backend", ["native", "docker"])
def test_base_keeps_path_has_the_saved_settings_and_a_sudo_without_rights(make_cordon, user, backend):
    def check():
        sandbox = e2b.Sandbox.create()
        run = sandbox.commands.run
        assert run("echo $PATH", envs={"PATH": "/mine:/usr/bin:/bin"}).stdout == "/mine:/usr/bin:/bin\n"
        assert run("cat ~/.config/tool/settings; touch ~/.config/own").stdout == "a mirror"

        assert (
            run("sudo -E -u root A='b c' sh -c 'echo $A $(whoami)'; bash -c 'sudo -- echo d'").stdout == "b c user\nd\n"
        )
        with raises(e2b.CommandExitException, "sudo gains no rights"):
            run("sudo touch /usr/a")
        assert run("sudo sh -c 'exit 7'; echo $?").stdout == "7\n"
        for line in ["sudo", "sudo -i", "sudo -u other true"]:
            with raises(e2b.CommandExitException, "sudo takes only"):
                run(line)

    cordon = make_cordon(user, backend)
    setup = {"files": {"/run/cordon/home/.config/tool/settings": "a mirror"}}
    cordon.write(cordon.home / ".config/cordon/config.json", json.dumps({"setup": {"managers": {"tool": setup}}}))
    with served(cordon) as server:
        server.sdk(check)


def test_an_images_profile_adds_to_path_and_does_not_replace_it(native):
    def check():
        run = e2b.Sandbox.create(envs={"PATH": "/mine:/bin"}).commands.run
        assert [run("echo $PATH", user=name).stdout for name in ["user", "root"]] == ["/added:/mine:/bin\n"] * 2

    libraries = re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", "/bin/bash"], text=True))
    entries = [file(path[1:], Path(path).read_bytes(), mode=0o755) for path in ["/bin/bash", *libraries]]
    entries += [folder("etc/profile.d"), file("etc/profile.d/tool.sh", "PATH=/added:$PATH\n")]
    entries += [file("etc/profile", "PATH=/bin\nfor each in /etc/profile.d/*.sh; do . $each; done\n")]
    native("image", "import", busybox_tar(native.root / "a.tar", *entries), "localhost/cordon-test-login", check=True)
    with served(native, "--image", "localhost/cordon-test-login", "--pull", "never") as server:
        server.sdk(check)


def test_a_notice_tells_a_client_nothing_of_the_hosts_files(native):
    def complain(line):
        try:
            e2b.Sandbox.create().commands.run(line)
        except e2b.CommandExitException as failure:
            return failure.stderr

    tool = native.write(native.folder(native.root / "unseen") / "tool", "#!/bin/sh\n", 0o755)
    with served(native) as server:
        for line in [f"cat {tool}", str(tool)]:
            assert "--read" in native.run("-c", line).stderr
            assert "cordon:" not in server.sdk(complain, line)
        assert server.sdk(complain, "mkdir /work").endswith("unless the template has an image\n")


def test_the_boot_id_changes_only_when_a_sandbox_starts_anew(native):
    def check():
        import uuid

        def boot_id():
            return uuid.UUID(sandbox.connect().files.read("/proc/sys/kernel/random/boot_id").strip())

        sandbox = e2b.Sandbox.create()
        first = boot_id()
        sandbox.commands.run("sleep 1000", background=True)
        sandbox.pause()
        assert boot_id() == first
        sandbox.pause(mode="filesystem")
        assert boot_id() != first
        assert sandbox.commands.list() == []

    with served(native) as server:
        server.sdk(check)


def test_the_operators_secret_reaches_its_host_and_no_client(native):
    def check(url):
        sandbox = e2b.Sandbox.create()
        line = f'curl -fsS -H "Authorization: Bearer $TOKEN" {url}; env; cat /proc/self/environ'
        seen = sandbox.commands.run(line).stdout + repr(sandbox.get_info())
        sandbox.update_network({"allow_internet_access": False})
        with raises(e2b.CommandExitException):
            sandbox.commands.run(f"curl -fsS {url}")
        return seen

    value = "made-up-value-0123456789"
    authority = Authority(native.folder(native.root / "tls"), NAMES)
    with no_way_out(native) as network:
        https = network.serve(authority)
        options = [*PINS, "--upstream-ca", authority.path, "--secret", f"TOKEN={https.host()}"]
        options += ["--secret-file", f"TOKEN={native.write('token', value, 0o600)}"]
        with running(Server(native, network), *options) as server:
            seen = server.sdk(check, https.url())
    assert seen.startswith("hello\n") and "TOKEN=" in seen and value not in seen
    assert [each.headers["Authorization"] for each in https.requests] == [f"Bearer {value}"]
