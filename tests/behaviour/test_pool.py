"""--pool: sandboxes that are opened ahead, used once, and only while they are as new ones would be."""

import json
import shutil
from pathlib import Path

import pytest

from conftest import user_named
from support.engine import busybox_image
from support.images import busybox_tar, file
from support.leftovers import containers_of, eventually
from support.pools import pooled
from support.runner import unavailable

EVERYWHERE = ["native-root", "native-ordinary", "docker-ordinary"]


@pytest.fixture
def local(request, make_cordon):
    backend, name = getattr(request, "param", "native-ordinary").split("-")
    return make_cordon(user_named(name), backend)


@pytest.mark.parametrize("local", EVERYWHERE[:2], indirect=True)
def test_each_ready_sandbox_is_used_once_and_is_reported_and_audited_as_any_other(local):
    source = """
    with cordon.Manager(pool=2, backend=BACKEND, audit="audit.log") as manager:
        results = [from_pool(manager, "test ! -e /tmp/mark && touch /tmp/mark") for _ in range(2)]
        await_ready(4)
        results.append(asyncio.run(manager.arun("test ! -e /tmp/mark")))
    assert was_ready(results[-1]) and [each.exit_code for each in results] == [0, 0, 0]
    assert len({each.report["id"] for each in results}) == 3
    cold = cordon.run("true", backend=BACKEND, audit="audit.log")
    assert not was_ready(cold) and cold.report.keys() == results[0].report.keys()
    assert all(cold.report[key] == results[0].report[key] for key in ["guarantees", "backend", "policy", "notices"])
    """
    pooled(local, source)
    events = [json.loads(line) for line in (local.workspace / "audit.log").read_text().splitlines()]
    assert len(events) == 8 and len({event["run"] for event in events}) == 4
    assert [event.keys() for event in events[:2]] == [event.keys() for event in events[-2:]]


@pytest.mark.parametrize("local", EVERYWHERE, indirect=True)
def test_a_change_to_the_policy_to_gits_config_or_to_a_hidden_file_outdates_what_is_ready(local):
    local.host("git", "init", "-q", check=True)
    local.write("notes", "plain")
    local.write(".env", "old")
    source = """
    def write_policy(*hidden):
        policy.write_text(json.dumps({"filesystem": {"workspace": "read-write", "hide": [".env", *hidden]}}))

    policy = pathlib.Path("../policy.json").resolve()
    write_policy()
    with cordon.Manager(pool=1, backend=BACKEND, policy=policy) as manager:
        assert from_pool(manager, "cat notes").stdout == "plain"
        assert after(lambda: write_policy("notes"), manager, "cat notes").exit_code != 0

        def set_hooks():
            os.mkdir("hooks")
            subprocess.run(["git", "config", "core.hooksPath", "hooks"], check=True)

        result = after(set_hooks, manager, "echo x >>.git/config || touch hooks/pre-commit || touch other")
        assert result.exit_code == 0 and os.path.exists("other") and not os.listdir("hooks")

        def replace_secret():
            pathlib.Path("draft").write_text("new")
            os.rename("draft", ".env")

        assert after(replace_secret, manager, "cat .env").stdout == ""
    """
    pooled(local, source)


@pytest.mark.parametrize("local", ["docker-root"], indirect=True)
def test_a_file_in_etc_that_becomes_roots_alone_outdates_what_is_ready(local):
    """The script changes a private copy of /etc/skel. The engine has a file at the same path, to be masked."""
    source = """
    with cordon.Manager(pool=1, backend=BACKEND) as manager:
        assert from_pool(manager, "cat /etc/skel/.profile").exit_code == 0
        os.utime("/etc/skel")
        assert from_pool(manager, "cat /etc/skel/.profile").exit_code == 0
        assert after(lambda: os.chmod("/etc/skel/.profile", 0o600), manager, "cat /etc/skel/.profile").exit_code != 0
    """
    if not Path("/etc/skel/.profile").exists() or local.host("unshare", "--mount", "true").returncode:
        unavailable("it needs /etc/skel/.profile, and the right to mount")
    copy = shutil.copytree("/etc/skel", local.root / "skel")
    within = f'#!/bin/sh\nexec unshare --mount sh -c \'mount --bind {copy} /etc/skel && exec python3 "$@"\' - "$@"\n'
    pooled(local, source, interpreter=local.write(local.root / "python", within, mode=0o755))


def test_a_used_sandbox_has_no_command_left_when_its_call_returns_and_the_pool_removes_the_rest(local):
    source = """
    with cordon.Manager(pool=1, backend=BACKEND, policy="workspace-write") as manager:
        await_ready(1)
        held = len(os.listdir("/proc/self/fd")), len(helpers())
        for _ in range(2):
            from_pool(manager, "exec 9>lock; flock 9; setsid sleep 100 >/dev/null 2>&1 &").check()
            subprocess.run(["flock", "--nonblock", "lock", "true"], check=True)
        await_ready(3)
        eventually(lambda: len(os.listdir("/proc/self/fd")) <= held[0] and len(helpers()) == held[1])
    assert not helpers()
    """
    pooled(local, source)


def test_a_host_that_is_no_longer_allowed_and_a_secret_that_was_changed_are_not_kept(local, http):
    source = """
    def write_policy(hosts):
        secrets = [{"env": "TOKEN", "hosts": hosts, "allow_http": True}] if hosts else []
        policy.write_text(json.dumps({"network": {"allow": ["other.test"]}, "secrets": secrets}))

    host = sys.argv[1]
    policy = pathlib.Path("../policy.json").resolve()
    write_policy([host])
    os.environ["TOKEN"] = "the-first-value"
    fetch = f'curl -sf --noproxy "" -H "X-Key: $TOKEN" http://{host}/'
    with cordon.Manager(pool=1, backend=BACKEND, policy=policy) as manager:
        from_pool(manager, fetch).check()
        after(lambda: os.environ.update(TOKEN="the-second-value"), manager, fetch).check()
        assert after(lambda: write_policy([]), manager, fetch).exit_code != 0
    """
    pooled(local, source, f"127.0.0.1:{http.port}")
    assert [request.headers["X-Key"] for request in http.requests] == ["the-first-value", "the-second-value"]


def test_a_sandbox_with_a_copy_of_the_workspace_is_never_stale(local):
    local.backend = "docker"
    local.write("deep/er/file", "one")
    source = """
    options = {"image": sys.argv[1], "policy": "container", "workspace": os.getcwd()}
    with cordon.Manager(pool=1, backend=BACKEND, **options) as manager:
        read = f"cat {os.getcwd()}/deep/er/*"
        assert from_pool(manager, read).stdout == "one"

        def rewrite():
            before = os.stat("deep/er/file")
            pathlib.Path("deep/er/file").write_text("two")
            os.utime("deep/er/file", ns=(before.st_atime_ns, before.st_mtime_ns))

        assert after(rewrite, manager, read).stdout == "two"
        await_ready(3)
        pathlib.Path("deep/er/more").write_text("!")
    assert sorted(os.listdir("deep/er")) == ["file", "more"]
    """
    with busybox_image() as image:
        pooled(local, source, image)


def test_an_image_that_was_replaced_is_not_used(local):
    for word in ["old", "new"]:
        busybox_tar(local.root / f"{word}.tar", file("age", word))
    source = """
    cordon.images.import_("../old.tar", "task")
    with cordon.Manager(pool=1, backend=BACKEND, image="task", writable_root=True) as manager:
        assert from_pool(manager, "cat /age && echo >/age").stdout == "old"
        assert from_pool(manager, "cat /age").stdout == "old"
        assert after(lambda: cordon.images.import_("../new.tar", "task"), manager, "cat /age").stdout == "new"
    """
    pooled(local, source)


@pytest.mark.parametrize("local", ["native-ordinary", "docker-root"], indirect=True)
def test_ready_sandboxes_never_wake_and_die_with_their_owner(local):
    local.host("git", "init", "-q", check=True)
    source = """
    def wakings():
        tasks = [task for pid in [os.getpid(), *helpers()] for task in pathlib.Path(f"/proc/{pid}/task").iterdir()]
        return {task: (task / "schedstat").read_text() for task in tasks if task.name != str(os.getpid())}

    def is_quiet():
        before = wakings()
        time.sleep(0.4)
        return wakings() == before

    manager = cordon.Manager(pool=2, backend=BACKEND, policy="workspace-write", allow="example.com")
    await_ready(2)
    assert BACKEND == "docker" or helpers()
    eventually(is_quiet)
    print(*helpers(), flush=True)
    os._exit(0)
    """
    pids = pooled(local, source).split()
    eventually(lambda: not containers_of(local) and not any(is_running(pid) for pid in pids))


def is_running(pid):
    try:
        return bool(Path(f"/proc/{pid}/cmdline").read_bytes())
    except OSError:
        return False


def test_a_ready_sandbox_that_has_died_is_passed_over_and_threads_share_a_pool(local):
    source = """
    def kill_all():
        for pid in helpers():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        eventually(lambda: not helpers())

    with cordon.Manager(pool=1, backend=BACKEND) as manager:
        await_ready(1)
        kill_all()
        assert not was_ready(manager.run("true").check())
    with cordon.Manager(pool=3, backend=BACKEND) as manager, ThreadPoolExecutor(6) as threads:
        await_ready(3)
        results = list(threads.map(lambda number: manager.run(f"echo {number} >>/tmp/n; cat /tmp/n"), range(24)))
    assert [each.stdout for each in results] == [f"{number}\\n" for number in range(24)]
    assert any(map(was_ready, results)) and not helpers()
    """
    pooled(local, source)


def test_what_cannot_use_a_pool_says_so(local):
    done = local.run("--pool", "2", "--", "true")
    assert done.returncode == 125 and "cordon start" in done.stderr
    assert local.run("--pool", "0", "--", "true").returncode == 0
    assert "from 0 to 1024" in local("mcp", "--pool", "many").stderr
    source = """
    with raises(cordon.Error) as caught:
        cordon.run("true", pool=2)
    assert "cordon.Manager" in caught[0].hint
    with cordon.Manager(pool=1, backend=BACKEND, policy="workspace-write", atomic=True) as manager:
        manager.run("touch made").check()
    assert os.path.exists("made") and sum("--pool keeps no sandbox ready with --stage" in line for line in lines) == 1
    with cordon.Manager(backend=BACKEND) as manager:
        assert manager.run("true").exit_code == 0 and len(os.listdir("/proc/self/task")) == threading.active_count()
    """
    pooled(local, source)
