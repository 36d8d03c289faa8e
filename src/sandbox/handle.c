/* The public calls on a long-lived sandbox of any kind. */
#include "sandbox/handle.h"

#include "backend/link_files.h"
#include "sandbox/request.h"

bool handle_check_request(const cordon_request *request, cordon_error **error)
{
    if (request->is_wasm)
        return fail_with_hint(error, ERROR_UNSUPPORTED, "use cordon_run",
                              "a WebAssembly module needs a sandbox of its own");
    if (request->choices.workspace || request->choices.policy || request->choices.is_build)
        return fail_with_hint(error, ERROR_INVALID, "set it in the configuration that opens the sandbox",
                              "a sandbox keeps the workspace and the policy that it was started with");
    return request_check(request, error);
}

cordon_exec *cordon_sandbox_exec(cordon_sandbox *sandbox, cordon_request *request, cordon_error **error)
{
    return handle_check_request(request, error) ? sandbox->calls->exec(sandbox, request, error) : NULL;
}

cordon_result *cordon_sandbox_run(cordon_sandbox *sandbox, cordon_request *request, cordon_error **error)
{
    return cordon_exec_finish(cordon_sandbox_exec(sandbox, request, error), error);
}

bool cordon_sandbox_check(cordon_sandbox *sandbox, cordon_error **error)
{
    return sandbox->calls->check(sandbox, error);
}

cordon_result *cordon_sandbox_shutdown(cordon_sandbox *sandbox, cordon_error **error)
{
    return sandbox->calls->shutdown(sandbox, error);
}

bool cordon_sandbox_pause(cordon_sandbox *sandbox, cordon_error **error)
{
    return sandbox->calls->pause(sandbox, true, error);
}

bool cordon_sandbox_resume(cordon_sandbox *sandbox, cordon_error **error)
{
    return sandbox->calls->pause(sandbox, false, error);
}

bool cordon_sandbox_snapshot(cordon_sandbox *sandbox, const char *image, cordon_error **error)
{
    return sandbox->calls->snapshot(sandbox, image ? image : "", false, error);
}

cordon_result *cordon_sandbox_shutdown_to_image(cordon_sandbox *sandbox, const char *image, cordon_error **error)
{
    bool is_stored = sandbox->calls->snapshot(sandbox, image ? image : "", true, error);
    return is_stored ? sandbox->calls->shutdown(sandbox, error) : NULL;
}

const char *cordon_sandbox_directory(const cordon_sandbox *sandbox)
{
    return sandbox->directory;
}

bool cordon_sandbox_update_stage(cordon_sandbox *sandbox, cordon_error **error)
{
    return sandbox->calls->update_stage ? sandbox->calls->update_stage(sandbox, error)
                                        : fail_with_hint(error, ERROR_UNSUPPORTED, "stop it, which updates the stage",
                                                         "the stage of a named sandbox cannot be updated on demand");
}

void cordon_sandbox_close(cordon_sandbox *sandbox)
{
    if (sandbox)
        sandbox->calls->close(sandbox);
}

/* ".." is left for the kernel inside, since a link may come before it. */
const char *handle_path(const cordon_sandbox *sandbox, struct arena *arena, const char *path, cordon_error **error)
{
    if (!path || !path[0]) {
        error_set(error, ERROR_INVALID, "the path is empty");
        return NULL;
    }
    bool is_in_home = path[0] == '~' && (!path[1] || path[1] == '/');
    if (is_in_home && (!sandbox->home || sandbox->home[0] != '/')) {
        error_set(error, ERROR_INVALID, "%s: this sandbox's HOME is not known", path);
        error_hint(error, "give the whole path");
        return NULL;
    }
    const char *whole = is_in_home       ? arena_format(arena, "%s%s", sandbox->home, path + 1)
                        : path[0] == '/' ? path
                                         : arena_format(arena, "%s/%s", sandbox->directory, path);
    return arena_check(arena, error) ? whole : NULL;
}

void handle_name_failure(cordon_error **error, const char *verb, const char *path)
{
    if (error && *error && (*error)->number == EINVAL)
        error_hint(error, "only regular files can be read and written; use a command for a FIFO, socket or device");
    error_prefix(error, "cannot %s %s", verb, path);
}

bool cordon_sandbox_write_file(cordon_sandbox *sandbox, const char *path, const void *bytes, size_t length,
                               cordon_error **error)
{
    auto_arena struct arena arena = {0};
    struct link helper;
    const char *whole = handle_path(sandbox, &arena, path, error);
    if (!whole || !sandbox->calls->take_helper(sandbox, &helper, error))
        return false;
    bool is_written = link_file_open(&helper, whole, OPEN_TO_WRITE, 0666, NULL, error) &&
                      link_file_put(&helper, bytes, length, error) && link_file_finish(&helper, error);
    sandbox->calls->give_helper(sandbox, &helper, is_written);
    if (!is_written)
        handle_name_failure(error, "write", path);
    return is_written;
}

static bool fail_too_large(size_t limit, cordon_error **error)
{
    errno = EFBIG;
    return fail_errno(error, "it holds more than %zu bytes", limit);
}

static bool read_whole(struct link *helper, const char *path, struct buffer *content, cordon_error **error)
{
    uint64_t size = 0;
    if (!link_file_open(helper, path, OPEN_TO_READ, 0, &size, error))
        return false;
    if (size > content->limit)
        return fail_too_large(content->limit, error);
    auto_buffer struct buffer chunk = BUFFER_UP_TO(2 * LINK_FILE_LIMIT);
    do {
        if (!link_file_get(helper, &chunk, error))
            return false;
        if (chunk.length > content->limit - content->length)
            return fail_too_large(content->limit, error);
        if (!buffer_append(content, buffer_text(&chunk), chunk.length))
            return fail_no_memory(error);
    } while (chunk.length > 0);
    return true;
}

char *cordon_sandbox_read_file(cordon_sandbox *sandbox, const char *path, size_t limit, size_t *length,
                               cordon_error **error)
{
    auto_arena struct arena arena = {0};
    struct link helper;
    const char *whole = handle_path(sandbox, &arena, path, error);
    if (!whole || !sandbox->calls->take_helper(sandbox, &helper, error))
        return NULL;
    auto_buffer struct buffer content = BUFFER_UP_TO(limit && limit < SIZE_MAX / 4 ? limit : SIZE_MAX / 4);
    bool is_read = read_whole(&helper, whole, &content, error);
    sandbox->calls->give_helper(sandbox, &helper, is_read);
    if (!is_read) {
        handle_name_failure(error, "read", path);
        return NULL;
    }
    if (length)
        *length = content.length;
    return take(content.bytes);
}
