"""What users have stored opens whole. A sample is never edited; a new format version gets a new one."""

import json
import os
import re
import stat
import tarfile
from pathlib import Path

import pytest

SAMPLES = Path(__file__).with_name("samples")
STAGES = json.loads((SAMPLES / "stages-1.json").read_text())


def sample(name):
    return (SAMPLES / name).read_text()


def stored_name(path):
    value = 0xCBF29CE484222325
    for byte in bytes(path):
        value = (value ^ byte) * 0x100000001B3 % 2**64
    return f"{value:016x}"


def test_a_policy_and_a_config_of_version_1(plain):
    plain.write(plain.home / ".config/cordon/config.json", sample("config-1.json"))
    for path in [".env", "ci/a", "../home/data/a", "../home/out/a"]:
        plain.write(path, "a")
    plain.env |= {"KEY": "the-real-value", "BILLING_KEY": "another-value", "APP_A": "passed"}
    policy = ["--policy", plain.write(plain.home / "policy.json", sample("policy-1.json"))]
    plan = json.loads(plain("explain", "--json", *policy, check=True).stdout)
    limits = {"memory_bytes": 1 << 30, "millicpus": 500, "cpu_time_ms": 60_000, "timeout_ms": 90_000, "pids": 99}
    assert plan["limits"].items() >= (limits | {"tmp_size_bytes": 256 << 20, "max_output_bytes": 1 << 20}).items()
    network = plan["network"]
    assert {"billing.example.com", "mirror.example.com", "GET a.test/v1/*", "10.0.0.0/8:5432"} <= set(network["allow"])
    assert (network["deny"], network["max_sent"], network["max_received"]) == (["*.b.test"], 1 << 20, 2 << 30)
    assert [secret["env"] for secret in network["secrets"]] == ["KEY", "BILLING_KEY"]

    line = f"""echo $PWD $CI $APP_A; tail -n1 $PIP_CONFIG_FILE; cat {plain.home}/data/a; touch new {plain.home}/out/a &&
        unshare --user true && ! touch ci/a && ! cat .env"""
    done = plain("run", *policy, "-c", line, check=True)
    assert done.stdout == "/project 1 passed\nindex-url = https://mirror.example.com/simple\na"


def test_a_trust_record_of_version_1(plain):
    policy = plain.write("cordon.json", json.loads(sample("trust-1.json"))["text"])
    assert plain.run("-c", "echo $TRUSTED").stdout == "\n"
    plain.write(
        plain.state / f"trust/{stored_name(policy)}.json", sample("trust-1.json").replace("@PATH@", str(policy))
    )
    assert plain.run("-c", "echo $TRUSTED").stdout == "yes\n"


def test_an_audit_log_of_version_1_is_continued(plain):
    log = plain.write(plain.home / "audit", sample("audit-1.jsonl"))
    plain.run("--audit", log, "--", "curl", "-s", "http://a.test", check=True)
    assert log.read_text().startswith(sample("audit-1.jsonl"))
    events = [json.loads(line) for line in log.read_text().splitlines()]
    for old, new in zip(events[:3], events[3:], strict=True):
        assert {key: type(new[key]) for key in old} == {key: type(value) for key, value in old.items()}
        assert old["event"] == new["event"]


def lay_out(cordon, top, entries):
    """<PATH> in a table stands for that entry's mode, size, inode and times, which no sample can hold."""

    def numbers(match):
        status = (cordon.workspace / match[1]).stat()
        return f"{status.st_mode} {status.st_size} {status.st_ino} {status.st_mtime_ns} {status.st_ctime_ns}"

    for name, content in entries.items():
        path = cordon.folder((top / name).parent) / Path(name).name
        if isinstance(content, str):
            cordon.write(path, re.sub("<(.*?)>", numbers, content))
        elif content[0] == "link":
            path.symlink_to(content[1])
        elif content[0] == "whiteout":
            os.mknod(path, stat.S_IFCHR)
        else:
            path.mkdir()
            if content[0] == "opaque":
                os.setxattr(path, "user.overlay.opaque", b"y")


@pytest.mark.parametrize("kind", STAGES)
def test_a_stage_of_version_1(plain, kind):
    lay_out(plain, plain.workspace, dict.fromkeys(["changed", "gone", "old/a", "remade/a"], "old\n"))
    lay_out(plain, plain.workspace, STAGES[kind].get("workspace", {}))
    lay_out(plain, plain.state / "stages" / stored_name(plain.workspace) / "s", STAGES[kind]["stage"])
    if kind != "half applied":
        assert "-old\n+new\n" in plain("diff", "s", check=True).stdout
        done = plain.run("--stage", "s", "-c", "cat link; ls . remade", check=True)
        assert done.stdout.split() == ["new", ".:", "changed", "empty", "link", "remade", "remade:", "b"]
    plain("apply", "s", check=True)
    found = {
        str(path.relative_to(plain.workspace)): path.is_dir() or path.read_text() for path in plain.workspace.rglob("*")
    }
    assert found == {"changed": "new\n", "empty": True, "link": "new\n", "remade": True, "remade/b": "new\n"}


def test_a_stage_of_version_2(plain):
    git = plain.root / "main.git"
    plain.folder(git / "refs/heads")
    plain.write("changed", "old\n")
    entries = json.loads(sample("stages-2.json").replace("@GIT@", str(git)))
    lay_out(plain, plain.state / "stages" / stored_name(plain.workspace) / "s", entries)
    assert "added    .git/refs/heads/new" in plain("diff", "s", "--stat", check=True).stdout
    plain("apply", "s", check=True)
    assert (plain.workspace / "changed").read_text() == "new\n"
    assert (git / "refs/heads/new").read_text() == entries["git/files/refs/heads/new"]


def test_an_abandoned_apply_of_version_1(plain):
    lay_out(plain, plain.workspace, {"changed": "old\n", "gone": "old\n", ".cordon-0123456789abcdef-1": "new\n"})
    lock = plain.state / "applies" / stored_name(plain.workspace)
    text = sample("applies-1.json").replace("@WORKSPACE@", str(plain.workspace)).replace("@LOCK@", str(lock))
    lay_out(plain, lock, json.loads(text))
    assert plain.run("-c", "ls -A; cat changed", check=True).stdout == "changed\nnew\n"


def test_changes_that_came_back_unapplied_of_version_1(plain):
    top = plain.state / "returned/0123456789abcdef-0"
    lay_out(plain, top, json.loads(sample("returned-1.json").replace("@WORKSPACE@", str(plain.workspace))))
    plain("gc", check=True)
    listed = plain("stages", "--all", check=True).stdout
    assert f"returned/{top.name}" in listed and str(plain.workspace) in listed
    assert (top / "files/src/file").read_text() == "theirs\n"
    plain("discard", f"returned/{top.name}", check=True)
    assert not top.exists()


def test_a_named_sandboxs_log_of_version_1(plain):
    plain.write(plain.state / "logs/dev.jsonl", sample("logs-1.jsonl"))
    assert plain("logs", "dev", check=True).stdout.splitlines() == [
        "2026-12-26T09:00:00Z notice: denied a.test:443: no rule allows it",
        "2026-12-26T09:30:00Z notice: the sandbox was idle",
    ]
    stopped = plain("stop", "dev").stderr
    assert "this run wrote .envrc" in stopped and "the sandbox was idle" in stopped


def test_the_saved_output_of_detached_commands_of_version_1(plain):
    content = bytes.fromhex(sample("output-1.hex"))
    plain.write(plain.state / "logs/dev.output", content)
    done = plain("logs", "dev", "2", check=True)
    assert done.stdout == "out\n" and "10 earlier bytes are gone" in done.stderr and done.stderr.endswith("\nerr\n")
    assert plain("logs", "dev", "3", check=True).stdout == ""
    plain.write(plain.state / "logs/dev.output", content[:-3])
    assert "the saved output is damaged" in plain("logs", "dev", "2").stderr


@pytest.mark.parametrize("plain", [("native", "ordinary")], indirect=True)
def test_an_image_store_of_version_1(plain):
    content = json.loads(sample("images-1.json").replace("@IDS@", f"{plain.user.uid}.{plain.user.gid}"))
    top = plain.state / "images"
    for name in content["folders"]:
        plain.folder(top / name)
    for path, text in content["files"].items():
        plain.write(top / path, text)
    for path, target in content["links"].items():
        (top / path).symlink_to(target)
    for path in content["whiteouts"]:
        os.mknod(top / path, stat.S_IFCHR)
    for path in content["opaque"]:
        os.setxattr(top / path, "user.overlay.opaque", b"y")
    plain("gc", check=True)
    [image] = json.loads(plain("image", "ls", "--json", check=True).stdout)
    assert (image["name"], image["size"], image["stored"]) == ("team/task:1", 768, "2026-01-02T03:04:05Z")
    plain("image", "save", "team/task:1", "saved.tar", check=True)
    with tarfile.open(plain.workspace / "saved.tar") as saved:
        [manifest] = json.load(saved.extractfile("manifest.json"))
        assert json.load(saved.extractfile(manifest["Config"]))["config"] == {"Env": ["A=b"]}
        names = [set(tarfile.TarFile(fileobj=saved.extractfile(path)).getnames()) for path in manifest["Layers"]]
    assert names == [{"etc", "etc/lower"}, {"etc", "etc/upper", "etc/.wh..wh..opq", ".wh.gone"}]


def test_a_home_of_version_1(plain):
    lay_out(plain, plain.state / "homes/old", json.loads(sample("homes-1.json").replace("@UID@", str(plain.user.uid))))
    assert [home["name"] for home in json.loads(plain("home", "ls", "--json", check=True).stdout)] == ["old"]
    line = "cat ~/.agent/login; echo $KEY; touch ~/.cache/a"
    done = plain.run("--home", "old", "--secret", "KEY=a.test", "-c", line, env={"KEY": "ghp_made-up"}, check=True)
    assert done.stdout == "kept\nghp_cordon-0123456789abcdef0123456789abcdef\n"


def test_the_private_paths_in_a_home_of_version_1(plain):
    text = sample("homes-private-1.json").replace("@UID@", str(plain.user.uid))
    text = text.replace("@WORKSPACE@", str(plain.workspace))
    for name in ["saved.json", "trees"]:
        text = text.replace(f"@{name}@", stored_name(plain.workspace / name))
    lay_out(plain, plain.state / "homes/old", json.loads(text))
    private = ["--home", "old", "--private", "saved.json", "--private", "trees/"]
    assert plain.build(*private, "-c", "cat saved.json trees/one/draft", check=True).stdout == "[1]\nkept\n"
