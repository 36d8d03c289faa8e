"""An agent's profile, and the record of what its home was offered. As in test_stored.py, a sample is never edited."""

from pathlib import Path

SAMPLES = Path(__file__).with_name("samples")


def test_a_profile_and_a_record_of_offers_of_version_1(plain):
    plain.write(plain.home / ".config/cordon/agents/mine.json", (SAMPLES / "agent-1.json").read_text())
    program = f'#!/bin/sh\necho "$@" $TEAM $INNER $APP_A; cat ~/rules/* ~/settings.toml {plain.home}/data/a\n'
    plain.write(plain.home / "my-agent/bin/my-agent", program, 0o755)
    files = {".my-agent/rules/a.md": "new\n", ".my-agent/settings.toml": "model = 1\nother = 2\n", "data/a": "a"}
    for name, text in files.items():
        plain.write(plain.home / name, text)
    plain.run("--home", "mine", "-c", "mkdir ~/rules; echo old > ~/rules/a.md", check=True)
    plain.write(plain.state / "homes/mine/offered.json", (SAMPLES / "offered-1.json").read_text())

    done = plain("agent", "mine", env={"MY_KEY": "the-real-value", "APP_A": "passed"}, check=True)
    assert done.stdout == "--quiet --no-sandbox MY_KEY@https://api.example.com blue off passed\nnew\nmodel = 1\na"
