"""The time of a whole run of `true` in a container, from starting the client to its exit."""

from bench.harness import Bench, Result, interleave

ROUNDS = 41
TARGET = 0.45


def measure(bench: Bench) -> list[Result]:
    image = bench.image
    run = [bench.cordon, "run", "--backend", "docker"]
    contenders = {
        "cordon run": lambda: bench.milliseconds([*run, "--", "true"]),
        "cordon run --image": lambda: bench.milliseconds([*run, "--image", image, "--", "true"]),
        "docker run": lambda: bench.milliseconds(bench.docker_run(image, "true")),
    }
    without_image, with_image, peer = interleave(contenders, ROUNDS, warm_up=2)
    return [
        Result("Docker start", "ms", without_image, peer, ratio_target=TARGET, is_charted=True),
        Result("Docker start, the peer's image", "ms", with_image, peer, ratio_target=TARGET),
    ]
