#include "http/e2b/file_entry.h"

#include "backend/link_files.h"
#include "base/accounts.h"
#include "base/path.h"
#include "base/text.h"

#include <sys/param.h>
#include <sys/stat.h>
#include <time.h>

/* About half a million names. */
#define NAMES_LIMIT ((size_t)32 << 20)
/* The end of the year 9999, past which RFC 3339 has no times. */
#define LAST_SECOND INT64_C(253402300799)

void owner_names_free(struct owner_names *names)
{
    buffer_free(&names->users);
    buffer_free(&names->groups);
}

/* The number stands for an id that has no name. */
static const char *name_of(struct arena *arena, const struct buffer *table, uint32_t id)
{
    struct account_field name = accounts_name_of(buffer_text(table), id);
    return name.length ? arena_copy_bytes(arena, name.start, MIN(name.length, NAME_MAX))
                       : arena_format(arena, "%u", id);
}

/* In the form of Go's FileMode, which envd uses. */
static const char *show_mode(struct arena *arena, mode_t mode)
{
    const char *kind = S_ISDIR(mode)    ? "d"
                       : S_ISLNK(mode)  ? "L"
                       : S_ISFIFO(mode) ? "p"
                       : S_ISSOCK(mode) ? "S"
                       : S_ISCHR(mode)  ? "Dc"
                       : S_ISBLK(mode)  ? "D"
                                        : "";
    kind = arena_format(arena, "%s%s%s%s", kind, mode & S_ISUID ? "u" : "", mode & S_ISGID ? "g" : "",
                        mode & S_ISVTX ? "t" : "");
    char rights[] = "rwxrwxrwx";
    for (size_t i = 0; rights[i]; i++)
        if (!(mode & (mode_t)(S_IRUSR >> i)))
            rights[i] = '-';
    return arena_format(arena, "%s%s", *kind ? kind : "-", rights);
}

static const char *show_time(struct arena *arena, struct timespec moment)
{
    struct tm parts = {0};
    char text[TEXT_TIME_SIZE] = "";
    time_t seconds = (time_t)MAX(MIN(moment.tv_sec, LAST_SECOND), INT32_MIN);
    (void)strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%S", gmtime_r(&seconds, &parts));
    return arena_format(arena, "%s.%09ldZ", text, moment.tv_nsec);
}

json_object *entry_describe(struct link *helper, struct owner_names *names, const char *path, mode_t *mode,
                            cordon_error **error)
{
    auto_arena struct arena arena = {0};
    struct file_entry entry;
    if (!link_file_describe(helper, path, &arena, &entry, error))
        return NULL;
    if (!names->is_read) {
        *names = (struct owner_names){true, BUFFER_UP_TO(LINK_READ_LIMIT), BUFFER_UP_TO(LINK_READ_LIMIT)};
        link_read_file(helper, "/etc/passwd", &names->users, NULL);
        link_read_file(helper, "/etc/group", &names->groups, NULL);
    }
    if (mode)
        *mode = entry.mode;
    bool failed = false;
    auto_json json_object *shown = json_object_new_object();
    json_put_text(&failed, shown, "name", path_name(path));
    json_put_text(&failed, shown, "type",
                  !entry.followed_mode           ? "FILE_TYPE_SYMLINK"
                  : S_ISDIR(entry.followed_mode) ? "FILE_TYPE_DIRECTORY"
                                                 : "FILE_TYPE_FILE");
    json_put_text(&failed, shown, "path", path);
    json_put_text(&failed, shown, "size", arena_format(&arena, "%llu", (unsigned long long)entry.size));
    json_put_number(&failed, shown, "mode", entry.followed_mode & 0777);
    json_put_text(&failed, shown, "permissions", show_mode(&arena, entry.mode));
    json_put_text(&failed, shown, "owner", name_of(&arena, &names->users, entry.uid));
    json_put_text(&failed, shown, "group", name_of(&arena, &names->groups, entry.gid));
    json_put_text(&failed, shown, "modifiedTime", show_time(&arena, entry.modified));
    if (S_ISLNK(entry.mode)) {
        json_put_text(&failed, shown, "symlinkTarget", entry.target);
        json_put_bool(&failed, shown, "isSymlink", true);
    }
    json_object *labels = entry.labels.count ? json_put_object(&failed, shown, "metadata") : NULL;
    for (size_t i = 0; i + 1 < entry.labels.count; i += 2) {
        /* json_put mends only values that are not UTF-8. */
        auto_json json_object *key = json_object_new_object();
        json_put_text(&failed, key, "key", entry.labels.items[i]);
        if (json_get_text(key, "key"))
            json_put_text(&failed, labels, json_get_text(key, "key"), entry.labels.items[i + 1]);
    }
    if (shown && !failed && !arena.failed)
        return take(shown);
    error_set_no_memory(error);
    return NULL;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

bool entry_read_names(struct link *helper, const char *path, struct arena *arena, struct strings *names,
                      cordon_error **error)
{
    auto_buffer struct buffer chunk = BUFFER_UP_TO(2 * LINK_FILE_LIMIT);
    if (!link_file_open(helper, path, OPEN_TO_LIST, 0, NULL, error))
        return false;
    do {
        if (!link_file_get(helper, &chunk, error))
            return false;
        for (size_t at = 0; at < chunk.length; at += strlen(chunk.bytes + at) + 1)
            strings_add(arena, names, chunk.bytes + at);
        if (arena->total > NAMES_LIMIT) {
            link_close(helper);
            return fail_with_hint(error, ERROR_EXCEEDED, "list it with a command", "it has too many entries");
        }
    } while (chunk.length > 0);
    if (names->count)
        qsort((void *)names->items, names->count, sizeof *names->items, compare_names);
    return arena_check(arena, error);
}

bool entry_may_be_skipped(const cordon_error *error)
{
    return error->number == ENOENT || error->number == ENOTDIR || error->number == EACCES || error->number == EINVAL ||
           error->number == ENAMETOOLONG;
}
