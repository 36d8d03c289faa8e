"""The OpenAI Agents SDK's E2B client, unmodified. It pins E2B's SDK 2.31."""

import os

from support.runner import User
from support.server import OLD, served


def test_a_session_runs_commands_moves_files_and_is_resumed(make_cordon):
    async def work():
        import io
        from pathlib import Path

        from agents.extensions.sandbox.e2b import E2BSandboxClient, E2BSandboxClientOptions
        from agents.sandbox import Manifest
        from agents.sandbox.entries import File

        client = E2BSandboxClient()
        options = E2BSandboxClientOptions(sandbox_type="e2b", envs={"WORD": "hello"})
        manifest = Manifest(root="/home/user/work", entries={"notes/a.txt": File(content=b"given\n")})
        session = await client.create(manifest=manifest, options=options)
        await session.start()
        result = await session.exec("echo $WORD; pwd; cat notes/a.txt; echo wrong >&2; exit 3")
        assert (result.stdout, result.stderr, result.exit_code) == (b"hello\n/home/user/work\ngiven\n", b"wrong\n", 3)
        await session.write(Path("b.bin"), io.BytesIO(b"\0\xff"))
        assert (await session.read(Path("b.bin"))).read() == b"\0\xff"

        update = await session.pty_exec_start("read line; echo got-$line", tty=True, yield_time_s=0)
        shown, typed = update.output, "it\n"
        while b"got-it" not in shown:
            update = await session.pty_write_stdin(session_id=update.process_id, chars=typed, yield_time_s=0)
            shown, typed = shown + update.output, ""
        await session.pty_terminate_all()

        archive = await session.persist_workspace()
        again = await client.resume(session.state)
        assert await again.running()
        await session.shutdown()
        assert not await session.running()

        fresh = await client.create(manifest=Manifest(root="/home/user/work"), options=options)
        await fresh.start()
        await fresh.hydrate_workspace(archive)
        return (await fresh.exec("cat notes/a.txt")).stdout.decode()

    with served(make_cordon(User(os.geteuid(), os.getegid()), "native")) as server:
        assert server.sdk(work, version=OLD) == "given\n"
