#include "sandbox/copy.h"

#include "base/path.h"
#include "base/text.h"

#include <fcntl.h>
#include <sys/stat.h>

bool copy_begin(struct copy *copy, cordon_sandbox *sandbox, cordon_error **error)
{
    *copy = (struct copy){.chunk = BUFFER_UP_TO(2 * LINK_FILE_LIMIT), .writer.helper = &copy->helper};
    return sandbox->calls->take_helper(sandbox, &copy->helper, error);
}

bool copy_end(struct copy *copy, cordon_sandbox *sandbox, bool succeeded, cordon_error **error)
{
    sandbox->calls->give_helper(sandbox, &copy->helper, false);
    buffer_free(&copy->chunk);
    tree_reader_free(&copy->reader);
    tree_writer_free(&copy->writer);
    bool is_whole = succeeded && !copy->skipped;
    error_move(error, &copy->skipped);
    return is_whole;
}

void copy_skip(struct copy *copy, const char *path)
{
    error_set(&copy->skipped, ERROR_INVALID, "%s is not a file, folder or link, so it was left out", path);
    error_hint(&copy->skipped, "everything but sockets, FIFOs and devices was copied");
}

const char *copy_split(struct arena *arena, const char *path, const char **folder)
{
    size_t end = strlen(path);
    while (end > 0 && path[end - 1] == '/')
        end--;
    size_t start = end;
    while (start > 0 && path[start - 1] != '/')
        start--;
    const char *name = arena_copy_bytes(arena, path + start, end - start);
    if (!name[0] || text_equal(name, "..")) {
        *folder = path;
        return ".";
    }
    *folder = start > 0 ? arena_copy_bytes(arena, path, start) : ".";
    return name;
}

const char *copy_join(struct arena *arena, const char *folder, const char *name)
{
    return arena_format(arena, "%s%s%s", folder, text_ends_with(folder, "/") ? "" : "/", name);
}

int copy_open_folder(const char *path, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    struct strings names = {0};
    strings_split(&arena, &names, path, "/");
    if (!arena_check(&arena, error))
        return -1;
    auto_close int folder = open(path[0] == '/' ? "/" : ".", O_PATH | O_DIRECTORY | O_CLOEXEC);
    for (size_t i = 0; folder >= 0 && i < names.count; i++) {
        auto_close int above = take_fd(&folder);
        int wary = i == 0 && path[0] == '/' ? 0 : O_NOFOLLOW;
        struct stat status;
        if (fstatat(above, names.items[i], &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISLNK(status.st_mode) && wary) {
            error_set(error, ERROR_DENIED, "%s leads through the link %s, which a command may have made", path,
                      names.items[i]);
            error_hint(error, "if you trust the link, name the folder that it points to");
            return -1;
        }
        folder = openat(above, names.items[i], O_PATH | O_DIRECTORY | O_CLOEXEC | wary);
    }
    if (folder < 0)
        error_set_errno(error, "cannot open the folder %s", path);
    return take_fd(&folder);
}
