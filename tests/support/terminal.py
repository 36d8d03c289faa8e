"""A terminal that a test types into, with cordon as its foreground job."""

import fcntl
import os
import re
import select
import struct
import subprocess
import termios
import time

PATIENCE = 20


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


class Terminal:
    def __init__(self, cordon, *arguments, rows=31, columns=97):
        self.master, self.slave = os.openpty()
        self.resize(rows, columns)
        self.original = self.modes
        self.unread = ""
        argv = [*cordon.launcher, "setsid", "--ctty", *cordon.argv(*arguments)]
        options = cordon._options(stdin=self.slave, stdout=self.slave, stderr=self.slave, env={"TERM": "dumb"})
        self.process = subprocess.Popen([str(word) for word in argv], **options)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.master)
        os.close(self.slave)

    @property
    def modes(self):
        return termios.tcgetattr(self.master)

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, text):
        os.write(self.master, text.encode())

    def expect(self, pattern):
        while not (found := re.search(pattern, self.unread)):
            assert select.select([self.master], [], [], PATIENCE)[0], (pattern, self.unread)
            self.unread += os.read(self.master, 65536).decode(errors="replace")
        self.unread = self.unread[found.end() :]
        return found

    def wait(self):
        return self.process.wait(PATIENCE)
