"""Create, `echo` and kill through E2B's SDK and `cordon serve`, beside the same through Docker's SDK on one image."""

from bench.harness import Bench, Result, Series
from bench.served import sample, shared_image

ROUNDS = 21
TARGET = 0.1
SAMPLER = """
import docker

def sample(image, rounds):
    engine = docker.from_env()

    def ours():
        with Sandbox.create() as sandbox:
            echo(sandbox)

    def peer():
        container = engine.containers.run(image, ["/bin/sleep", "60"], name=image, detach=True, network_mode="none")
        try:
            assert container.exec_run(["/bin/bash", "-l", "-c", "echo hello"]).output == b"hello\\n"
        finally:
            container.remove(force=True)

    with served("--template", f"base={image}"):
        series = interleave({"ours": lambda: timed(ours), "peer": lambda: timed(peer)}, rounds, warm_up=2)
    return [each.samples for each in series]
"""


def measure(bench: Bench) -> list[Result]:
    ours, peer = sample(bench, SAMPLER, shared_image(bench), ROUNDS)
    series = Series("cordon serve", ours), Series("Docker's SDK", peer)
    return [Result("create, echo and kill through an SDK", "ms", *series, ratio_target=TARGET)]
