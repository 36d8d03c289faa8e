"""Remote engines: the ways to them, the copies of the files, and the stream link."""

import io
import json
import os
import pwd
import shutil
import subprocess
import tarfile
import time
from pathlib import Path

import pytest

from support import copies
from support.engine import docker_cli, inspect, relay_for
from support.leftovers import eventually
from support.probes import paused
from support.python import script as python_script
from support.relay import CREATE, START, Relay, answer, forward, rewrite
from support.remote import pump, tls_engine
from support.runner import ENGINE_SOCKET, SYSTEM_PATH, unavailable

pytestmark = pytest.mark.xdist_group("remote")


def shell(cordon, script, *options, **more):
    return cordon.build(*options, "--", "sh", "-c", script, **more)


def test_every_kind_of_change_comes_back_and_the_rest_is_untouched(remote):
    for name in ["kept", "edited", "gone/file", "tool", "e\u0301"]:
        remote.write(name, "old\n")
    remote.write("large", os.urandom(3 << 20))
    kept = {name: (remote.workspace / name).stat() for name in ["kept", "large", "e\u0301"]}
    script = "echo new >edited; rm -r gone; chmod 755 tool; mkdir -p a/b; cp large a/b/é; ln -s /etc out; ln kept twin"
    shell(remote, script, check=True)
    at = remote.workspace
    assert (at / "edited").read_text() == "new\n"
    assert not (at / "gone").exists()
    assert (at / "tool").stat().st_mode & 0o7777 == 0o755
    assert (at / "a/b/é").read_bytes() == (at / "large").read_bytes()
    assert (at / "a/b/é").stat().st_uid == remote.user.uid
    assert (at / "out").readlink() == Path("/etc")
    assert (at / "twin").read_text() == "old\n"
    assert all((at / name).stat().st_ctime_ns == status.st_ctime_ns for name, status in kept.items())


def test_hidden_files_are_not_sent_and_protected_ones_stay_as_they_are(remote):
    remote.host("git", "init", "-q", check=True)
    remote.write("private", "needle-4417")
    remote.write("shown", "needle-4417")
    config = (remote.workspace / ".git/config").read_text()
    script = "grep -rl needle-4417 . /.cordon-store; echo x >>.git/config; echo .. >.git/commondir; echo x >made"
    done = shell(remote, script, "--hide", "private")
    assert {Path(line).name for line in done.stdout.split()} == {"shown"}
    assert "Read-only" in done.stderr
    assert ".git/commondir was not brought back" in done.stderr
    assert (remote.workspace / ".git/config").read_text() == config
    assert not (remote.workspace / ".git/commondir").exists()
    assert (remote.workspace / "private").read_text() == "needle-4417"
    assert (remote.workspace / "made").exists()


def test_a_protected_file_that_the_user_replaces_stays_read_only_and_theirs(remote):
    remote.host("git", "init", "-q", check=True)
    with paused(remote, then="echo '[planted] key = 1' >>.git/config; echo x >made") as run:
        remote.host("git", "config", "host.key", "kept", check=True)
        config = (remote.workspace / ".git/config").read_text()
    assert run.returncode == 0
    assert "Read-only" in run.stderr
    assert (remote.workspace / ".git/config").read_text() == config
    assert (remote.workspace / "made").exists()


def test_a_file_that_the_user_changed_meanwhile_is_kept_and_so_is_the_work(remote):
    path = remote.write("file", "old")
    with remote.start("--", "sh", "-c", "echo theirs >file; echo up; cat", verb="build", stdin=subprocess.PIPE) as run:
        assert run.stdout.readline() == "up\n"
        path.write_text("mine")
        _, said = run.communicate(timeout=30)
    assert run.returncode == 125
    assert "file has changed" in said
    assert path.read_text() == "mine"
    assert [each.read_text() for each in remote.state.glob("returned/*/files/file")] == ["theirs\n"]
    (saved,) = json.loads(remote("stages", "--all", "--json", check=True).stdout)
    assert "`cordon stages --all --json` gives" in remote("diff", saved["id"]).stderr
    assert [each.read_text() for each in Path(saved["path"]).rglob("file")] == ["theirs\n"]


def test_a_hard_link_to_a_file_that_the_user_changed_meanwhile_is_named(remote):
    edited = remote.write("edited", "old")
    remote.write("kept", "old")
    with paused(remote, then="ln edited edited.bak; ln kept kept.bak") as run:
        edited.write_text("mine")
    assert run.returncode == 0
    assert "edited.bak" in run.stderr
    assert "kept.bak" not in run.stderr
    assert (edited.read_text(), (remote.workspace / "kept.bak").read_text()) == ("mine", "old")


def test_a_staged_run_leaves_the_workspace_until_it_is_applied(remote):
    path = remote.write("file", "old\n")
    gone = remote.write("gone", "old\n")
    # The engine is really on this machine, where an overlay on the stage would work too.
    shell(remote, "! grep upperdir=.*/stages/ /proc/mounts && echo one >>file; rm gone", "--stage", "work", check=True)
    shell(remote, "test ! -e gone && echo two >>file", "--stage", "work", check=True)
    assert path.read_text() == "old\n"
    assert gone.exists()
    remote("apply", "work", check=True)
    assert path.read_text() == "old\none\ntwo\n"
    assert not gone.exists()


def test_diff_shows_what_apply_would_bring(remote):
    copies.check_diff_shows_what_apply_would_bring(remote)


def test_the_same_change_on_both_sides_is_no_conflict(remote):
    copies.check_the_same_change_on_both_sides_is_no_conflict(remote)
    copies.check_a_change_after_the_copy_is_still_a_conflict(remote)


def test_times_go_in_whole_and_come_back_in_the_engines_seconds(remote):
    returned, inside = copies.check_times_go_in_and_a_touch_comes_back(remote)
    assert returned // copies.SECOND == inside // copies.SECOND


def test_names_stay_bytes_when_the_caller_has_a_utf_8_locale(remote):
    names = sorted([b"\xff", "e\u0301".encode(), "\u00e9".encode()])
    for name in names:
        remote.write(f"in/{os.fsdecode(name)}", "")
    source = 'cordon.run("cp -r in out", backend=BACKEND, policy="workspace-write").check()'
    python_script(remote, source, env={"LC_ALL": "C.UTF-8"})
    assert [sorted(os.listdir(bytes(remote.workspace / folder))) for folder in ["in", "out"]] == [names, names]


def test_an_unread_stream_stalls_no_other_and_loses_nothing(remote):
    script = "head -c 20000000 /dev/zero & sleep 0.3; read word; echo $word >&2; wait"
    with remote.start("--max-output", "0", "--", "sh", "-c", script, stdin=subprocess.PIPE, text=False) as run:
        run.stdin.write(b"alive\n")
        run.stdin.flush()
        assert run.stderr.readline() == b"alive\n"
        output = run.communicate(timeout=30)[0]
    assert (run.returncode, len(output), any(output)) == (0, 20000000, False)


def test_output_that_ended_before_the_command_waits_for_a_slow_reader(remote):
    with remote.start("-c", "head -c 300000 /dev/zero; exec >&-; sleep 0.3; echo ending >&2", text=False) as run:
        assert run.stderr.readline() == b"ending\n"
        time.sleep(1)
        assert len(run.communicate(timeout=30)[0]) == 300000


def test_the_proxy_and_the_name_server_are_on_this_machine(remote, http):
    options = ["--resolve", "api.test=127.0.0.1", "--allow", http.host()]
    script = f"curl -sS http://{http.host()}/; curl -sS --noproxy '*' http://{http.host()}/"
    assert shell(remote, script, *options).stdout.count("hello") == 2
    assert "hello" not in shell(remote, script, *options[:2]).stdout


def test_a_killed_cordon_leaves_no_container_and_no_volume(remote):
    with remote.start("--", "sh", "-c", "echo up; sleep 60") as run:
        assert run.stdout.readline() == "up\n"
        (folder,) = [path for path in remote.state.glob("runs/*") if path.is_dir()]
        name = f"cordon-{folder.name}"
        (volume,) = [mount["Name"] for mount in inspect(name)["Mounts"] if mount["Type"] == "volume"]
        run.kill()
    eventually(lambda: not inspect(name) and volume.encode() not in docker_cli("volume", "ls", "-q"))
    assert not inspect(f"{name}-files")


def test_tls_needs_both_certificates_and_a_context_can_hold_them(remote, authority):
    keys = Path(remote.env["DOCKER_CERT_PATH"])
    for names in [{"ca.pem": keys}, {"ca.pem": authority.folder, "cert.pem": keys, "key.pem": keys}]:
        for name, folder in names.items():
            remote.write(remote.root / "keys" / name, (folder / name).read_bytes(), 0o600)
        report = remote.report("--", "true", env={"DOCKER_CERT_PATH": remote.root / "keys"})
        assert "TLS with the engine" in report["error"]["message"]

    meta = {"Name": "far", "Endpoints": {"docker": {"Host": remote.env["DOCKER_HOST"]}}}
    remote.write(remote.home / ".docker/contexts/meta/1/meta.json", json.dumps(meta))
    for name in ["ca.pem", "cert.pem", "key.pem"]:
        remote.write(remote.home / ".docker/contexts/tls/1/docker" / name, (keys / name).read_bytes(), 0o600)
    unset = dict.fromkeys(["DOCKER_HOST", "DOCKER_TLS_VERIFY", "DOCKER_CERT_PATH"])
    remote.run("--", "true", env=unset | {"DOCKER_CONTEXT": "far"}, check=True)


def test_an_engine_is_reached_through_ssh(remote):
    sshd = shutil.which("sshd", path=SYSTEM_PATH) or unavailable("sshd is not installed")
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    at = remote.root
    for key in ["host", "key", "stranger"]:
        remote.host("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", at / key, check=True)
    remote.write(at / "known", "engine " + (at / "host.pub").read_text())
    settings = f"HostKey {at}/host\nAuthorizedKeysFile {at}/key.pub\nStrictModes no\nPasswordAuthentication no\n"
    remote.write(at / "sshd.conf", settings + f"UsePAM no\nSetEnv HOME={remote.home} PATH={SYSTEM_PATH}\n")
    options = f"-F none -oUserKnownHostsFile={at}/known -oHostKeyAlias=engine -oKexAlgorithms=curve25519-sha256"
    script = f"#!/bin/sh\nexec ssh {options} -i {at}/$KEY -o 'ProxyCommand {sshd} -i -f {at}/sshd.conf' \"$@\"\n"
    env = {"DOCKER_HOST": f"ssh://{pwd.getpwuid(remote.user.uid).pw_name}@127.0.0.1"}
    env["CORDON_SSH"] = remote.write(at / "ssh", script, 0o755)

    assert shell(remote, "tee made", env=env | {"KEY": "key"}, input="far", check=True).stdout == "far"
    assert (remote.workspace / "made").read_text() == "far"
    assert "Permission denied" in shell(remote, "true", env=env | {"KEY": "stranger"}).stderr

    (at / "engine.sock").symlink_to(ENGINE_SOCKET)
    named, absent = ({"KEY": "key", "DOCKER_HOST": f"{env['DOCKER_HOST']}{at}/{n}.sock"} for n in ["engine", "no"])
    assert shell(remote, "echo far", env=env | named, check=True).stdout == "far\n"
    assert f"{at}/no.sock" in shell(remote, "true", env=env | absent).stderr


@pytest.mark.parametrize(
    "host", ["ssh://-oProxyCommand=x", "ssh://-l@127.0.0.1", "ssh://127.0.0.1/a;b", "tcp://", "tcp://127.0.0.1:0"]
)
def test_a_malformed_address_is_refused(plain, host):
    report = plain.report("--image", "cordon-none", "--", "true", env={"DOCKER_HOST": host})
    assert "not an engine's address" in report["error"]["message"]


def streaming(request, client):
    request.headers.pop("content-length", None)
    with request.send() as engine:
        pump(client, engine)


def test_an_engine_that_only_looks_local_gets_the_stream_link(remote):
    lacking = answer(400, {"message": "invalid mount config: bind source path does not exist: /somewhere"})
    with relay_for(remote) as relay:
        relay.on(CREATE, lacking, times=2)
        relay.on(r"POST \S*/attach", streaming)
        relay.on(r"", forward)
        assert "an image is required" in shell(remote, "true", env={"SANDBOX_IMAGE": None}).stderr
        shell(remote, "test -d /.cordon-store && echo far >made", check=True)
    assert (remote.workspace / "made").read_text() == "far\n"


def test_a_runtime_that_hides_the_socket_gets_the_stream_link(remote):
    def hide_socket(spec):
        spec["Entrypoint"][-1] = "/absent"

    with relay_for(remote) as relay:
        relay.on(CREATE, rewrite(hide_socket), times=1)
        relay.on(r"POST \S*/attach.*stdin=1", streaming)
        shell(remote, "test -d /.cordon-store", check=True)


def test_a_stage_is_a_copy_where_the_engine_refuses_an_overlay(docker):
    refusal = answer(400, {"message": "failed to mount local volume: data: upperdir=/somewhere: invalid argument"})
    with relay_for(docker) as relay:
        relay.on(START, refusal, times=1)
        shell(docker, "touch made", "--stage", "work", check=True)
    assert json.loads(docker("stages", "--json").stdout) == [{"name": "work", "changes": 1, "layer": "copy"}]


def archive_of(*entries):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, kind, target in [("0", tarfile.DIRTYPE, ""), *entries]:
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = kind, target
            archive.addfile(entry)
    return packed.getvalue()


def test_only_the_opened_part_of_a_protected_folder_comes_back(remote, tmp_path):
    opened, shut = (remote.write(f".vscode/{name}", "old") for name in ["opened", "shut"])
    files = [(f"0/.vscode/{name}", tarfile.REGTYPE, "") for name in ["opened", "shut", "new"]]
    with Relay(tmp_path / "engine") as relay, tls_engine(tmp_path, relay.path) as env:
        relay.on(r"GET \S*/archive", answer(200, archive_of(("0/.vscode", tarfile.DIRTYPE, ""), *files)))
        relay.on(r"POST \S*/attach", streaming)
        done = shell(remote, "true", "--write", ".vscode/opened", env=env, check=True)
    assert ".vscode/new was not brought back" in done.stderr
    assert {path: path.read_text() for path in opened.parent.iterdir()} == {opened: "", shut: "old"}


@pytest.mark.parametrize("fault", ["climbs", "through a link", "hard link", "cut short"])
def test_an_unsound_archive_changes_nothing(remote, tmp_path, fault):
    outside = remote.write(remote.root / "outside/file", "outside").parent
    kept = remote.write("kept", "kept")
    body = {
        "climbs": archive_of(("0/../outside/new", tarfile.REGTYPE, "")),
        "through a link": archive_of(("0/a", tarfile.SYMTYPE, str(outside)), ("0/a/new", tarfile.REGTYPE, "")),
        "hard link": archive_of(("0/a", tarfile.LNKTYPE, "0/../outside/file")),
        "cut short": archive_of()[:512],
    }[fault]
    with Relay(tmp_path / "engine") as relay, tls_engine(tmp_path, relay.path) as env:
        relay.on(r"GET \S*/archive", answer(200, body))
        relay.on(r"POST \S*/attach", streaming)
        done = shell(remote, "true", env=env)
    assert done.returncode == 125
    assert "were not brought back" in done.stderr
    assert list(remote.workspace.iterdir()) == [kept]
    assert [path.name for path in outside.iterdir()] == ["file"]


@pytest.mark.parametrize(("status", "hint"), [(500, "the sandbox must stay reachable"), (404, "the container is gone")])
def test_a_failed_download_says_what_became_of_the_changes(remote, tmp_path, status, hint):
    with Relay(tmp_path / "engine") as relay, tls_engine(tmp_path, relay.path) as env:
        relay.on(r"GET \S*/archive", answer(status, {"message": "injected"}))
        relay.on(r"POST \S*/attach", streaming)
        done = shell(remote, "touch made", env=env)
    assert (done.returncode, hint in done.stderr, list(remote.workspace.iterdir())) == (125, True, [])


def test_every_thread_of_pid_1_is_confined_like_the_command(remote):
    script = "for task in /proc/self /proc/1/task/*; do echo $(grep -E '^(Seccomp|NoNewPrivs)' $task/status); done"
    command, *threads = shell(remote, script, check=True).stdout.splitlines()
    assert command.startswith("NoNewPrivs: 1 Seccomp: 2 Seccomp_filters: ")
    assert threads == [command, command]
