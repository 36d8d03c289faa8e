"""Guards the speed of a start by what it does, which no load on the machine changes."""

import re

# A little above what Debian 12 needs. docs/performance.md says how to look into a rise.
MOST_CALLS = {"run": 1200, "exec": 125}


def calls_of(cordon, *arguments, **options):
    trace = cordon.root / "trace"
    cordon.host("strace", "-f", "-o", trace, cordon.program, *arguments, check=True, **options)
    return re.findall(r"^\d+ +(\w+\(.*)", trace.read_text(), re.MULTILINE)


def loaded(calls):
    return set(re.findall(r'^openat\(.*/lib([\w-]+)\.so[.\d]*"', "\n".join(calls), re.MULTILINE))


def test_a_native_start_stays_within_its_system_calls_and_loads_no_network_library(make_cordon, user):
    cordon = make_cordon(user, "native")
    calls = calls_of(cordon, "run", "--", "true")
    assert len(calls) <= MOST_CALLS["run"]
    assert loaded(calls) == {"c", "json-c"}

    calls = calls_of(cordon, "run", "--secret", "KEY=example.com", "--", "true", env={"KEY": "0123456789"})
    assert len(calls) > MOST_CALLS["run"] and "curl" in loaded(calls)


def test_an_exec_stays_within_its_system_calls(plain):
    plain("start", "dev", check=True)
    try:
        assert 0 < len(calls_of(plain, "exec", "dev", "--", "true")) <= MOST_CALLS["exec"]
    finally:
        plain("stop", "dev", check=True)
