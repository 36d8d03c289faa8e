"""Templates that E2B's SDKs build from an image and steps."""

import os

import pytest

from conftest import user_named
from support import images
from support.engine import busybox_image
from support.runner import User
from support.server import CURRENT, OLD, e2b, eventually, raises, served

KEYS = ["e2b_" + digit * 40 for digit in "12"]
ADD_BASH = "printf '#!/bin/sh\\nexec /bin/sh \"$@\"\\n' >/bin/bash && chmod +x /bin/bash"


def with_task(cordon):
    bash = images.file("bin/bash", '#!/bin/sh\nexec /bin/sh "$@"\n', mode=0o755)
    cordon("image", "import", images.busybox_tar(cordon.root / "task.tar", bash), "task", check=True)
    return cordon


@pytest.fixture
def native(make_cordon):
    return with_task(make_cordon(User(os.geteuid(), os.getegid()), "native"))


@pytest.fixture(params=["native-ordinary", "docker-root"])
def anywhere(request, make_cordon):
    backend, name = request.param.split("-")
    cordon = make_cordon(user_named(name), backend)
    if backend == "native":
        yield with_task(cordon), "task", OLD
    else:
        with busybox_image() as image:
            yield cordon, image, CURRENT


def stored(cordon):
    return [*cordon.state.glob("servers/*/stored/*.json"), *cordon.state.glob("servers/*/templates/*.json")]


def begin(server, name="t", **body):
    """The path that starts a new build."""
    status, made = server.request("POST", "/v3/templates", {"name": name, **body})
    assert status == 202, made
    return f"/v2/templates/{made['templateID']}/builds/{made['buildID']}"


def test_a_dockerfile_is_built_as_harbor_does_and_is_there_after_a_restart(anywhere):
    async def build(image, add_bash):
        from pathlib import Path

        Path("src/deep").mkdir(parents=True)
        Path("src/deep/é 'x'.txt").write_text("deep\n")
        Path("src/.hidden").write_text("hidden\n")
        Path("run.sh").write_text("#!/bin/sh\necho ran\n")
        Path("run.sh").chmod(0o755)
        Path("Dockerfile").write_text(
            f"FROM {image}\nRUN {add_bash}\nWORKDIR /app\nCOPY src ./src\nCOPY run.sh /opt/tools/\n"
            "ENV PATH=/opt/tools:$PATH WORD=built\nRUN run.sh > made && echo $WORD >> made\n"
        )
        assert not await e2b.AsyncTemplate.alias_exists("task__1a2b")
        template = e2b.Template(file_context_path=".").from_dockerfile("Dockerfile")
        await e2b.AsyncTemplate.build(template=template, alias="task__1a2b", cpu_count=1, memory_mb=256)

    async def use():
        assert await e2b.AsyncTemplate.alias_exists("task__1a2b")
        sandbox = await e2b.AsyncSandbox.create(template="task__1a2b", metadata={"session_id": "1"}, timeout=86400)
        assert (await sandbox.get_info()).memory_mb == 256
        result = await sandbox.commands.run("pwd; echo $WORD $HOME; cat made src/.hidden src/deep/*")
        await sandbox.kill()
        return result.stdout

    cordon, image, version = anywhere
    with served(cordon, "--allow-image", image) as server:
        server.sdk(build, image, ADD_BASH, version=version)
        assert server.stop() == 0
        server.start()
        assert server.sdk(use, version=version) == "/app\nbuilt /home/user\nran\nbuilt\nhidden\ndeep\n"
        assert server.request("DELETE", "/templates/task__1a2b")[0] == 204
    assert stored(cordon) == []


def test_a_bare_image_is_built_as_verifiers_does_and_gets_the_account_user(native):
    async def build_and_use():
        assert not await e2b.AsyncTemplate.exists("vf-1:default")
        await e2b.AsyncTemplate.build(e2b.Template().from_image("task"), "vf-1", cpu_count=1, memory_mb=512)
        assert await e2b.AsyncTemplate.exists("vf-1:default")
        sandbox = await e2b.AsyncSandbox.create("vf-1")
        line = "id -un; pwd; touch new && stat -c %U new"
        return [(await sandbox.commands.run(line, user=user)).stdout for user in [None, "root"]]

    with served(native, "--template", "other=task") as server:
        as_user, as_root = server.sdk(build_and_use)
    assert as_user == "user\n/home/user\nuser\n"
    assert as_root.startswith("root\n")


def test_steps_keep_text_and_owners_and_a_template_builds_on_another(native):
    def build_and_use():
        from pathlib import Path

        Path("lib/inner").mkdir(parents=True)
        for name in ["lib/inner/new", "a.txt", "b.txt", "c.md"]:
            Path(name).write_text(name + "\n")
        Path("big").write_bytes(bytes(range(256)) * 8192)
        odd = "$(touch /tmp/ran) `id` \"q\" 'r' \\n $ $1 é\nnext"
        first = (
            e2b.Template(file_context_path=".")
            .from_base_image()
            .run_cmd("mkdir -p /usr/lib/inner && echo old >/usr/lib/inner/old && ln -s usr/lib /lib", user="root")
            .copy("lib", "/lib")
            .copy("*.txt", "texts", user="app", mode=0o600)
            .copy("big", "/big", gzip=False)
            .set_envs({"ODD": odd, "ONE": "1"})
            .set_user("worker")
            .set_workdir("/srv/job")
        )
        e2b.Template.build(first, "first")
        e2b.Template.build(e2b.Template().from_template("first").set_envs({"TWO": "${ONE}2"}).make_dir("out"), "second")
        assert e2b.Template.delete("first")
        run = e2b.Sandbox.create("second").commands.run
        assert run('test ! -e /tmp/ran && printf %s "$ODD"').stdout == odd
        assert run("echo $TWO; stat -c %U /srv/job/out").stdout == "12\nworker\n"
        assert run("test -L /lib && cat /usr/lib/inner/*").stdout == "lib/inner/new\nold\n"
        assert run("cd /home/user/texts; stat -c '%n %U %a' *").stdout == "a.txt app 600\nb.txt app 600\n"
        assert run("stat -c '%s %U' /big").stdout == "2097152 user\n"

    with served(native, "--template", "base=task") as server:
        server.sdk(build_and_use)


def test_start_and_ready_commands_run_in_each_sandbox(native):
    def build_and_use():
        start = "echo started >>/tmp/starts; echo $$ >/tmp/pid; exec sleep 600"
        e2b.Template.build(e2b.Template().from_base_image().set_start_cmd(start, "test -s /tmp/pid"), "service")
        sandbox = e2b.Sandbox.create("service")
        check = "kill -0 $(cat /tmp/pid) && cat /tmp/starts"
        assert sandbox.commands.run(check).stdout == "started\n"
        sandbox.commands.run("rm /tmp/pid")
        again = [*sandbox.fork(), e2b.Sandbox.create(sandbox.create_snapshot().snapshot_id)]
        sandbox.pause(keep_memory=False)
        for each in [*again, sandbox.connect()]:
            assert each.commands.run(check).stdout == "started\nstarted\n"
        with raises(e2b.BuildException, "the start command ended with status 3"):
            e2b.Template.build(e2b.Template().from_base_image().set_start_cmd("exit 3", "false"), "broken")
        assert not e2b.Template.exists("broken")

    with served(native, "--template", "base=task") as server:
        server.sdk(build_and_use)


def test_a_failed_step_is_named_with_its_bounded_log_and_the_last_good_build_stays(native):
    def build():
        good = e2b.Template.build(e2b.Template().from_base_image(), "t")
        lines = []
        bad = (
            e2b.Template()
            .from_base_image()
            .run_cmd("echo first; yes $(seq -s, 900) | head -n 900; echo why >&2; exit 7")
        )
        with raises(e2b.BuildException, "exit status 7: why"):
            e2b.Template.build(bad, "t", on_build_logs=lambda entry: lines.append(entry.message))
        assert "first" in lines
        assert "the log is full, so further output is left out" in lines
        assert sum(map(len, lines)) < 1100_000
        assert [tag.build_id for tag in e2b.Template.get_tags("t")] == [good.build_id]
        assert [each.status for each in e2b.Template.list_builds("t").next_items()] == ["error", "ready"]

        endless = e2b.Template.build_in_background(e2b.Template().from_base_image().run_cmd("echo up; sleep 600"), "t")
        eventually(lambda: "up" in e2b.Template.get_build_status(endless).logs)
        assert e2b.Template.delete("t")
        eventually(lambda: e2b.Template.get_build_status(endless).status == "error")
        assert e2b.Sandbox.list().next_items() == []

    with served(native, "--template", "base=task") as server:
        server.sdk(build)
    assert stored(native) == []


def test_tags_move_and_a_key_sees_only_its_own_templates(native):
    def as_owner():
        def word(reference):
            return e2b.Sandbox.create(reference).files.read("/home/user/word")

        one = e2b.Template.build(e2b.Template().from_base_image().run_cmd("printf 1 >word"), "t:v1", tags=["old"])
        assert e2b.Template.exists("t")
        assert not e2b.Template.exists("t:default")
        e2b.Template.build(e2b.Template().from_base_image().run_cmd("printf 2 >word"), "t")
        assert (word("t"), word(f"t:{one.build_id}")) == ("2", "1")
        assert e2b.Template.assign_tags("t:v1", "default").build_id == one.build_id
        e2b.Template.remove_tags("t", "old")
        assert word(one.template_id) == "1"
        assert {tag.tag for tag in e2b.Template.get_tags("t")} == {"v1", "default"}
        assert [each.names for each in e2b.Template.list().next_items()] == [["t"]]
        assert e2b.Template.get_info("t").default_build.build_id == one.build_id
        return one.template_id, one.build_id

    (native.root / "keys").write_text("\n".join(KEYS))
    with served(native, "--template", "base=task", "--key-file", native.root / "keys") as server:
        template, build = server.sdk(as_owner, env={"E2B_API_KEY": KEYS[0]})
        server.key = KEYS[0]
        begin(server)
        calls = [
            ("GET", f"/templates/aliases/{template}", None),
            ("GET", f"/templates/{template}/tags", None),
            ("GET", f"/templates/{template}/builds", None),
            ("GET", f"/templates/{template}/builds/{build}/status", None),
            ("GET", f"/templates/{template}/files/ab", None),
            ("POST", "/sandboxes", {"templateID": template}),
            ("POST", "/templates/tags", {"target": template, "tags": ["x"]}),
            ("DELETE", "/templates/tags", {"name": template, "tags": ["x"]}),
            ("DELETE", f"/templates/{template}", None),
        ]
        server.key = KEYS[1]
        assert server.request("GET", "/v2/templates") == (200, [])
        assert [server.request(*call)[0] for call in calls] == [404] * len(calls)
        assert server.request("POST", begin(server), {"fromTemplate": template})[0] == 404
        server.key = KEYS[0]
        assert [server.request(*call)[0] // 100 for call in calls] == [2] * len(calls)
        assert server.request("DELETE", "/templates/base")[0] == 403
        assert server.request("POST", "/v3/templates", {"name": "base"})[0] == 403


def test_a_build_starts_only_from_an_image_on_the_operators_list(native):
    def answer(image):
        """A step that is refused shows that the image was let in, and keeps it from being fetched."""
        status, body = server.request("POST", begin(server), {"fromImage": image, "steps": [{"type": "NONE"}]})
        assert status in (400, 403)
        return "NONE" in body["message"]

    with served(native, "--allow-image", "task:*", "--allow-image", "images.test/team/*") as server:
        assert all(map(answer, ["task", "task:1", "library/task:1", "images.test/team/a/b:2"]))
        assert not any(
            map(answer, ["other", "task:5000/x", "x/task", "images.test/other/a", "images.test.test/team/a"])
        )
        assert server.stop() == 0
        server.start("--allow-image", "*")
        assert answer("other")
        never = ["cordon-stored-0a1b", "library/cordon-stored-0a1b", "docker:task", "/etc", "../x", "0a1b", "sha256:0a"]
        assert not any(map(answer, never))


def test_what_cannot_be_honoured_is_refused_with_its_cause(native):
    with served(native, "--allow-image", "task", "--max-stored", "1M", "--memory", "1G") as server:
        for body, cause in [
            ({"fromImage": "task", "fromImageRegistry": {"type": "registry", "password": "x"}}, "registry credentials"),
            ({"fromTemplate": "base"}, "this machine's own programs"),
            ({}, "either an image or a template"),
            ({"fromImage": "task", "steps": [{"type": "ENV", "args": ["A"]}]}, "step 1: ENV has the wrong arguments"),
            ({"fromImage": "task", "steps": [{"type": "USER", "args": ["a\nb:x:0"]}]}, "is not a user"),
        ]:
            status, reply = server.request("POST", begin(server), body)
            assert (status, cause in reply["message"]) == (400, True), reply

        assert server.request("POST", "/v3/templates", {"name": "t", "memoryMB": -1})[0] == 400
        path = begin(server, "big", memoryMB=2048)
        assert server.request("POST", path, {"fromImage": "task"})[0] == 202
        assert "at most 1G" in server.request("GET", path[3:] + "/status")[1]["reason"]["message"]

        url = server.request("GET", f"/templates/{begin(server).split('/')[3]}/files/ab")[1]["url"]
        path = url[url.index("/templates") :]
        assert server.request("PUT", path[:-1], b"x")[0] == 401
        assert server.request("PUT", path, bytes(2 << 20))[0] == 429
        assert server.request("PUT", path, bytes(512 << 10), {"X-API-Key": None})[0] == 200
        for _ in range(99):
            begin(server)
        assert server.request("POST", "/v3/templates", {"name": "t"})[0] == 429
