"""A stage can be reviewed while other users of its sandbox own files in it."""

import json

import pytest

from support import images
from support.named import started
from support.runner import ORDINARY_UID, User
from support.subids import FIRST_SUBORDINATE_ID, owners_on_host, with_subordinate_ids

FOLDERS = "rm -r replaced; mkdir -m 700 replaced private; echo kept > private/note; echo x > private/.envrc"


@pytest.mark.parametrize("user", ["root"], indirect=True)
@pytest.mark.parametrize(
    ("line", "paths"),
    [
        (FOLDERS, ["private", "private/.envrc", "private/note", "replaced", "replaced/old"]),
        ("echo kept > replaced/note", ["replaced/note"]),
    ],
    ids=["folders", "file"],
)
def test_a_diff_shows_what_another_user_keeps_private_while_the_sandbox_runs(make_cordon, user, line, paths):
    cordon = with_subordinate_ids(make_cordon(User(ORDINARY_UID, ORDINARY_UID), "native"))
    cordon("image", "import", images.busybox_tar(cordon.root / "base.tar"), "base", check=True)
    cordon.write("replaced/old", "old\n")
    cordon.write(".gitignore", "note\n")
    for folder in [cordon.workspace, cordon.workspace / "replaced"]:
        folder.chmod(0o777)

    def review():
        commands = [["diff", "fix"], ["diff", "fix", "--stat"], ["diff", "fix", "--json"], ["stages", "--json"]]
        commands += [["diff", "fix", "--json", "--skip-ignored", "private", "replaced/note"]]
        return [(done.stdout, done.stderr) for done in (cordon(*each, check=True) for each in commands)]

    with started(cordon, "--policy", "container", "--image", "base", "--stage", "fix") as run:
        run("--user", "app", "-c", f"set -e; umask 077; {line}", check=True)
        assert FIRST_SUBORDINATE_ID + 999 in owners_on_host(cordon.state / "stages")
        while_running = review()
        assert "stop that sandbox" in cordon("apply", "fix").stderr
        run("--user", "app", "-c", "cat */note", check=True)
    assert while_running == review()
    patch, _, listing, stages, chosen = (stdout for stdout, _ in while_running)
    assert "+kept\n" in patch
    assert [change["path"] for change in json.loads(listing)["changes"]] == paths
    assert json.loads(stages)[0]["changes"] == len(paths)
    assert [each["path"] for each in json.loads(chosen)["skipped"]] == [path for path in paths if "note" in path]
    assert "replaced/old" not in chosen
