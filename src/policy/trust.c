#include "policy/trust.h"

#include "base/file.h"
#include "base/hash.h"
#include "base/path.h"
#include "base/places.h"
#include "base/text.h"
#include "policy/document.h"

#define RECORD_VERSION 1
/* A byte of text takes at most six in JSON. */
#define RECORD_LIMIT (8 * DOCUMENT_LIMIT)

/* The hash only picks a file name. The record's own path and text decide, so a collision gains nothing. */
static const char *record_name(struct arena *arena, const char *path)
{
    return arena_format(arena, "%s.json", fingerprint(arena, path));
}

void trust_hint(struct arena *arena, const char *path, cordon_error **error)
{
    /* The workspace chose the name, and the user will paste it into a shell. */
    error_hint(error, "read the file, and if you agree with it, run: cordon trust %s", shell_quote(arena, path));
}

bool trust_find(struct arena *arena, const struct caller *caller, const char *path, const char **text,
                cordon_error **error)
{
    *text = NULL;
    const char *state = place_state(arena, caller);
    if (!state)
        return true;
    const char *record_path = arena_format(arena, "%s/trust/%s", state, record_name(arena, path));
    auto_buffer struct buffer bytes = BUFFER_UP_TO(RECORD_LIMIT);
    if (!file_read(AT_FDCWD, record_path, &bytes)) {
        if (errno == ENOENT || errno == ENOTDIR)
            return arena_check(arena, error);
        error_set_errno(error, "cannot read the trust record %s", record_path);
        error_hint(error, "mend its permissions, or set XDG_STATE_HOME to a folder of your own");
        return false;
    }

    auto_json json_object *record = json_parse(buffer_text(&bytes), bytes.length);
    const char *pinned_path = json_get_text(record, "path");
    const char *pinned_text = json_get_text(record, "text");
    if (json_get_number(record, "version") != RECORD_VERSION || !pinned_path || !pinned_text) {
        error_set(error, ERROR_INVALID, "the trust record %s is damaged, or from a newer cordon", record_path);
        trust_hint(arena, path, error);
        return false;
    }
    if (text_equal(pinned_path, path))
        *text = arena_copy(arena, pinned_text);
    return arena_check(arena, error);
}

bool trust_pin(struct arena *arena, const struct caller *caller, const char *path, const char *text,
               cordon_error **error)
{
    const char *folder = place_make_state(arena, caller, "trust", error);
    if (!folder)
        return false;
    bool failed = false;
    auto_json json_object *record = json_object_new_object();
    json_put_number(&failed, record, "version", RECORD_VERSION);
    /* Not json_put_text, which would mend bytes that are not UTF-8: these two are compared exactly. */
    json_put(&failed, record, "path", json_object_new_string(path));
    json_put(&failed, record, "text", json_object_new_string(text));
    const char *bytes = failed ? NULL : json_text(record);
    const char *record_path = path_join(arena, folder, record_name(arena, path));
    if (!bytes || arena->failed)
        return fail_no_memory(error);
    if (file_replace(AT_FDCWD, record_path, bytes, strlen(bytes), 0600))
        return true;
    error_set_errno(error, "cannot write the trust record %s", record_path);
    error_hint(error, "set XDG_STATE_HOME to a folder that you can write");
    return false;
}
