"""Each package is installed outside the checkout, and does the main job from there. test_wheel.py has the wheel."""

import json
import os
import re
import subprocess

import jsonschema
import pytest

from support import images
from support.make import BUILD_FOLDER, BUILD_SECONDS, make, make_deb
from support.ports import App
from support.runner import BUILD, REPOSITORY, engine_problem, require_engine, unavailable
from support.server import served
from support.servers import PINS

pytestmark = [pytest.mark.timeout(BUILD_SECONDS + 10), pytest.mark.xdist_group("packages")]

SHARE = BUILD / "share"
CLIENT = """
#include <cordon.h>

int main(void)
{
    cordon_manager *manager = cordon_manager_new(cordon_config_new(), 0);
    return cordon_result_exit_code(cordon_execute(manager, "exit 7", 0, 0, 0));
}
"""


def output(*argv, **options):
    return subprocess.run(argv, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def from_make_install(folder):
    make(f"BUILD={BUILD_FOLDER}", "install", "PREFIX=/opt/cordon", f"DESTDIR={folder}/staging area")
    prefix = (folder / "staging area/opt/cordon").rename(folder / "moved")
    assert output("pkg-config", "--variable=prefix", prefix / "lib/pkgconfig/cordon.pc") == "/opt/cordon\n"
    return prefix


def from_deb(folder):
    package = make_deb()
    needs = output("dpkg-deb", "--field", package, "Depends", "Recommends")
    assert all(name in needs for name in ["libcurl", "libjson-c", "libmicrohttpd", "libarchive", "libgit2", "libyaml"])
    assert "Inst cordon " in output("apt-get", "--simulate", "install", "--reinstall", package)
    (folder / "var/lib/dpkg").mkdir(parents=True)
    install = ["dpkg", f"--root={folder}", "--log=/dev/null", "--force-depends,not-root,bad-path", "--install", package]
    subprocess.run(install, check=True, capture_output=True)
    return folder / "usr"


def from_dist(folder):
    if not (REPOSITORY / ".git").exists():
        unavailable("make dist needs a git checkout")
    make(f"BUILD={BUILD_FOLDER}", "dist")
    output("tar", "-xf", max(BUILD.glob("cordon-*.tar.gz"), key=os.path.getmtime), "-C", folder)
    [source] = folder.glob("cordon-*")
    make("-C", source, "CFLAGS=-O0", "CPPFLAGS=-w", "install", f"PREFIX={folder}/prefix")
    output("rm", "-rf", source)
    return folder / "prefix"


def use_an_image_and_the_server(cordon, program):
    cordon.program, cordon.backend = program, "native"
    archive = images.busybox_tar(cordon.root / "task.tar", images.file("mark", "kept"))
    cordon("image", "import", archive, "task", check=True)
    done = cordon.run("--policy", "container", "--image", "task", "-c", "touch /made && cat /mark", check=True)
    assert done.stdout == "kept"
    with served(cordon, "--template", "task=task") as server:
        app = App(server, start=False, templateID="task")
        assert app.visit(path="/files?path=/mark", port=49983) == (200, b"kept")


@pytest.mark.parametrize("install", [from_make_install, from_deb, from_dist])
def test_an_installed_copy_builds_runs_an_image_serves_and_links(plain, https, authority, install):
    prefix = install(plain.folder(plain.root / "target"))
    plain.write("a.c", "int main(void) { return 0; }")
    line = f'cc a.c && ./a.out && ! touch /usr/a 2>&- && curl -fsSo /dev/null -H "X-Key: $KEY" {https.url()}'
    options = [*PINS, "--secret", f"KEY={https.host()}", "--upstream-ca", authority.path, "-c", line]
    for backend in ["native"] if engine_problem() else ["native", "docker"]:
        https.requests.clear()
        plain.host(prefix / "bin/cordon", "build", "--backend", backend, *options, env={"KEY": "real-key"}, check=True)
        assert [request.headers["X-Key"] for request in https.requests] == ["real-key"]

    use_an_image_and_the_server(plain, prefix / "bin/cordon")

    description = prefix / "lib/pkgconfig/cordon.pc"
    flags = output("pkg-config", f"--define-variable=prefix={prefix}", "--cflags", "--libs", description).split()
    plain.host("gcc", plain.write("client.c", CLIENT), *flags, "-o", "client", check=True)
    assert "[libcordon.so.0]" in output("readelf", "-d", plain.workspace / "client")
    assert plain.host("./client", env={"LD_LIBRARY_PATH": prefix / "lib"}).returncode == 7
    assert "/bin/cordon serve " in (prefix / "lib/systemd/system/cordon.service").read_text()
    assert (prefix / "lib/sysusers.d/cordon.conf").exists() and (prefix / "libexec/cordon/cordon-serve").exists()
    require_engine()  # Without one, only the native half was tested.
    for pattern in ["man/man1/cordon-run.1*", "zsh/*/_cordon", "cordon/policy.schema.json", "doc/cordon/docs/mcp.md"]:
        assert any(prefix.glob(f"share/{pattern}")), pattern


def test_each_manual_page_formats_cleanly_and_has_every_option(plain):
    for name in ["", *re.findall(r"^  ([a-z]+)  ", plain("--help").stdout, re.MULTILINE)]:
        page = SHARE / "man/man1" / f"cordon-{name}.1".replace("-.", ".")
        done = plain.host("groff", "-man", "-Tascii", "-ww", "-P-cbou", "-rLL=200n", page, check=True)
        options = re.findall(r"--[a-z-]+", plain(name, "--help").stdout) if name else ["cordon-run(1)"]
        assert (done.stderr, [each for each in options if each not in done.stdout]) == ("", [])


COMPLETERS = {
    "bash": """source "$0/bash-completion/completions/cordon"; read -ra COMP_WORDS <<<"$1"
        COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _cordon cordon "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
        echo "${COMPREPLY[@]}" """,
    "fish": 'source $argv[1]/fish/vendor_completions.d/cordon.fish; complete -C "$argv[2]" | cut -f1',
    "zsh": """zmodload zsh/zpty; zpty shell zsh -fi
        zpty -w shell "fpath=($0/zsh/site-functions \\$fpath); autoload compinit; compinit -Du"
        zpty -w shell 'cordon() { echo "<$@[-1]>"; }'; zpty -w shell "$1"$'\\t'
        zpty -r shell shown '*<[a-z-]*>*'; shown=${shown##*<}; echo ${${shown%>*}%=}""",
}


@pytest.mark.parametrize("shell", COMPLETERS)
def test_completions_offer_commands_options_and_choices(plain, shell):
    for line, word in [("expl", "explain"), ("build --max-se", "--max-sent"), ("run --backend na", "native")]:
        done = plain.host(shell, "-c", COMPLETERS[shell], SHARE, f"cordon {line}", env={"TERM": "xterm"}, check=True)
        assert (done.stdout.split(), done.stderr) == ([word], "")


@pytest.mark.parametrize(
    ("policy", "is_valid"),
    [
        ({"$schema": "policy.schema.json", "version": 1, "limits": {"memory": "1G", "cpus": 1.5, "pids": None}}, True),
        ({"network": {"allow": "a.test", "publish": [8080], "enabled": True}, "env": {"CI": 1}}, True),
        ({"secrets": [{"env": "KEY", "hosts": ["a.test"], "inject": "bearer"}, "KEY2=b.test"]}, True),
        ({"version": 2}, False),
        ({"memory": "1G"}, False),
        ({"full_access": True}, False),
        ({"network": {"allow": [1]}}, False),
        ({"secrets": [{"env": "KEY", "host": "a.test"}]}, False),
    ],
)
def test_the_schema_and_cordon_agree(plain, policy, is_valid):
    schema = json.loads((SHARE / "cordon/policy.schema.json").read_text())
    jsonschema.Draft7Validator.check_schema(schema)
    assert jsonschema.Draft7Validator(schema).is_valid(policy) == is_valid
    assert (plain("trust", plain.write("policy.json", json.dumps(policy))).returncode == 0) == is_valid


def test_an_unknown_group_of_dependencies_is_refused():
    done = subprocess.run([REPOSITORY / "scripts/install-deps.sh", "tset"], capture_output=True, text=True)
    assert done.returncode == 2
    assert "'tset'" in done.stderr
