/* cordon-image does what the store needs libraries or a user namespace for. image/call.h says how it is called. */
#include "base/clock.h"
#include "base/text.h"
#include "image/program/job.h"
#include "image/program/preview.h"
#include "image/program/workers.h"
#include "image/sweep.h"
#include "wire/frame.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>

static void send_frame(const struct frame *frame)
{
    if (!frame_send(IMAGE_FD_SOCKET, frame, NO_DEADLINE))
        _exit(1);
}

static void send_line(void *context, cordon_log_level level, const char *message)
{
    (void)context;
    auto_frame struct frame frame = frame_new(IMAGE_LOG, 0);
    frame_add_number(&frame, level);
    frame_add_text(&frame, message);
    send_frame(&frame);
}

static void send_progress(void *context, const char *subject, uint64_t done, uint64_t total, bool finished)
{
    (void)context;
    auto_frame struct frame frame = frame_new(IMAGE_PROGRESS, 0);
    frame_add_text(&frame, subject);
    frame_add_number(&frame, done);
    frame_add_number(&frame, total);
    frame_add_number(&frame, finished);
    send_frame(&frame);
}

static void send_answer(const struct unpacked *result, const cordon_error *error)
{
    auto_frame struct frame frame = frame_new(result ? IMAGE_DONE : IMAGE_FAILED, 0);
    if (result) {
        frame_add_text(&frame, result->diff_id);
        frame_add_number(&frame, result->size);
    } else {
        frame_add_number(&frame, error->code);
        frame_add_number(&frame, error->retryable);
        frame_add_number(&frame, (uint64_t)error->number);
        frame_add_text(&frame, error->message);
        frame_add_text(&frame, error->hint);
    }
    send_frame(&frame);
}

/* The words after the first are folders that the sandbox can write. */
static bool run_pull(struct job *job, char **words, cordon_error **error)
{
    job->is_own = text_equal(words[0], "own");
    job->is_pulled = true;
    for (char **folder = words + 1; *folder; folder++)
        strings_add(job->arena, &job->exposed, *folder);
    return arena_check(job->arena, error) && pull_from_registry(job, error);
}

static bool is_lacking(const cordon_error *error)
{
    return error->code == ERROR_NOT_FOUND || error->code == ERROR_UNAVAILABLE;
}

static bool run_copy(struct job *job, char **words, cordon_error **error)
{
    (void)words;
    auto_error cordon_error *cause = NULL;
    job->is_own = false;
    if (import_from_engine(job, job->name, &cause))
        return true;
    if (is_lacking(cause))
        return fail_with_hint(error, ERROR_NOT_FOUND, "pull or import it with `cordon image`, or pass --pull missing",
                              "the image %s is neither in the store nor in a local engine", job->name);
    error_move(error, &cause);
    return false;
}

static bool run_obtain(struct job *job, char **words, cordon_error **error)
{
    auto_error cordon_error *cause = NULL;
    if (run_copy(job, words, &cause))
        return true;
    if (is_lacking(cause))
        return run_pull(job, words, error);
    error_move(error, &cause);
    return false;
}

static bool run_import(struct job *job, char **words, cordon_error **error)
{
    struct stat status;
    return fstat(IMAGE_FD_DATA, &status) == 0 && S_ISDIR(status.st_mode)
               ? import_folder(job, IMAGE_FD_DATA, words[0], error)
               : import_archive(job, IMAGE_FD_DATA, words[0], error);
}

static bool run_import_engine(struct job *job, char **words, cordon_error **error)
{
    return import_from_engine(job, words[0], error);
}

static bool run_commit(struct job *job, char **words, cordon_error **error)
{
    return commit_image(job, words[0], words[1], IMAGE_FD_FOLDER, error);
}

static bool run_save(struct job *job, char **words, cordon_error **error)
{
    (void)words;
    return save_image(job, IMAGE_FD_DATA, error);
}

static bool run_preview(char **words, struct unpacked *result, cordon_error **error)
{
    return worker_preview(words, &(struct log){.callback = send_line}, &result->size, error);
}

/* A job's first word is the image's name, and its function gets the others. */
static const struct verb {
    const char *name;
    int word_count;
    bool (*job)(struct job *job, char **words, cordon_error **error);
    bool (*worker)(char **words, struct unpacked *result, cordon_error **error);
} verbs[] = {
    {"pull", 2, .job = run_pull},
    {"copy", 2, .job = run_copy},
    {"obtain", 2, .job = run_obtain},
    {"import", 2, .job = run_import},
    {"import-engine", 2, .job = run_import_engine},
    {"commit", 3, .job = run_commit},
    {"save", 1, .job = run_save},
    {"unpack", 4, .worker = worker_unpack},
    {"pack", 2, .worker = worker_pack},
    {"pack-host", 1, .worker = worker_pack_host},
    {"measure", 0, .worker = worker_measure},
    {"remove", 1, .worker = worker_remove},
    {"preview", 9, .worker = run_preview},
};

static bool run_job(const struct verb *verb, char **words, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    struct job job = {
        .arena = &arena,
        .caller = caller_capture(&arena, NULL),
        .log = {.callback = send_line, .progress = send_progress},
        .name = words[0],
        .is_own = true,
    };
    id_map_find(&arena, &job.id_map);
    bool is_done = image_store_open(&job.store, &arena, &job.caller, error) && verb->job(&job, words + 1, error);
    /* A name that moved may have left layers unused, and a killed pull may be what filled the disk. */
    size_t removed = 0;
    auto_error cordon_error *left_to_gc = NULL;
    if (job.store.folder >= 0 && verb->job != run_save)
        image_sweep(&job.store, &removed, &left_to_gc);
    image_store_close(&job.store);
    return is_done;
}

int main(int argc, char **argv)
{
    const struct verb *verb = NULL;
    for (size_t i = 0; argc > 1 && i < COUNT_OF(verbs); i++)
        if (text_equal(argv[1], verbs[i].name) && argc - 2 >= verbs[i].word_count)
            verb = &verbs[i];
    if (!verb || fcntl(IMAGE_FD_SOCKET, F_GETFD) < 0) {
        (void)fputs(IMAGE_PROGRAM " is part of cordon; see 'cordon image --help'\n", stderr);
        return 2;
    }
    for (int fd = IMAGE_FD_SOCKET; fd <= IMAGE_FD_FOLDER; fd++)
        fcntl(fd, F_SETFD, FD_CLOEXEC);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    (void)signal(SIGPIPE, SIG_IGN);
    (void)signal(SIGXFSZ, SIG_IGN);
    umask(022);

    auto_error cordon_error *error = NULL;
    struct unpacked result = {0};
    bool is_done = verb->job ? run_job(verb, argv + 2, &error) : verb->worker(argv + 2, &result, &error);
    if (!is_done)
        error_set(&error, ERROR_SYSTEM, IMAGE_PROGRAM " failed");
    send_answer(is_done ? &result : NULL, error);
    /* A confined worker could not run the exit handlers of libraries, nor a leak checker. */
    _exit(!is_done);
}
