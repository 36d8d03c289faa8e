#include "base/helper.h"

#include "base/path.h"
#include "base/text.h"

#include <dlfcn.h>
#include <sys/auxv.h>
#include <sys/stat.h>

/* From bin/ or lib/; from lib/TRIPLET/; and from a folder that holds everything. */
static const char *const relative_folders[] = {"../libexec/cordon", "../../libexec/cordon", "libexec/cordon"};

/* The shared library's path, or the executable's when this code is linked into it. */
static const char *own_path(struct arena *arena)
{
    Dl_info own;
    Dl_info program;
    const void *program_headers = (const void *)getauxval(AT_PHDR); // NOLINT(performance-no-int-to-ptr)
    bool is_library =
        dladdr(relative_folders, &own) && dladdr(program_headers, &program) && own.dli_fbase != program.dli_fbase;
    return path_resolve(arena, is_library ? own.dli_fname : "/proc/self/exe");
}

static const char *locate(struct arena *arena, const char *name, cordon_error **error)
{
    const char *chosen = secure_getenv("CORDON_LIBEXEC");
    if (chosen && chosen[0]) {
        const char *path = chosen[0] == '/' ? path_resolve(arena, path_join(arena, chosen, name)) : NULL;
        if (!path) {
            error_set(error, ERROR_NOT_FOUND, "CORDON_LIBEXEC (%s) is not an absolute path that holds %s", chosen,
                      name);
            error_hint(error, "point it at the libexec/cordon folder, or unset it");
        }
        return path;
    }

    const char *own = own_path(arena);
    for (size_t i = 0; own && i < COUNT_OF(relative_folders); i++) {
        const char *folder = path_join(arena, path_parent(arena, own), relative_folders[i]);
        const char *path = path_resolve(arena, path_join(arena, folder, name));
        if (path)
            return path;
    }
    error_set(error, ERROR_NOT_FOUND, "cannot find the helper %s", name);
    error_hint(error, "reinstall cordon, or set CORDON_LIBEXEC to its libexec/cordon folder");
    return NULL;
}

static bool check_not_replaceable(struct arena *arena, const char *helper, cordon_error **error)
{
    for (const char *path = helper; !text_equal(path, "/"); path = path_parent(arena, path)) {
        struct stat status;
        if (stat(path, &status) != 0)
            return fail_errno(error, "cannot inspect %s", path);
        bool is_sticky_folder = S_ISDIR(status.st_mode) && (status.st_mode & S_ISVTX);
        if ((status.st_mode & S_IWOTH) && !is_sticky_folder) {
            error_set(error, ERROR_DENIED, "refusing the helper %s, because %s is world-writable", helper, path);
            error_hint(error, "run chmod o-w %s", path);
            return false;
        }
    }
    return true;
}

const char *helper_find(struct arena *arena, const char *name, cordon_error **error)
{
    const char *path = locate(arena, name, error);
    return path && check_not_replaceable(arena, path, error) && arena_check(arena, error) ? path : NULL;
}
