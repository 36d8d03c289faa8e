"""Programs on the caller's PATH run inside, and PATH opens nothing else. Most layouts are made up here."""

import shutil

import pytest

from support.runner import SYSTEM_PATH, unavailable

TOKEN = "token-4f1c"


@pytest.fixture
def native(make_cordon, user):
    """For what the planner alone decides."""
    return make_cordon(user, "native")


def script(cordon, path, body):
    return cordon.write(path, f"#!/bin/sh\n{body}\n", 0o755)


def link(cordon, path, target):
    cordon.folder(path.parent)
    path.symlink_to(target)
    return path


def on_path(*folders, **variables):
    return {"PATH": ":".join([*map(str, folders), SYSTEM_PATH]), **variables}


# The folder on PATH, a file that its program needs, the variable that leads there, and credentials. All in the home.
MANAGERS = {
    "pyenv": (
        ".pyenv/shims",
        ".pyenv/versions/3.12/data",
        "$PYENV_ROOT/versions/3.12",
        ".pyenv/versions/3.12/pip.conf",
    ),
    "uv": (".local/bin", ".local/share/uv/python/data", "$UV_PYTHON_INSTALL_DIR", ".local/share/uv/credentials/a"),
    "rustup": (".cargo/bin", ".rustup/data", "$RUSTUP_HOME", ".cargo/credentials.toml"),
    "nvm": (".nvm/versions/node/v22/bin", ".nvm/alias/data", "$NVM_DIR/alias", ".nvm/versions/node/v22/etc/npmrc"),
    "mise": (
        ".local/share/mise/shims",
        ".local/share/mise/installs/data",
        "$MISE_DATA_DIR/installs",
        ".local/share/mise/installs/node/22/etc/npmrc",
    ),
    "asdf": (
        ".asdf/shims",
        ".asdf/installs/data",
        "$ASDF_DATA_DIR/installs",
        ".asdf/installs/nodejs/22/etc/npmrc",
    ),
    "volta": (".volta/bin", ".volta/tools/user/data", "$VOLTA_HOME/tools/user", ".volta/hooks.json"),
    "nodenv": (".nodenv/shims", ".nodenv/versions/data", "${0%/*}/../versions", ".nodenv/versions/22/etc/npmrc"),
    "bun": (
        ".bun/bin",
        ".bun/install/global/node_modules/data",
        "${0%/*}/../install/global/node_modules",
        ".bun/install/cache/private",
    ),
    "deno": (".deno/bin", ".deno/bin/.tool/data", "${0%/*}/.tool", ".cache/deno/private"),
    "go": ("sdk/go/bin", "sdk/go/pkg/tool/data", "$GOROOT/pkg/tool", ".config/go/env"),
    "java": (".sdkman/candidates/java/21/bin", ".sdkman/candidates/java/21/data", "$JAVA_HOME", ".sdkman/etc/config"),
    "conda": ("miniconda/bin", "miniconda/conda-meta/data", "$CONDA_PREFIX/conda-meta", "miniconda/.condarc"),
    "brew": (".linuxbrew/bin", ".linuxbrew/Cellar/data", "$HOMEBREW_CELLAR", ".linuxbrew/etc/homebrew/brew.env"),
}


def test_each_managers_programs_run_read_only_and_its_credentials_stay_hidden(cordon):
    home = cordon.home
    for name, (folder, data, reached_by, credentials) in MANAGERS.items():
        script(cordon, home / folder / name, f'cat "{reached_by}/data"')
        cordon.write(home / data, f"{name}\n")
        cordon.write(home / credentials, TOKEN)
    env = on_path(
        *[home / layout[0] for layout in MANAGERS.values()],
        GOROOT=home / "sdk/go",
        JAVA_HOME=home / ".sdkman/candidates/java/21",
        CONDA_PREFIX=home / "miniconda",
        HOMEBREW_CELLAR=home / ".linuxbrew/Cellar",
    )
    lines = [f"{name}; cat {home / each[3]}; echo x >> {home / each[1]}" for name, each in MANAGERS.items()]
    done = cordon.build("-c", "\n".join(lines), env=env)
    assert done.stdout.split() == list(MANAGERS), done.stderr
    assert [(home / each[1]).read_text().strip() for each in MANAGERS.values()] == list(MANAGERS)


def test_rbenv_chooses_the_same_ruby_inside(cordon):
    if not shutil.which("rbenv", path=SYSTEM_PATH):
        unavailable("rbenv is not installed")
    root = cordon.home / ".rbenv"
    for version in ["3.1.0", "3.2.0", "3.3.0"]:
        script(cordon, root / "versions" / version / "bin/ruby", f"echo {version}")
    private = cordon.write(root / "vars", TOKEN)
    cordon.host("sh", "-c", "rbenv rehash && rbenv global 3.1.0", check=True)
    line = f"ruby; cat {private}"
    assert cordon.run("-c", line, env=on_path(root / "shims")).stdout == "3.1.0\n"
    cordon.write(cordon.root / ".ruby-version", "3.2.0\n")
    assert cordon.run("-c", line, env=on_path(root / "shims")).stdout == "3.2.0\n"
    assert cordon.run("-c", line, env=on_path(root / "shims", RBENV_VERSION="3.3.0")).stdout == "3.3.0\n"


def test_asdf_finds_the_default_versions_in_home_unless_they_are_hidden(cordon):
    script(cordon, cordon.home / ".asdf/shims/node", 'cat ~/.tool-versions; echo "$ASDF_RUBY_VERSION"')
    versions = cordon.write(cordon.home / ".tool-versions", "nodejs 22\n")
    env = on_path(cordon.home / ".asdf/shims", ASDF_RUBY_VERSION="3")
    assert cordon.run("--", "node", env=env).stdout == "nodejs 22\n3\n"
    assert cordon.run("--hide", versions, "--", "node", env=env).stdout == "3\n"


def test_fnms_link_for_this_shell_leads_to_its_version(cordon):
    root = cordon.home / ".local/share/fnm"
    version = root / "node-versions/v22.0.0/installation"
    script(cordon, version / "lib/node_modules/npm/cli", f'echo "$FNM_DIR"; cat {version}/etc/npmrc "$HERE/etc/npmrc"')
    cordon.write(version / "etc/npmrc", TOKEN)
    link(cordon, version / "bin/npm", "../lib/node_modules/npm/cli")
    shell = link(cordon, cordon.root / "run/fnm_multishells/1_2", link(cordon, root / "aliases/default", version))
    done = cordon.run("-e", f"HERE={shell}", "--", "npm", env=on_path(shell / "bin", FNM_MULTISHELL_PATH=shell))
    assert done.stdout == f"{root}\n", done.stderr


def test_credentials_are_hidden_in_a_folder_that_is_read_but_shown_when_named(native):
    script(native, native.home / ".cargo/bin/cargo", "true")
    credentials = native.write(native.home / ".cargo/credentials.toml", TOKEN)
    env = on_path(native.home / ".cargo/bin")
    assert native.run("--read", credentials.parent, "--", "cat", credentials, env=env).stdout == ""
    assert native.run("--read", credentials, "--", "cat", credentials, env=env).stdout == TOKEN


def test_a_toolchain_that_is_not_on_path_is_not_shown(native):
    data = native.write(native.home / ".pyenv/version", "3.12")
    shims = native.folder(native.home / ".pyenv/shims")
    assert native.run("--", "cat", data, env=on_path(native.folder(native.home / "bin"))).stdout == ""
    assert native.run("--", "cat", data, env=on_path(shims)).stdout == "3.12"


def test_a_nix_profile_leads_into_the_store(cordon):
    store = cordon.root / "store"
    data = cordon.write(store / "c-library/data", "hello\n")
    program = script(cordon, store / "b-hello/bin/hello", f"cat {data}")
    link(cordon, store / "a-profile/bin/hello", program)
    profile = link(cordon, cordon.home / ".nix-profile", store / "a-profile")
    assert cordon.run("--", "hello", env=on_path(profile / "bin", NIX_STORE_DIR=store)).stdout == "hello\n"


def test_a_virtual_environment_outside_the_workspace_is_the_same_inside(cordon):
    venv = cordon.home / "envs/one"
    cordon.host("python3", "-m", "venv", "--without-pip", venv, check=True)
    cordon.write(next(venv.glob("lib/*/site-packages")) / "only_here.py", "")
    argv = ["python", "-c", "import only_here, os, sys; print(sys.prefix, os.environ['VIRTUAL_ENV'])"]
    done = cordon.run("--", *argv, env=on_path(venv / "bin", VIRTUAL_ENV=venv))
    assert (done.stdout, done.stderr) == (f"{venv} {venv}\n", "")


def test_programs_that_are_links_run_with_what_lies_beside_them(cordon):
    home = cordon.home
    beside = 'cat "$(dirname "$(readlink -f "$0")")/../data"'
    for name, package in [("one", "lib/node_modules/one"), ("two", ".local/share/pipx/venvs/two")]:
        script(cordon, home / package / "bin" / name, beside)
        cordon.write(home / package / "data", f"{name}\n")
    cordon.write(home / ".local/share/pipx/venvs/two/pyvenv.cfg", "")
    link(cordon, home / "bin/one", "../lib/node_modules/one/bin/one")
    link(cordon, home / ".local/bin/two", home / ".local/share/pipx/venvs/two/bin/two")
    private = cordon.write(home / ".local/share/keyrings/login", TOKEN)
    link(cordon, home / "bin/no-program", private)
    done = cordon.run("-c", f"one; two; cat {private}", env=on_path(home / "bin", home / ".local/bin"))
    assert done.stdout == "one\ntwo\n"


def test_a_version_file_above_the_workspace_is_found_unless_it_is_a_link(cordon):
    env = on_path(cordon.folder(cordon.home / ".pyenv/shims"))
    version = cordon.write(cordon.root / ".python-version", "3.9\n")
    assert cordon.run("-c", "cat ../.python-version", env=env).stdout == "3.9\n"
    version.unlink()
    private = cordon.write(cordon.home / "private", TOKEN)
    link(cordon, version, private)
    assert cordon.run("-c", f"cat ../.python-version {private}", env=env).stdout == ""


def test_path_never_shows_the_home_folder_or_cordons_state(native):
    home = native.home
    files = [native.write(path, TOKEN) for path in [home / "private", home / ".local/share/a", native.state / "a/b"]]
    native.folder(home / "conda-meta")
    folders = [home, home.parent, "/", home / ".local", link(native, native.root / "alias", home), native.state / "a"]
    env = on_path(*folders, native.folder(home / "bin"), PYENV_ROOT=home)
    done = native.run("-c", f"echo ran; cat {' '.join(map(str, files))} {native.root}/alias/private", env=env)
    assert done.stdout == "ran\n"
    assert native.run("--read", files[0], "--", "cat", files[0], env=env).stdout == TOKEN


@pytest.mark.parametrize("place", ["workspace", "write"])
def test_what_a_command_can_write_does_not_choose_what_is_shown(native, place):
    outside = script(native, native.home / "private/bin/tool", "echo reached")
    folder = native.folder(native.root / place)
    link(native, folder / "bin/tool", outside)
    link(native, folder / "linked", outside.parent)
    link(native, native.home / "bin/tool", folder / "bin/tool")
    env = on_path(folder / "bin", folder / "linked", native.home / "bin", "bin")
    assert native.build("--write", folder, "--", outside, env=env).returncode == 127
    assert native.build("--write", folder, "--", outside, env=on_path(outside.parent)).stdout == "reached\n"


def test_a_home_folder_named_as_the_workspace_keeps_its_toolchains(native):
    script(native, native.home / ".cargo/bin/rustup", 'echo "$RUSTUP_HOME"')
    native.folder(native.home / ".rustup")
    credentials = native.write(native.home / ".cargo/credentials.toml", TOKEN)
    env = on_path(native.home / ".cargo/bin")
    done = native.run("--workspace", native.home, "-c", f"rustup; cat {credentials}", env=env, cwd=native.home)
    assert done.stdout == f"{native.home}/.rustup\n"


def test_a_private_toolchain_in_a_private_home_works_for_its_owner(cordon):
    script(cordon, cordon.home / ".pyenv/shims/tool", "echo ran").chmod(0o700)
    for folder in [cordon.home, cordon.home / ".pyenv"]:
        folder.chmod(0o700)
    assert cordon.run("--", "tool", env=on_path(cordon.home / ".pyenv/shims")).stdout == "ran\n"
