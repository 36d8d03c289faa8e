"""--hide @secrets hides the usual credential files that git does not track, and nothing that work needs."""

import pytest

from support.named import started

CERTIFICATE = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"
KEY = "-----BEGIN PRIVATE KEY-----\nAAAA\n-----END PRIVATE KEY-----\n"
HIDDEN = [".env", "web/.env.local", ".npmrc", ".netrc", "deploy/id_ed25519", "tls/[a] b.pem", ".aws/config"]
TRACKED = ["tests/server.key", ".env.test", "lib/tests/id_rsa"]
SHOWN = [".env.example", "node_modules/a/.npmrc", "any-name/lib/key.pem", "old/.env/bin/python", "env.py"]


def project(cordon):
    for path in [*HIDDEN, *TRACKED, *SHOWN, "any-name/pyvenv.cfg"]:
        cordon.write(path, CERTIFICATE + KEY)
    cordon.write("tls/bundle.pem", CERTIFICATE)
    line = "git init -q; git add tests .env.test; cd lib; git init -q; git add ."
    line += "; git -c user.name=a -c user.email=a@example.com commit -qm a"
    cordon.host("sh", "-ec", line, check=True)


def readable(cordon, *options):
    paths = [*HIDDEN, *TRACKED, *SHOWN, "tls/bundle.pem"]
    line = 'for path; do grep -qs . "$path" && echo "$path"; done; true'
    return set(cordon.run(*options, "--", "sh", "-c", line, "sh", *paths, check=True).stdout.splitlines())


def test_untracked_credential_files_are_hidden_and_no_others(cordon):
    project(cordon)
    usual = {*TRACKED, *SHOWN, "tls/bundle.pem"}
    assert readable(cordon, "--hide", "@secrets") == usual
    assert readable(cordon, "--hide", "@secrets", "--hide", "!**/.env*") == usual | {".env", "web/.env.local"}


def test_the_hint_names_the_exception(plain):
    plain.write("web/.env", "A=1")
    assert "--hide '!web/.env' shows it" in plain.run("--hide", "@secrets", "--", "cat", "web/.env").stderr
    assert plain.run("--hide", "@secrets", "--hide", "!web/.env", "--", "cat", "web/.env").stdout == "A=1"


def test_an_untrusted_policy_makes_no_exception(plain):
    plain.write(".env", "A=1")
    policy = plain.write("policy.json", '{"filesystem": {"hide": ["@secrets", "!.env"]}}')
    assert plain.run("--policy", policy, "--", "cat", ".env").stdout == "A=1"
    assert plain.run("--policy", policy, "--hide", "@secrets", "--", "cat", ".env").stdout == ""


def test_git_adds_everything_else(plain):
    project(plain)
    plain.write(plain.home / ".config/git/ignore", "env.py")
    done = plain.build("--hide", "@secrets", "-c", "git add -A && git ls-files", check=True)
    added = set(done.stdout.splitlines())
    assert "tls/bundle.pem" in added and not added & {*HIDDEN, "env.py"}


@pytest.mark.parametrize("options", [[], ["--allow-nested"]])
def test_saving_such_files_on_the_host_never_ends_a_native_sandbox(make_cordon, user, options):
    cordon = make_cordon(user, "native")
    hidden = cordon.write(".env", "old")
    with started(cordon, "--backend", "native", "--policy", "rw", "--hide", "@secrets", *options):
        cordon("exec", "dev", "-c", "sleep 100 >/dev/null 2>&1 &", check=True)
        for turn in range(10):
            if turn % 2:
                hidden.rename(hidden.with_name("backup"))
                cordon.write(".env", "new")
            else:
                cordon.write("draft", "new").rename(hidden)
            cordon.write(f".env.{turn}", "new")
            assert cordon("exec", "dev", "-c", "cat .env || echo refused").stdout == "refused\n"
    assert hidden.read_text() == "new"
