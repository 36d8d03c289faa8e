"""`import cordon`: input that comes in pieces, terminals, and copies of folders."""

from support.python import script

UNTIL = """
        def until(chunks, wanted):
            seen = ""
            while wanted not in seen:
                seen += next(chunks).text
"""


def test_a_terminal_can_be_typed_into_and_resized(cordon):
    script(
        cordon,
        UNTIL
        + r"""
        assert cordon.run("stty size", terminal=True, backend=BACKEND).stdout == "24 80\r\n"
        with cordon.Sandbox(backend=BACKEND) as box:
            assert not box.run("test -t 0").ok
            line = 'stty size; read x; until [ "$(stty size)" = "9 99" ]; do sleep .01; done; echo "got $x"; exec cat'
            with box.stream(line, input=cordon.PIPE, terminal=(30, 100)) as session:
                chunks = iter(session)
                until(chunks, "30 100")
                session.resize(9, 99)
                session.write("é\n")
                until(chunks, "got é")
                session.signal(signal.SIGTERM)
                list(chunks)
                with raises(BrokenPipeError):
                    session.write("late")
            assert session.result.exit_code == 143
            for wrong in [{"terminal": (0, 80)}, {"terminal": (24, 1 << 16)}, {"input": cordon.PIPE}]:
                with raises(cordon.Error):
                    box.run("true", **wrong)
    """,
    )


def test_input_comes_from_files_pipes_and_iterables(plain):
    script(
        plain,
        r"""
        import gzip, io, itertools
        def broken():
            yield "part"
            raise KeyError("source")
        with gzip.open("in.gz", "wb") as packed:
            packed.write(b"unpacked")
        reader, writer = os.pipe()
        os.write(writer, b"piped")
        os.close(writer)
        with cordon.Sandbox(backend=BACKEND) as box:
            for source, text in [
                (gzip.open("in.gz"), "unpacked"),
                (io.StringIO("é"), "é"),
                (open(reader), "piped"),
                (["a", b"", b"b"], "ab"),
                (bytearray(b"c"), "c"),
            ]:
                assert box.run("cat", input=source).stdout == text
            assert box.run("wc -c", input=(bytes(1 << 20) for _ in range(8))).stdout.strip() == str(8 << 20)
            assert box.run("head -n 1", input=itertools.repeat("y\n" * 999)).stdout == "y\n"
            with raises(KeyError):
                box.run("cat && touch /tmp/whole", input=broken())
            assert not box.run("test -e /tmp/whole").ok
    """,
    )


def test_asyncio_writes_input_and_copies_folders_with_a_named_sandbox(plain):
    script(
        plain,
        r"""
        async def pieces():
            yield "a"
            yield b"b"
        async def check(box):
            assert (await box.run("cat", input=pieces())).stdout == "ab"
            assert (await box.run("stty size", terminal=(5, 6))).stdout == "5 6\r\n"
            async with box.stream("wc -c", input=cordon.PIPE) as session:
                with raises(cordon.Error):
                    session.write("blocks")
                await session.awrite(bytes(3 << 20))
                session.close_input()
                assert int("".join([chunk.text async for chunk in session])) == 3 << 20
            await box.copy_in("tree", "/tmp/tree")
            await box.run("/tmp/tree/deep/tool > /tmp/tree/made")
            await box.copy_out("/tmp/tree", "back")
            assert pathlib.Path("back/made").read_text() == "ran\n"
            with raises(FileNotFoundError):
                await box.copy_out("/tmp/missing", "none")
        async def main():
            box = await cordon.AsyncSandbox.start("input", backend=BACKEND)
            try:
                await check(box)
            finally:
                await box.shutdown()
        os.makedirs("tree/deep")
        pathlib.Path("tree/deep/tool").write_text("#!/bin/sh\necho ran\n")
        os.chmod("tree/deep/tool", 0o755)
        asyncio.run(main())
        with raises(cordon.Error):
            cordon.run("cat", input=pieces(), backend=BACKEND)
    """,
    )
