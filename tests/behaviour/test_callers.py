"""One process serves several callers, each with its own environment, directory and umask."""

import subprocess

import pytest

from support.runner import REPOSITORY

UMASKS = {"ada": 0o077, "bob": 0o002}


@pytest.fixture(scope="session")
def callers(installation):
    program = installation / "bin/callers"
    source = REPOSITORY / "tests/programs/callers.c"
    libraries = [f"-L{installation}/lib", f"-Wl,-rpath,{installation}/lib", "-lcordon"]
    subprocess.run(["cc", "-pthread", f"-I{REPOSITORY}/include", source, "-o", program, *libraries], check=True)
    return program


def caller(cordon, name, *options):
    home = cordon.root / name
    cordon.write(home / ".gitconfig", f"[user]\nname = git-{name}\n")
    cordon.write(home / "work/settings.env", f"FROM_FILE=file-{name}\n")
    env = cordon.env | {"HOME": home, "WHO": name, "TOKEN": f"secret-{name}", "SANDBOX_POLICY": "workspace-write"}
    variables = [f"{key}={value}" for key, value in env.items()]
    return [home / "work", f"{UMASKS[name]:o}", *variables, f"--backend={cordon.backend}", *options]


@pytest.mark.parametrize("mode", ["one-shot", "long-lived", "named"])
def test_two_callers_at_once_each_get_their_own(cordon, callers, https, authority, mode):
    options = ["--env=WHO", "--env=STRAY", "--env-file=settings.env", f"--secret=TOKEN={https.host()}"]
    options += ["--resolve=api.test=127.0.0.1", f"--upstream-ca={authority.path}", "--idle=30s"]
    line = f"""
        echo "$WHO ${{STRAY-unset}} $FROM_FILE $(git config user.name) $PWD"
        touch made ~/.cache/"$WHO"
        curl -sS -o /dev/null -H "Authorization: Bearer $TOKEN" {https.url()}"$WHO"
    """
    words = [*caller(cordon, "ada", *options), "--", *caller(cordon, "bob", *options)]
    own = {"WHO": "process", "STRAY": "process", "TOKEN": "process", "SANDBOX_MEMORY": "nonsense"}
    done = cordon.host(callers, mode, line, *words, env=own, umask=0o022, check=True)

    expected = [f"{name} unset file-{name} git-{name} {cordon.root / name}/work" for name in UMASKS]
    assert done.stdout.splitlines() == expected, done.stderr
    sent = {request.target: request.headers["Authorization"] for request in https.requests}
    assert sent == {f"/{name}": f"Bearer secret-{name}" for name in UMASKS}
    for name, umask in UMASKS.items():
        home = cordon.root / name
        for file in ["made", "written"] if mode == "long-lived" else ["made"]:
            assert (home / "work" / file).stat().st_mode & 0o777 == 0o666 & ~umask
        cached = [path.name for path in home.glob(".local/state/cordon/caches/*/data/*")]
        assert cached == ([] if cordon.is_remote else [name])
    assert list(cordon.workspace.iterdir()) == []
    assert mode == "named" or not cordon.state.exists()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["relative", "22"], "is not absolute"),
        (["/absent", "22"], "does not exist"),
        (["/", "1000"], "from 0 to 0777"),
        (["/", "22", "secret-with-no-name"], "entry 0 of the environment has no '='"),
    ],
)
def test_a_malformed_caller_is_refused(plain, callers, words, cause):
    done = plain.host(callers, "one-shot", "true", *words, "--", *words)
    assert done.returncode == 1
    assert cause in done.stderr
