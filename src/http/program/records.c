#include "http/program/records.h"

#include "base/file.h"
#include "base/text.h"
#include "http/program/settings.h"
#include "storage/entry.h"

#define ID_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_"

static const char *record_path(struct arena *arena, const char *kind, const char *id, cordon_error **error)
{
    if (!id[0] || id[strspn(id, ID_CHARACTERS)]) {
        error_set(error, ERROR_INVALID, "a record's id has only letters, digits, - and _");
        return NULL;
    }
    const char *path = arena_format(arena, "%s/%s/%s.json", settings.state, kind, id);
    return arena_check(arena, error) ? path : NULL;
}

bool record_save(const char *kind, const char *id, json_object *record, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    const char *folder = arena_format(&arena, "%s/%s", settings.state, kind);
    const char *path = record_path(&arena, kind, id, error);
    bool failed = !record;
    json_put_number(&failed, record, "version", RECORD_VERSION);
    const char *text = failed ? NULL : json_text(record);
    if (!path || !text)
        return fail_no_memory(error);
    if (strlen(text) >= RECORD_LIMIT)
        return fail(error, ERROR_INVALID, "the server stores at most %zu MiB about one thing", RECORD_LIMIT >> 20);
    return (folder_make(AT_FDCWD, folder, 0700) && file_replace(AT_FDCWD, path, text, strlen(text), 0600)) ||
           fail_errno(error, "cannot save %s", path);
}

bool record_remove(const char *kind, const char *id, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    const char *path = record_path(&arena, kind, id, error);
    return path && (unlink(path) == 0 || errno == ENOENT || fail_errno(error, "cannot remove %s", path));
}

static json_object *read_record(const char *path, cordon_error **error)
{
    auto_buffer struct buffer content = BUFFER_UP_TO(RECORD_LIMIT);
    if (!file_read(AT_FDCWD, path, &content)) {
        error_set_errno(error, "cannot read %s", path);
        return NULL;
    }
    auto_json json_object *record = json_parse(content.bytes, content.length);
    int64_t version = json_get_number(record, "version");
    if (version == RECORD_VERSION)
        return take(record);
    if (version > RECORD_VERSION)
        (void)fail_with_hint(error, ERROR_UNSUPPORTED, "upgrade cordon, or use another --state",
                             "%s was written by a later cordon", path);
    else
        (void)fail_with_hint(error, ERROR_INVALID, "mend it, or remove it to give up what it describes",
                             "%s is damaged", path);
    return NULL;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

bool records_each(const char *kind, bool (*visit)(const char *id, json_object *record, cordon_error **error),
                  cordon_error **error)
{
    auto_arena struct arena arena = {0};
    struct strings names = {0};
    auto_close int state = open(settings.state, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (state < 0 || !entry_list(&arena, state, kind, &names))
        return errno == ENOENT || fail_errno(error, "cannot list %s/%s", settings.state, kind);
    if (names.count > 0)
        qsort((void *)names.items, names.count, sizeof *names.items, compare_names);
    list_each (name, &names) {
        size_t length = strspn(*name, ID_CHARACTERS);
        if (length == 0 || !text_equal(*name + length, ".json"))
            continue;
        const char *id = arena_copy_bytes(&arena, *name, length);
        const char *path = record_path(&arena, kind, id, error);
        auto_json json_object *record = path ? read_record(path, error) : NULL;
        if (!record)
            return false;
        if (!visit(id, record, error)) {
            error_prefix(error, "%s", path);
            return false;
        }
    }
    return arena_check(&arena, error);
}

void record_strings(struct arena *arena, json_object *record, const char *key, struct strings *list)
{
    json_object *array = json_get(record, key);
    for (size_t i = 0; i < json_length(array); i++) {
        json_object *item = json_object_array_get_idx(array, i);
        if (json_object_is_type(item, json_type_string))
            strings_add(arena, list, json_object_get_string(item));
    }
}
