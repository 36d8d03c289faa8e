"""Reads `--help`, and has a harmless value for each option."""

import re

VALUES = {"SIZE": "256M", "TIME": "1m", "N": "200", "NAME": "one", "DIR": ".", "PATH": "/usr", "FILE": "/dev/null"} | {
    "--policy": "workspace-write",
    "--permit": "network",
    "--audit": "~/audit",
    "--mount-at": "/src",
    "--write": ".",
    "--hide": "*.key",
    "--protect": "*.lock",
    "--private": "notes/",
    "--allow": "a.test",
    "--deny": "b.test",
    "--secret": "KEY=a.test",
    "--secret-file": "KEY=~/key",
    "--publish": "0:3000",
    "--resolve": "a.test=127.0.0.1",
    "--upstream-proxy": "none",
    "--proxy-port": "3128",
    "--env": "A=1",
    "--env-file": "~/env",
    "-e": "A=1",
    "--cpus": "1",
    "--backend": "native",
    "--image": "one",
    "--user": "0",
    "--pull": "never",
    "--retries": "1",
    "--pool": "1",
    "-C": ".",
}


def subcommands(cordon):
    return re.findall(r"^  ([a-z]+)  ", cordon("--help").stdout, re.MULTILINE)


def listed(cordon, subcommand):
    """By each long flag: its letter, the name of its value, and its default. Each may be empty."""
    rows = re.findall(r"^  (?:(-\w), |    )(--[\w-]+) (\S*)\s+(.*)", cordon(subcommand, "--help").stdout, re.MULTILINE)
    return {
        flag: (letter, value, text.partition(" (default: ")[2].removesuffix(")")) for letter, flag, value, text in rows
    }


def words_for(flag, value):
    return [flag, VALUES.get(flag) or VALUES.get(value, "1")] if value else [flag]
