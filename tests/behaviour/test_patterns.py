"""--hide and --protect take globs."""

import pytest

FILES = [".env", "a/.env.local", "a/b/.env", "a/b/key.pem", "app/[id]/key.pem", "key.pem", "plain"]


def unreadable(cordon, *arguments, **options):
    for name in FILES:
        cordon.write(name, "x")
    read = "grep ." if cordon.has_root_inside else "cat"  # to root, a hidden file may look empty
    script = f'for f; do {read} "$f" >/dev/null 2>&1 || echo "$f"; done'
    return cordon.run(*arguments, "--", "sh", "-c", script, "sh", *FILES, check=True, **options).stdout.split()


def test_a_glob_hides_at_every_depth(cordon):
    assert unreadable(cordon, "--hide", "**/.env*") == FILES[:3]


@pytest.mark.parametrize(
    ("pattern", "hidden"),
    [
        ("*.pem", ["key.pem"]),
        ("*/?/*.pem", ["a/b/key.pem"]),
        ("a/**/.env", ["a/b/.env"]),
        ("a/**", FILES[1:4]),
        ("app/[id]/*.pem", ["app/[id]/key.pem"]),
        ("[o-q]lain", ["plain"]),
        ("**/nothing*", []),
    ],
)
def test_what_a_glob_matches(plain, pattern, hidden):
    plain.workspace = plain.folder(plain.root / "odd[1]*")
    (plain.workspace / "loop").symlink_to(".")
    assert unreadable(plain, "--hide", pattern) == hidden


@pytest.mark.parametrize("option", ["--hide", "--protect"])
@pytest.mark.parametrize(("pattern", "warns"), [("**.pem", True), ("a/key**", True), ("**/*.pem", False)])
def test_two_stars_joined_to_a_name_bring_a_warning(plain, option, pattern, warns):
    done = plain.run(option, pattern, "--", "true", check=True)
    assert (f"'{pattern}', ** is joined to a name" in done.stderr) == warns


@pytest.mark.parametrize("pattern", ["caf{}/*.pem", "*{}/*.pem"])
@pytest.mark.parametrize(("stored", "other"), [("\u00e9", "e\u0301"), ("e\u0301", "\u00e9")])
def test_an_accent_in_its_other_encoding_brings_a_warning(plain, pattern, stored, other):
    key = plain.write(f"caf{stored}/key.pem", "private")
    for letter, is_missed in [(other, True), (stored, False), ("*", False)]:
        done = plain.run("--hide", pattern.format(letter), "--", "cat", key)
        assert ("matches nothing" in done.stderr, done.stdout == "private") == (is_missed, is_missed)


def test_a_file_named_like_the_glob_does_not_disarm_it(plain):
    plain.write("**/.env*", "")
    assert unreadable(plain, "--hide", "**/.env*") == FILES[:3]


def test_a_glob_protects(cordon):
    lock, other = cordon.write("a/b.lock", "old"), cordon.write("a/b.txt", "old")
    cordon.build("--protect", "**/*.lock", "-c", "echo new > a/b.lock; echo new > a/b.txt; mv a c")
    assert (lock.read_text(), other.read_text()) == ("old", "new\n")


def test_too_many_matches_are_refused(plain):
    for number in range(501):
        (plain.workspace / f"{number}.key").touch()
    done = plain.run("--hide", "*.key", "--", "true")
    assert done.returncode == 125
    assert "limit of 500 matches" in done.stderr


def test_a_folder_that_cannot_be_listed_does_not_slip_through(make_cordon, user):
    cordon = make_cordon(user, "native")
    cordon.write("a/.env", "secret").parent.chmod(0o100)
    done = cordon.run("--hide", "**/.env", "--", "cat", "a/.env")
    assert (done.returncode, done.stdout) == (1 if user.uid == 0 else 125, "")


def test_the_host_cannot_honour_a_glob(plain):
    done = plain.run("--policy", "full-access", "--allow-full-access", "--hide", "*.key", "--", "true")
    assert done.returncode == 125
    assert "cannot hide a path" in done.stderr
