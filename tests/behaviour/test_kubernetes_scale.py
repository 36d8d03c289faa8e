"""Many pods from one process."""

import pytest

from support.leftovers import eventually
from support.python import script


@pytest.mark.kubernetes_full
@pytest.mark.restricted
@pytest.mark.timeout(900)
def test_fifty_sandboxes_at_once_each_give_their_own_result(kubernetes):
    source = """
        from concurrent.futures import ThreadPoolExecutor
        everyone = threading.Barrier(50, timeout=600)

        def work(number):
            folder = pathlib.Path(f"job-{number}").resolve()
            folder.mkdir()
            (folder / "question").write_text(str(number))
            options = {"policy": "workspace-write", "workspace": folder, "memory": "256M"}
            try:
                with cordon.Sandbox(backend=BACKEND, **options) as box:
                    everyone.wait()
                    result = box.run(f"echo $(($(cat question) * 3)) | tee answer; exit {number}")
            except BaseException:
                everyone.abort()
                raise
            assert (result.exit_code, result.stdout) == (number, f"{number * 3}\\n"), result
            assert (folder / "answer").read_text() == f"{number * 3}\\n"

        with ThreadPoolExecutor(50) as threads:
            jobs = [threads.submit(work, number) for number in range(50)]
        faults = [job.exception() for job in jobs if job.exception()]
        assert not faults, sorted(faults, key=lambda fault: isinstance(fault, threading.BrokenBarrierError))[:3]
    """
    script(kubernetes, source, timeout=800)
    eventually(lambda: not kubernetes.namespace.pods(), 90)
