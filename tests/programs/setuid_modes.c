/* Prints the flags with which open gives a setuid file. O_TMPFILE's value differs between architectures. */
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

static bool gives_setuid(const char *path, int flags)
{
    struct stat status;
    int fd = open(path, flags | O_WRONLY, S_ISUID | S_IRWXU);
    return fd >= 0 && fstat(fd, &status) == 0 && (status.st_mode & S_ISUID);
}

int main(void)
{
    bool by_name = gives_setuid("setuid", O_CREAT | O_EXCL);
    bool unnamed = gives_setuid(".", O_TMPFILE);
    unlink("setuid");
    if (by_name)
        puts("O_CREAT");
    if (unnamed)
        puts("O_TMPFILE");
    if (!by_name && !unnamed)
        puts("none");
    return 0;
}
