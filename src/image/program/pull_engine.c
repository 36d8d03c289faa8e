/* Copies an image out of the engine: a thread receives the stream of `docker save`, and the importer reads it. */
#include "engine/engine.h"
#include "image/program/job.h"
#include "image/reference.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/eventfd.h>

/* An engine writes the whole image to its own disk before it sends the first byte. */
#define SAVE_TIMEOUT (1800 * SECOND)

struct export
{
    struct engine *engine;
    const char *id;
    struct call_file pipe;
    cordon_error *error; /* unless it comes only of the importer's having stopped */
};

/* Whatever keeps cordon from the engine counts as there being none, so that a run goes on to pull. */
static bool connect_to_engine(struct engine *engine, const struct caller *caller, cordon_error **error)
{
    auto_error cordon_error *problem = NULL;
    if (address_find(engine->arena, caller, &engine->address, &problem) &&
        (engine->address.url ||
         fail_with_hint(&problem, ERROR_UNAVAILABLE, "start one, or set DOCKER_HOST", "no Docker engine was found")) &&
        engine_connect(engine, &problem))
        return true;
    return fail_with_hint(error, ERROR_UNAVAILABLE, problem->hint, "%s", problem->message);
}

/* The image is then asked for by id, since a name with no tag would bring every tag. */
static const char *find_id(struct engine *engine, const char *name, cordon_error **error)
{
    struct arena *arena = engine->arena;
    auto_call struct call call = {.purpose = arena_format(arena, "look up the image %s", name),
                                  .method = "GET",
                                  .path = arena_format(arena, "/images/%s/json", url_escape(arena, name, "/:@"))};
    if (!engine_call(engine, &call, error))
        return NULL;
    const char *id = json_get_text(call.reply, "Id");
    if (call.status == 404) {
        error_set(error, ERROR_NOT_FOUND, "the image %s is not in the engine", name);
        error_hint(error, "`docker images` lists those that are");
    } else if (call_succeeded(&call, error)) {
        if (id)
            return arena_copy(arena, id);
        error_set(error, ERROR_PROTOCOL, "the engine gave no id for the image %s", name);
    }
    return NULL;
}

static void *receive_archive(void *context)
{
    struct export *export = context;
    struct arena *arena = export->engine->arena;
    auto_call struct call call = {.purpose = "copy the image out of the engine",
                                  .method = "GET",
                                  .path = arena_format(arena, "/images/%s/get", url_escape(arena, export->id, ":")),
                                  .file = &export->pipe,
                                  .timeout = SAVE_TIMEOUT};
    if (engine_call(export->engine, &call, &export->error))
        call_succeeded(&call, &export->error);
    else if (call.result == CURLE_WRITE_ERROR || export->error->code == ERROR_CANCELLED)
        error_clear(&export->error);
    close_fd(&export->pipe.fd);
    return NULL;
}

static bool copy_image(struct job *job, struct engine *engine, const char *reference, cordon_error **error)
{
    struct export export = {.engine = engine, .id = find_id(engine, reference, error)};
    int ends[2];
    if (!export.id)
        return false;
    if (pipe2(ends, O_CLOEXEC) != 0)
        return fail_errno(error, "cannot make a pipe");
    auto_close int archive = ends[0];
    export.pipe = (struct call_file){.fd = ends[1], .limit = UINT64_MAX};
    pthread_t receiver;
    errno = pthread_create(&receiver, NULL, receive_archive, &export);
    if (errno) {
        close_fd(&export.pipe.fd);
        return fail_errno(error, "cannot start a thread");
    }

    auto_error cordon_error *problem = NULL;
    bool ok = import_archive(job, archive, reference, &problem);
    close_fd(&archive);
    eventfd_write(engine->cancel_fd, 1);
    pthread_join(receiver, NULL);
    if (!ok)
        error_move(error, export.error ? &export.error : &problem);
    error_clear(&export.error);
    return ok;
}

bool import_from_engine(struct job *job, const char *reference, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    auto_close int cancel_fd = eventfd(0, EFD_CLOEXEC);
    if (cancel_fd < 0)
        return fail_errno(error, "cannot make an eventfd");
    __attribute__((cleanup(engine_close))) struct engine engine = {.arena = &arena, .cancel_fd = cancel_fd};
    struct reference parts;
    return reference_parse(&arena, reference, &parts, error) && connect_to_engine(&engine, &job->caller, error) &&
           copy_image(job, &engine, reference, error);
}
