#include "image/program/preview.h"

#include "base/fd.h"
#include "base/text.h"
#include "image/program/workers.h"
#include "storage/preview.h"

#include <fcntl.h>

bool worker_preview(char **words, const struct log *log, uint64_t *count, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    auto_close int workspace = open(words[3], O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (workspace < 0)
        return fail_errno(error, "cannot open %s", words[3]);
    struct store store = {.arena = &arena,
                          .name = words[1],
                          .path = words[2],
                          .workspace_path = words[3],
                          .folder = IMAGE_FD_FOLDER,
                          .workspace = workspace,
                          .is_copy = text_equal(words[4], "copy"),
                          .since = strtoll(words[5], NULL, 10)};
    struct choice choice = {.flags = (cordon_review_flags)strtoul(words[6], NULL, 10), .excludes = words[7]};
    for (const char *path = words[8], *end; (end = strstr(path, PREVIEW_PATH_END));
         path = end + strlen(PREVIEW_PATH_END))
        list_add(&arena, &choice.paths, arena_copy_bytes(&arena, path, (size_t)(end - path)));
    cordon_diff_format format = (cordon_diff_format)strtoul(words[0], NULL, 10);
    auto_buffer struct buffer text = BUFFER_UP_TO(PREVIEW_LIMIT);
    struct id_map map;
    if (!become_root_inside(&map, error) || !store_open_git(&store, error) ||
        !preview_in_process(&store, &choice, log, format, words[0][0] ? &text : NULL, count, error))
        return false;
    if (text.failed)
        return fail(error, ERROR_EXCEEDED, "the diff is larger than 1 GiB, or than the memory that is left");
    return fd_write_all(IMAGE_FD_DATA, buffer_text(&text), text.length) || fail_errno(error, "cannot write the diff");
}
