"""The peak memory of `cordon serve` over an upload and a download of 1 GiB, beside that for 1 MiB."""

from bench.harness import Bench, Result, Series
from bench.served import sample

MEBIBYTES = 1024
ROUNDS = 3
TARGET_MEGABYTES = 50
SAMPLER = """
import re

def peak(mebibytes):
    with open("upload", "wb") as file:
        file.truncate(mebibytes << 20)
    with served() as pids, Sandbox.create(timeout=3600) as sandbox, open("upload", "rb") as file:
        sandbox.files.write("large", file, request_timeout=0)
        assert sum(map(len, sandbox.files.read("large", format="stream", request_timeout=0))) == mebibytes << 20
        statuses = "".join(Path(f"/proc/{pid}/status").read_text() for pid in pids)
    return sum(map(int, re.findall(r"VmHWM:\\s+(\\d+)", statuses))) * 1024 / 1e6

def sample(mebibytes, rounds):
    return [each.samples for each in interleave({"large": lambda: peak(mebibytes), "small": lambda: peak(1)}, rounds)]
"""


def measure(bench: Bench) -> list[Result]:
    large, small = sample(bench, SAMPLER, MEBIBYTES, ROUNDS)
    series = Series(f"{MEBIBYTES} MiB", large), Series("1 MiB", small)
    return [Result("the server's peak memory, up and down", "MB", *series, value_target=TARGET_MEGABYTES)]
