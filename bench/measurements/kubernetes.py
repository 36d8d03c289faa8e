"""Pods on the tests' one-node cluster, beside kubectl: a run, cold and from a pool; a command; and fifty at once."""

import importlib
import json
import os
import secrets
import sys
from functools import partial
from pathlib import Path
from typing import Any

from bench.harness import REPOSITORY, Bench, BenchError, Result, Series

RUN_ROUNDS, COMMAND_ROUNDS, AT_ONCE = 5, 21, 50
COLD_TARGET, POOL_TARGET, COMMAND_TARGET = 1.0, 0.1, 0.2
SAMPLER = """
import json, logging, os, secrets, subprocess, sys, threading, time
from concurrent.futures import ThreadPoolExecutor
import cordon
from bench.harness import interleave
from bench.memory import megabytes

program, stopwatch, kubectl, namespace, image, run_rounds, command_rounds, at_once = json.loads(sys.argv[1])
options = {"backend": "kubernetes", "kube_namespace": namespace, "image": image, "memory": "64M"}
flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
kubectl = [kubectl, "--namespace", namespace]
ready = threading.Semaphore(0)

class Watch(logging.Handler):
    def emit(self, record):
        if "waits in the pool" in record.getMessage():
            ready.release()

logging.getLogger("cordon").addHandler(Watch())
logging.getLogger("cordon").setLevel(logging.DEBUG)

def timed(*argv):
    return float(subprocess.check_output([stopwatch, *argv]))

def kubectl_run():
    name = f"cordon-bench-{secrets.token_hex(4)}"
    manner = ["--rm", "-i", "--quiet", "--restart=Never", "--pod-running-timeout=4m"]
    return timed(*kubectl, "run", name, *manner, "--image", image, "--", "true")

def runs():
    def pooled():
        began = time.perf_counter()
        manager.run(["true"]).check()
        taken = (time.perf_counter() - began) * 1000
        assert ready.acquire(timeout=120)
        return taken

    with cordon.Manager(pool=1, **options) as manager:
        assert ready.acquire(timeout=120)
        cold = lambda: timed(program, "run", *flags, "--", "true")
        return interleave({"cold": cold, "pool": pooled, "kubectl": kubectl_run}, run_rounds, warm_up=1)

def commands():
    subprocess.check_output([*kubectl, "run", "peer", "--restart=Never", "--image", image, "--", "sleep", "600"])
    subprocess.check_output([*kubectl, "wait", "pod/peer", "--for=condition=Ready", "--timeout=120s"])
    subprocess.check_output([program, "start", "pod", *flags])
    try:
        ours = lambda: timed(program, "exec", "pod", "--", "true")
        peer = lambda: timed(*kubectl, "exec", "peer", "--", "true")
        return interleave({"ours": ours, "peer": peer}, command_rounds, warm_up=2)
    finally:
        subprocess.check_output([program, "stop", "pod"])

def held():
    return [megabytes([os.getpid()]), len(os.listdir("/proc/self/task")), len(os.listdir("/proc/self/fd"))]

def many(count):
    def open_one(number):
        boxes.append(box := cordon.Sandbox(**options))
        assert box.run(f"echo {number}").stdout == f"{number}\\n"

    boxes = []
    try:
        with ThreadPoolExecutor(count) as threads:
            list(threads.map(open_one, range(count)))
        return list(zip(held(), held(), held()))
    finally:
        with ThreadPoolExecutor(count) as threads:
            list(threads.map(cordon.Sandbox.close, boxes))

if sys.argv[2] == "many":
    print(json.dumps(many(1) + many(at_once)))
else:
    print(json.dumps([each.samples for each in {"runs": runs, "commands": commands}[sys.argv[2]]()]))
"""


def find_cluster(bench: Bench) -> Any:
    """The one that CORDON_TEST_CLUSTER names, or a new one."""
    sys.path.insert(0, str(REPOSITORY / "tests"))
    run, node = (importlib.import_module(f"cluster.{name}") for name in ["run", "node"])
    if folder := os.environ.get("CORDON_TEST_CLUSTER"):
        return node.Node(folder)
    if reason := run.problem():
        raise BenchError(reason)
    return node.Node(bench.cleanup.enter_context(run.running()))


def measure(bench: Bench) -> list[Result]:
    cluster = find_cluster(bench)
    namespace = f"cordon-bench-{secrets.token_hex(6)}"
    cluster.kubectl("create", "namespace", namespace)
    bench.cleanup.callback(cluster.kubectl, "delete", "namespace", namespace, "--wait=false")
    cluster.kubectl("--namespace", namespace, "wait", "serviceaccount/default", "--for=create")
    kubectl = str(importlib.import_module("cluster.run").PROGRAMS / "kubectl")
    bench.env |= {
        "HOME": str(bench.scratch),
        "KUBECONFIG": str(cluster.folder / "kubeconfig"),
        "PYTHONPATH": f"{REPOSITORY}:{REPOSITORY}/bindings/python",
        "CORDON_LIBRARY": str(Path(bench.build).resolve() / "lib/libcordon.so"),
    }
    image = importlib.import_module("cluster.files").BUSYBOX
    given = [bench.cordon, bench.compiled("stopwatch"), kubectl, namespace, image, RUN_ROUNDS, COMMAND_ROUNDS, AT_ONCE]
    inside = ["nsenter", "--target", str(cluster.pid), "--net"]
    sampler = [*inside, sys.executable, "-c", SAMPLER, json.dumps(given)]
    samples = [each for part in ["runs", "commands", "many"] for each in json.loads(bench.output(*sampler, part))]
    names = ["cordon run", "a manager with a pool", "kubectl run --rm -i", "cordon exec", "kubectl exec"]
    cold, pooled, kubectl_run, command, kubectl_exec = map(Series, names, samples)
    timed = partial(Result, unit="ms")
    costs = zip(["MB", "threads", "descriptors"], samples[5:8], samples[8:], strict=True)
    return [
        timed("run, Kubernetes", cordon=cold, peer=kubectl_run, ratio_target=COLD_TARGET),
        timed("run, Kubernetes, from a pool", cordon=pooled, peer=kubectl_run, ratio_target=POOL_TARGET),
        timed("exec, Kubernetes", cordon=command, peer=kubectl_exec, ratio_target=COMMAND_TARGET),
        *(
            Result(f"a Python process's {unit}", unit, Series(f"{AT_ONCE} pods", many), Series("1 pod", one))
            for unit, one, many in costs
        ),
    ]
