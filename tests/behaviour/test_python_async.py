"""`import cordon`: asyncio with no thread for each command, and what a closing sandbox says."""

import pytest

from support.python import script


@pytest.mark.parametrize("kind", ["one-shot", "long-lived", "attached", "streamed"])
def test_fifty_commands_at_once_share_a_few_threads(plain, kind):
    os_threads = script(
        plain,
        """
        KIND, COUNT = sys.argv[1], 50
        LINE = "mktemp -p . >/dev/null; echo up; exec sleep 99"
        async def streamed(box):
            async with box.stream(LINE) as chunks:
                [chunk async for chunk in chunks]

        async def main():
            options = {"policy": "workspace-write", "backend": "native"}
            if KIND == "attached":
                box = await cordon.AsyncSandbox.start("many", idle=30, **options)
            else:
                box = await cordon.AsyncSandbox(**options).open()
            start = {"one-shot": lambda: cordon.arun(LINE, **options), "streamed": lambda: streamed(box)}
            tasks = [asyncio.create_task(start.get(KIND, lambda: box.run(LINE))()) for _ in range(COUNT)]
            while sum(name.startswith("tmp.") for name in os.listdir()) < COUNT:
                assert not [task.result() for task in tasks if task.done()]
                await asyncio.sleep(0.02)
            print(len(os.listdir("/proc/self/task")))
            for task in tasks:
                task.cancel()
            ends = await asyncio.gather(*tasks, return_exceptions=True)
            assert {type(end) for end in ends} == {asyncio.CancelledError}, ends
            assert (await box.run(["pgrep", "-cx", "sleep"])).stdout == "0\\n"
            assert (await box.shutdown()).ok
        asyncio.run(main())
    """,
        kind,
    )
    assert int(os_threads) <= 16


@pytest.mark.parametrize("closing", ["box.blocking.close()", "box.blocking.shutdown()", "await box.close()"])
def test_closing_ends_commands_in_flight_even_from_the_thread_of_the_loop(plain, closing):
    script(
        plain,
        f"""
        async def main():
            box = await cordon.AsyncSandbox().open()
            tasks = [asyncio.create_task(box.run("mktemp; exec sleep 99", on_output=each)) for each in [None, id] * 5]
            async with box.stream("yes") as unread:
                await box.run("until [ $(ls /tmp/tmp.* | wc -l) = 10 ]; do sleep 0.02; done")
                late = asyncio.create_task(box.run("sleep 99"))
                await asyncio.sleep(0)
                {closing}
                assert {{each.outcome for each in await asyncio.gather(*tasks)}} == {{"cancelled"}}
                [end] = await asyncio.gather(late, return_exceptions=True)
                assert "closed" in str(end) or end.outcome == "cancelled"
            assert unread.result.outcome == "cancelled"
        asyncio.run(main())
    """,
    )


def test_callbacks_may_block_or_raise_and_errors_and_notices_arrive(plain):
    script(
        plain,
        """
        async def main():
            loop, everyone = asyncio.get_running_loop(), threading.Barrier(6)
            def block(chunk):
                asyncio.run_coroutine_threadsafe(asyncio.sleep(0), loop).result()
                everyone.wait()
            async with cordon.AsyncSandbox() as box:
                results = await asyncio.gather(*(box.run("echo", on_output=block) for _ in range(6)))
                assert all(each.ok for each in results)
                with raises(ZeroDivisionError):
                    await box.run("echo; sleep 99", on_output=lambda chunk: 1 / 0)
                with raises(cordon.Error):
                    await box.run("true", cwd="/missing")
            async with await cordon.AsyncSandbox.start("told", idle=30) as box:
                assert "--timeout" in str((await box.run("sleep 99", timeout=0.05)).notices)
            await cordon.AsyncSandbox.stop("told")
            with raises(cordon.Error):
                await cordon.arun("true", enabled=False)
        asyncio.run(main())
    """,
    )


def test_a_sandbox_says_why_it_ended_whichever_way_it_is_closed(plain):
    script(
        plain,
        """
        import logging.handlers
        heard = logging.handlers.BufferingHandler(1000)
        logging.getLogger("cordon").addHandler(heard)
        def warned(text):
            return any(text in each.getMessage() for each in heard.buffer if each.levelno == logging.WARNING)
        def wait_for_end(box):
            while not box.ended():
                time.sleep(0.01)

        options = {"write": ".", "protect": "guarded", "backend": "native"}
        with cordon.Sandbox(**options) as box:
            assert box.ended() is None and box.shutdown().ok and "closed" in box.ended().message
        with cordon.Sandbox(**options) as box:
            box.write_file(".envrc", "planted")
            assert not warned(".envrc")
        assert warned(".envrc")

        with cordon.Sandbox(**options) as box:
            box.run("for i in $(seq 2000); do echo x > guarded; sleep 0.01; done")
            wait_for_end(box)
            assert "guarded" in box.ended().message
            result = box.shutdown()
            assert result.outcome == "failed" and "guarded" in result.error.message

        with cordon.Sandbox.start("named", idle=30, **options) as box:
            box.write_file("sub/.envrc", "planted")
            assert cordon.Sandbox.stop_with_result("named").ok and warned("sub/.envrc")
            wait_for_end(box)
        assert "sub/.envrc" in str(cordon.Sandbox.logs("named"))
    """,
    )
