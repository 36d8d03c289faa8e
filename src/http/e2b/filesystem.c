/* The calls of filesystem.Filesystem that are not about watching. */
#include "base/path.h"
#include "base/text.h"
#include "http/e2b/connect.h"
#include "http/e2b/file_call.h"
#include "http/e2b/file_entry.h"
#include "http/e2b/routes.h"

#include <sys/stat.h>

#define ENTRIES_PER_STEP 256
/* For the names of all the folders that a listing is in the middle of. */
#define LISTING_LIMIT ((size_t)32 << 20)

struct operation {
    struct file_call call;
    const char *path, *destination;
    json_object *entry;
};

/* A folder that is being listed. */
struct open_folder {
    struct open_folder *outer;
    struct arena arena;
    const char *path;
    struct strings names;
    size_t next;
    int64_t depth;
};

struct listing {
    struct file_call call;
    const char *path;
    int64_t depth;
    struct open_folder *level;
    struct owner_names owners;
    struct buffer text;
    bool has_opened, has_entries, has_begun;
};

static bool resolve(struct file_call *call, const char **path, cordon_error **error)
{
    return (*path = file_call_path(call, &call->arena, *path, error)) != NULL;
}

static bool describe(struct operation *operation, const char *path, cordon_error **error)
{
    auto_owner_names struct owner_names owners = {0};
    operation->entry = entry_describe(&operation->call.helper, &owners, path, NULL, error);
    if (!operation->entry && (*error)->number == ENOTDIR)
        (*error)->number = ENOENT;
    return operation->entry || file_call_fail(error, "find", path);
}

static bool do_stat(struct file_call *call, cordon_error **error)
{
    struct operation *operation = (struct operation *)call;
    return resolve(call, &operation->path, error) && describe(operation, operation->path, error);
}

static bool do_make(struct file_call *call, cordon_error **error)
{
    struct operation *operation = (struct operation *)call;
    struct file_entry old;
    if (!resolve(call, &operation->path, error))
        return false;
    if (link_file_describe(&call->helper, operation->path, &call->arena, &old, NULL)) {
        errno = EEXIST;
        return S_ISDIR(old.followed_mode) ? fail_errno(error, "cannot make %s", operation->path)
                                          : fail(error, ERROR_INVALID, "%s exists, and is no folder", operation->path);
    }
    return (link_file_make(&call->helper, operation->path, "", 0777, error) ||
            file_call_fail(error, "make", operation->path)) &&
           describe(operation, operation->path, error);
}

static bool do_move(struct file_call *call, cordon_error **error)
{
    struct operation *operation = (struct operation *)call;
    if (!*operation->path || !*operation->destination)
        return fail(error, ERROR_INVALID, "a move needs a source and a destination");
    return resolve(call, &operation->path, error) && resolve(call, &operation->destination, error) &&
           (link_file_move(&call->helper, operation->path, operation->destination, error) ||
            file_call_fail(error, "move",
                           arena_format(&call->arena, "%s to %s", operation->path, operation->destination))) &&
           describe(operation, operation->destination, error);
}

static bool do_remove(struct file_call *call, cordon_error **error)
{
    struct operation *operation = (struct operation *)call;
    if (!*operation->path)
        return fail(error, ERROR_INVALID, "the path to remove is empty");
    return resolve(call, &operation->path, error) && (link_file_remove(&call->helper, operation->path, error) ||
                                                      file_call_fail(error, "remove", operation->path));
}

static void reply_entry(struct file_call *call, const cordon_error *error)
{
    struct operation *operation = (struct operation *)call;
    if (error) {
        connect_failure(call->request, error);
    } else {
        bool failed = false;
        json_object *body = json_object_new_object();
        if (operation->entry)
            json_put(&failed, body, "entry", take(operation->entry));
        reply_json(call->request, 200, body, failed);
    }
    file_call_end(call);
}

static void free_operation(struct file_call *call)
{
    json_object_put(((struct operation *)call)->entry);
}

static void operate(struct http_request *request, const char *key, const struct file_steps *steps)
{
    const char *path = file_call_argument(request, request->json, key);
    const char *destination = path ? file_call_argument(request, request->json, "destination") : NULL;
    struct operation *operation =
        destination ? file_call_open(request, connect_user(request), sizeof *operation, steps) : NULL;
    if (!operation)
        return;
    operation->path = path;
    operation->destination = destination;
    file_call_step(&operation->call);
}

static void stat_path(struct http_request *request)
{
    static const struct file_steps steps = {do_stat, reply_entry, free_operation};
    operate(request, "path", &steps);
}

static void make_folder(struct http_request *request)
{
    static const struct file_steps steps = {do_make, reply_entry, free_operation};
    operate(request, "path", &steps);
}

static void move_path(struct http_request *request)
{
    static const struct file_steps steps = {do_move, reply_entry, free_operation};
    operate(request, "source", &steps);
}

static void remove_path(struct http_request *request)
{
    static const struct file_steps steps = {do_remove, reply_entry, free_operation};
    operate(request, "path", &steps);
}

static void leave_level(struct listing *listing)
{
    struct open_folder *level = listing->level;
    listing->level = level->outer;
    arena_free(&level->arena);
    free(level);
}

static bool enter_level(struct listing *listing, const char *path, cordon_error **error)
{
    size_t held = 0;
    for (const struct open_folder *outer = listing->level; outer; outer = outer->outer)
        held += outer->arena.total;
    if (held > LISTING_LIMIT)
        return fail_with_hint(error, ERROR_EXCEEDED, "list it with a command", "it has too many entries");
    struct open_folder *level = malloc(sizeof *level);
    if (!level)
        return fail_no_memory(error);
    *level = (struct open_folder){.outer = listing->level, .depth = listing->level ? listing->level->depth + 1 : 1};
    level->path = arena_copy(&level->arena, path);
    listing->level = level;
    return entry_read_names(&listing->call.helper, path, &level->arena, &level->names, error);
}

static bool list_next(struct listing *listing, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    struct open_folder *level = listing->level;
    const char *path = path_join(&arena, level->path, level->names.items[level->next++]);
    mode_t mode = 0;
    auto_json json_object *entry = entry_describe(&listing->call.helper, &listing->owners, path, &mode, error);
    if (!entry)
        return false;
    const char *text = json_text(entry);
    if (!text || !buffer_format(&listing->text, "%s%s", listing->has_entries ? "," : "", text))
        return fail_no_memory(error);
    listing->has_entries = true;
    return !S_ISDIR(mode) || level->depth >= listing->depth || enter_level(listing, path, error);
}

static bool list_some(struct file_call *call, cordon_error **error)
{
    struct listing *listing = (struct listing *)call;
    buffer_clear(&listing->text);
    if (!listing->has_opened) {
        listing->has_opened = true;
        if (!resolve(call, &listing->path, error))
            return false;
        if (!enter_level(listing, listing->path, error))
            return file_call_fail(error, "list", listing->path);
        buffer_append_text(&listing->text, "{\"entries\":[");
    }
    for (size_t i = 0; listing->level && i < ENTRIES_PER_STEP && listing->text.length < STREAM_WINDOW; i++) {
        if (listing->level->next == listing->level->names.count)
            leave_level(listing);
        else if (!list_next(listing, error) && !entry_may_be_skipped(*error))
            return file_call_fail(error, "list", listing->path);
        error_clear(error);
    }
    return buffer_append_text(&listing->text, listing->level ? "" : "]}") || fail_no_memory(error);
}

static void send_entries(struct file_call *call, const cordon_error *error)
{
    struct listing *listing = (struct listing *)call;
    if (error && listing->has_begun) {
        reply_abort(call->request);
    } else if (error) {
        connect_failure(call->request, error);
    } else {
        if (!listing->has_begun)
            reply_stream(call->request, 200, "application/json", listing->level ? SIZE_UNKNOWN : listing->text.length);
        listing->has_begun = true;
        reply_write(call->request, buffer_text(&listing->text), listing->text.length);
        if (!listing->level)
            reply_end(call->request);
    }
    if (error || !listing->level)
        file_call_end(call);
    else if (!reply_is_full(call->request))
        file_call_step(call);
}

static void free_listing(struct file_call *call)
{
    struct listing *listing = (struct listing *)call;
    while (listing->level)
        leave_level(listing);
    owner_names_free(&listing->owners);
    buffer_free(&listing->text);
}

static void list_more(struct http_request *request)
{
    file_call_step(request->state);
}

static void list_folder(struct http_request *request)
{
    static const struct file_steps steps = {list_some, send_entries, free_listing};
    const char *path = file_call_argument(request, request->json, "path");
    struct listing *listing = path ? file_call_open(request, connect_user(request), sizeof *listing, &steps) : NULL;
    if (!listing)
        return;
    listing->path = path;
    listing->depth = json_get_number(request->json, "depth");
    listing->text = BUFFER_UP_TO(4 * STREAM_WINDOW);
    request->on_drain = list_more;
    file_call_step(&listing->call);
}

const struct http_route filesystem_routes[] = {
    {ENVD_PORT, "POST", "/filesystem.Filesystem/Stat", ACCESS_TOKEN, BODY_JSON, stat_path},
    {ENVD_PORT, "POST", "/filesystem.Filesystem/ListDir", ACCESS_TOKEN, BODY_JSON, list_folder},
    {ENVD_PORT, "POST", "/filesystem.Filesystem/MakeDir", ACCESS_TOKEN, BODY_JSON, make_folder},
    {ENVD_PORT, "POST", "/filesystem.Filesystem/Move", ACCESS_TOKEN, BODY_JSON, move_path},
    {ENVD_PORT, "POST", "/filesystem.Filesystem/Remove", ACCESS_TOKEN, BODY_JSON, remove_path},
    {0},
};
