"""The "defaults" of the user's config go on top of a built-in policy, and beneath files and options."""

import json

import pytest


@pytest.fixture
def mine(make_cordon, user):
    return make_cordon(user, "auto")


def set_defaults(cordon, defaults):
    cordon.write(cordon.home / ".config/cordon/config.json", json.dumps({"defaults": defaults}))


def explain(cordon, *options):
    return json.loads(cordon("explain", "--json", *options, check=True).stdout)


def test_defaults_reach_the_command_and_an_untrusted_policy_cannot_undo_them(cordon):
    set_defaults(cordon, {"env": {"MINE": "yes"}, "filesystem": {"hide": ["@secrets"]}})
    cordon.write(".env", "A=1")
    policy = cordon.write("policy.json", '{"filesystem": {"hide": ["!.env"]}}')
    assert cordon.run("--policy", policy, "-c", "echo $MINE; cat .env").stdout == "yes\n"
    assert cordon.run("--no-defaults", "-c", "echo $MINE; cat .env").stdout == "\nA=1"


def test_defaults_outrank_built_in_policies_and_yield_to_files_and_options(mine):
    set_defaults(mine, {"limits": {"memory": "1G"}, "network": {"allow": ["a.test"]}})
    for policy in ["readonly", "workspace-write"]:
        plan = explain(mine, "--policy", policy, "--allow", "b.test")
        assert (plan["limits"]["memory_bytes"], plan["network"]["allow"]) == (1 << 30, ["a.test", "b.test"])
    assert plan["defaults"]["keys"] == ["limits.memory", "network.allow"]
    assert "limits.memory, network.allow" in mine("explain").stdout
    file = mine.write(mine.home / "policy.json", '{"extends": "rw", "limits": {"memory": "3G"}}')
    assert explain(mine, "--policy", file)["limits"]["memory_bytes"] == 3 << 30
    assert explain(mine, "--memory", "512M")["limits"]["memory_bytes"] == 512 << 20
    assert explain(mine, "--policy", "full-access", "--allow-full-access")["defaults"] == {"file": None, "keys": []}


def test_defaults_give_a_plugin_nothing_that_it_has_no_permission_for(mine):
    secret = {"env": "KEY", "hosts": ["a.test"]}
    network = {"allow": ["a.test"], "publish": [8080]}
    set_defaults(
        mine, {"limits": {"memory": "1G"}, "network": network, "filesystem": {"read": ["~"]}, "secrets": [secret]}
    )
    plan = explain(mine, "--policy", "plugin")
    assert (plan["limits"]["memory_bytes"], plan["network"]["mode"]) == (256 << 20, "none")
    assert "--read" not in {mount["reason"] for mount in plan["mounts"]}
    set_defaults(mine, {"limits": {"memory": "64M"}})
    assert explain(mine, "--policy", "plugin")["limits"]["memory_bytes"] == 64 << 20


def test_bad_defaults_stop_the_run_and_name_the_file(mine):
    for defaults, said in [
        ({"limits": {"memroy": "1G"}}, "did you mean 'limits.memory'"),
        ({"filesystem": {"workspace": "read-write"}}, "what every policy's name means"),
        ({"extends": "full-access"}, "what every policy's name means"),
        ([], "an object of policy keys"),
    ]:
        set_defaults(mine, defaults)
        done = mine.run("-c", "")
        assert done.returncode == 125 and "config.json: defaults" in done.stderr and said in done.stderr
