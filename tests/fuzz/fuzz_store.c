/* The archive that cordon-init unpacks in a pod. */
#include "init/tar.h"
#include "tests/fuzz/fuzz.h"

FUZZ(bytes, length)
{
    static struct tar_entry entry;
    REQUIRE(chdir(scratch()) == 0);
    put_file("archive", bytes, length);
    REQUIRE(freopen("archive", "r", stdin));
    auto_close int null = open("/dev/null", O_WRONLY);
    while (tar_read_header(&entry) && entry.mode && tar_read_content(null, entry.size)) {
        REQUIRE(strnlen(entry.path, PATH_MAX) < PATH_MAX && strnlen(entry.link, PATH_MAX) < PATH_MAX);
        REQUIRE(!(entry.mode & (S_ISUID | S_ISGID)));
    }
}
