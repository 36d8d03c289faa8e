/* A 32-bit x86 program that needs no 32-bit C library. Its status is the number of the first check that fails. */
enum {
    EXIT = 1,
    WRITE = 4,
    CHMOD = 15,
    MOUNT = 21,
    MKDIR = 39,
    SOCKETCALL = 102,
    CREAT = 8,
    SOCKET = 359
};
enum {
    EPERM = 1,
    EAFNOSUPPORT = 97
};

static long call(long number, long first, long second, long third)
{
    __asm__ volatile("int $0x80" : "+a"(number) : "b"(first), "c"(second), "d"(third) : "memory");
    return number;
}

void run(void);

void run(void)
{
    int pair[2] = {-1, -1};
    long checks[] = {
        call(SOCKETCALL, 1, (long)(long[]){2, 1, 0}, 0) == 3,
        call(SOCKETCALL, 8, (long)(long[]){1, 1, 0, (long)pair}, 0) == 0 && call(WRITE, pair[1], (long)"x", 1) == 1,
        call(MKDIR, (long)"folder", 0755, 0) == 0 && call(CHMOD, (long)"folder", 02755, 0) == 0,
        /* The rest hold only in a sandbox. The type is bad on purpose, so that the kernel loads no module. */
        call(SOCKETCALL, 1, (long)(long[]){40, -1, 0}, 0) == -EAFNOSUPPORT,
        call(SOCKET, 40, -1, 0) == -EAFNOSUPPORT,
        call(CREAT, (long)"file", 0755, 0) >= 0 && call(CHMOD, (long)"file", 04755, 0) == -EPERM,
        call(MOUNT, 1, 1, 1) == -EPERM,
    };
    for (unsigned i = 0; i < sizeof checks / sizeof *checks; i++)
        if (!checks[i])
            call(EXIT, (long)i + 1, 0, 0);
    call(EXIT, 0, 0, 0);
}
