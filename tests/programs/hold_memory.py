"""Usage: hold_memory.py WAY MEGABYTES SECONDS. Holds that much memory in that way, for that long, and prints `held`."""

import contextlib
import ctypes
import mmap
import os
import resource
import signal
import socket
import sys
import time

MEGABYTE = 1 << 20
BLOCK = b"x" * MEGABYTE
IPC_NOWAIT, PR_SET_DUMPABLE = 0o4000, 4
libc = ctypes.CDLL(None)
libc.shmat.restype = libc.mmap.restype = ctypes.c_void_p
kept = []


def child(work):
    """Returns once a child, which then stays, has done the work."""
    near, far = os.pipe()
    if os.fork() == 0:
        kept.append(work())
        os.close(far)
        time.sleep(60)
        os._exit(0)
    os.close(far)
    os.read(near, 1)
    os.close(near)


def memfd(size):
    fd = os.memfd_create("held")
    for _ in range(size):
        os.write(fd, BLOCK)
    return fd


def memfd_in_flight(size):
    kept.extend(socket.socketpair())
    for _ in range(size // 10):
        fd = memfd(10)
        socket.send_fds(kept[0], [b"x"], [fd])
        os.close(fd)


def undumpable_memfd(size):
    libc.prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)
    memfd(size)


def segments(size):
    for _ in range(size // 10):
        address = libc.shmat(libc.shmget(0, ctypes.c_size_t(10 * MEGABYTE), 0o600), None, 0)
        ctypes.memset(address, 1, 10 * MEGABYTE)
        libc.shmdt(ctypes.c_void_p(address))


def queues(size):
    for _ in range(size * 64):
        queue = libc.msgget(0, 0o600)
        for _ in range(2):
            assert libc.msgsnd(queue, b"\1" + bytes(7) + BLOCK[:8192], ctypes.c_size_t(8192), IPC_NOWAIT) == 0


def fill(fd):
    os.set_blocking(fd, False)
    written = 0
    with contextlib.suppress(BlockingIOError):
        while True:
            written += os.write(fd, BLOCK)
    return written / MEGABYTE


def unix_sockets(size, closes_sender=False):
    while size > 0:
        sender, receiver = socket.socketpair()
        size -= fill(sender.fileno())
        kept.append(receiver if closes_sender else (sender, receiver))
        del sender


def closed_senders(size):
    unix_sockets(size, closes_sender=True)


def tcp_sockets(size):
    server = socket.create_server(("127.0.0.1", 0))
    while size > 0:
        sender = socket.create_connection(server.getsockname())
        kept.append((sender, server.accept()))
        size -= fill(sender.fileno())


def pipes(size):
    while size > 0:
        reader, writer = os.pipe()
        size -= fill(writer)
        os.close(writer)
        kept.append(reader)


def mapping(size, drops_pages=False):
    shared = mmap.mmap(-1, size * MEGABYTE)
    for at in range(0, len(shared), MEGABYTE):
        shared.write(BLOCK)
        if drops_pages:
            shared.madvise(mmap.MADV_DONTNEED, at, MEGABYTE)
    kept.append(shared)


def dropped_pages(size):
    mapping(size, drops_pages=True)


def trimmed_mappings(size):
    length = 10 * MEGABYTE
    for _ in range(size // 10):
        address = libc.mmap(None, ctypes.c_size_t(length), 3, mmap.MAP_SHARED | mmap.MAP_ANONYMOUS, -1, None)
        ctypes.memset(address, 1, length)
        libc.munmap(ctypes.c_void_p(address + mmap.PAGESIZE), ctypes.c_size_t(length - mmap.PAGESIZE))


def empty_files(size):
    for number in range(size * 1024):
        os.mknod(f"/tmp/{number}")


def page_tables(size):
    """Reading untouched memory maps the zero page, which costs only a page of the table."""
    span = mmap.PAGESIZE * mmap.PAGESIZE // 8
    sparse = mmap.mmap(-1, size * MEGABYTE // mmap.PAGESIZE * span, mmap.MAP_PRIVATE, mmap.PROT_READ)
    sparse.madvise(mmap.MADV_NOHUGEPAGE)
    kept.extend([sparse, sparse[::span]])


def forked_workers(size):
    kept.append(BLOCK * (size // 2))
    mapping(size // 2)
    for _ in range(8):
        child(lambda: kept[1][:: mmap.PAGESIZE])


def memfd_mapped_twice(size):
    fd = memfd(size)
    views = [mmap.mmap(fd, 0) for _ in range(2)]
    kept.extend([views, [view[:: mmap.PAGESIZE] for view in views]])
    child(lambda: views[0][:: mmap.PAGESIZE])


def mapped_scratch_file(size):
    with open("/dev/shm/file", "w+b") as file:
        file.writelines([BLOCK] * size)
        file.flush()
        view = mmap.mmap(file.fileno(), 0)
    kept.extend([view, view[:: mmap.PAGESIZE]])


def package_tree(size):
    for package in range(size * 2):
        os.mkdir(f"/tmp/{package}")
        for number in range(100):
            with open(f"/tmp/{package}/{number}.js", "wb") as file:
                file.write(BLOCK[:2000])


def sparse_mapping(size):
    kept.append(mmap.mmap(-1, 1024 * MEGABYTE))
    for _ in range(size):
        kept[0].write(BLOCK)


def filled_by_ended_children(size):
    kept.append(mmap.mmap(-1, size * MEGABYTE))
    for at in range(0, size * MEGABYTE, 10 * MEGABYTE):
        if os.fork() == 0:
            kept[0][at : at + 10 * MEGABYTE] = BLOCK * 10
            os._exit(0)
        with contextlib.suppress(ChildProcessError):
            os.wait()


def filled_by_ignored_children(size):
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    filled_by_ended_children(size)


resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
globals()[sys.argv[1]](int(sys.argv[2]))
time.sleep(float(sys.argv[3]))
print("held")
