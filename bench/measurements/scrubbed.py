"""The speed of a reply from a secret's host, beside the same reply from an intercepted host with no secret."""

import json
import random
import string
from functools import partial
from urllib.parse import quote

from bench import servers
from bench.harness import Bench, Result, interleave

ROUNDS = 5
TARGET = 0.5
REPLY_BYTES = 64 << 20
CURL = ["curl", "--silent", "--show-error", "--fail", "--output", "/dev/null", "--write-out", "%{speed_download}"]


def replies(generator: random.Random) -> dict[str, str]:
    """Events as a model's API streams them, with escaped quotes, line ends and accents, and the same in a form."""
    words = ["".join(generator.choices(string.ascii_lowercase, k=generator.randint(2, 9))) for _ in range(2000)]
    words += ['"quoted"', "line\n", "caf\u00e9", "src/main.c", "a=b&c"] * 40
    events = [
        {"id": generator.randbytes(8).hex(), "text": " ".join(generator.choices(words, k=30))} for _ in range(4000)
    ]
    text = json.dumps(events)
    return {"JSON": text, "percent-encoded text": quote(text, safe="")}


def measure(bench: Bench) -> list[Result]:
    generator = random.Random(1)
    keys = {
        f"KEY_{n}": "sk-" + "".join(generator.choices(string.ascii_letters + string.digits, k=37)) for n in range(64)
    }
    bench.env |= keys

    def download(count: int) -> float:
        authority = f"{servers.HOST}:{origin.https}"
        options = ["--backend", "native", "--resolve", f"{servers.HOST}=127.0.0.1"]
        options += ["--upstream-ca", str(origin.certificate), "--allow", f"GET {authority}/reply"]
        options += [f"--secret={name}={authority}" for name in list(keys)[:count]]
        return float(bench.output(bench.cordon, "run", *options, "--", *CURL, f"https://{authority}/reply")) / 1e6

    results = []
    with servers.origin(bench) as origin:
        for kind, text in replies(generator).items():
            (origin.certificate.parent / "reply").write_text(text * (REPLY_BYTES // len(text)))
            counts = {"no secret": 0, "1 secret": 1, "64 secrets": 64}
            contenders = {name: partial(download, count) for name, count in counts.items()}
            peer, *scrubbed = interleave(contenders, ROUNDS, warm_up=1)
            results += [
                Result(f"a reply of {kind}, {ours.name}", "MB/s", ours, peer, ratio_target=TARGET, more_is_better=True)
                for ours in scrubbed
            ]
    return results
