#include "backend/kubernetes/files.h"

#include "backend/docker/confirm.h"
#include "backend/kubernetes/pod_status.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "kube/exec.h"
#include "storage/download.h"
#include "wire/store.h"

#include <poll.h>

#define CHUNK ((size_t)64 << 10)
#define ARRIVAL_LIMIT ((size_t)32 << 20)
#define LOOK_TIMEOUT (5 * SECOND)
#define STALL_TIMEOUT (60 * SECOND)

bool pod_files_prepare(struct pod_files *files, struct instance *instance, const struct plan *plan, const char *folder,
                       cordon_error **error)
{
    struct layout layout = {0};
    list_each (device, &plan->devices)
        return fail_with_hint(error, ERROR_UNSUPPORTED, "leave out that permission, or use a local backend",
                              "a pod cannot reach this machine's %s", device->source);
    if (!layout_make(instance->arena, plan, &(struct image){0}, folder, true, &layout, error))
        return false;
    list_each (mount, &layout.mounts) {
        if (mount->upper) {
            error_set(error, ERROR_UNSUPPORTED, "a pod cannot use a stage that is kept as an overlay");
            error_hint(error, "apply or discard it first, or name a new stage");
            error_set_cause(error, CAUSE_NO_OVERLAY);
            return false;
        }
        if (!text_equal(mount->target, INSIDE_INIT))
            list_add(instance->arena, &files->mounts, *mount);
    }
    files->upload = (struct upload){.arena = instance->arena,
                                    .plan = plan,
                                    .mounts = &files->mounts,
                                    .log = instance->log,
                                    .id = instance->id,
                                    .spool_folder = folder,
                                    .cancel_fd = instance->cancel_fd};
    files->archive = upload_pack(&files->upload, error);
    files->is_packed = files->archive >= 0;
    return files->is_packed && arena_check(instance->arena, error);
}

bool pod_files_confirm(const struct pod_files *files, struct link *link, cordon_error **error)
{
    struct spec spec = {.plan = files->upload.plan, .layout = &(struct layout){.mounts = files->mounts}};
    return confirm_mounts(files->upload.arena, link, &spec, error);
}

/* One exec in the store's container. */
struct transfer {
    const struct pod_files *files;
    int cancel_fd;
    int source, sink; /* for its stdin and stdout, or -1 */
    uint64_t limit;
    struct kube_exec exec;
    off_t sent;
    struct buffer arrived; /* the end of the output, which may be the trailer */
    uint64_t stored;
};

/* After a refusal to take more, the exec's stderr is still to come. */
static void send_some(struct transfer *transfer)
{
    char bytes[CHUNK];
    const struct carrier *carrier = &transfer->exec.carrier;
    ssize_t length = pread(transfer->source, bytes, sizeof bytes, transfer->sent);
    ssize_t count = length > 0 ? carrier->send(carrier->context, bytes, (size_t)length) : -1;
    if (count < 0)
        transfer->source = -1;
    else
        transfer->sent += count;
}

static bool store_arrived(struct transfer *transfer, cordon_error **error)
{
    struct buffer *arrived = &transfer->arrived;
    if (arrived->failed)
        return fail_no_memory(error);
    if (arrived->length <= STORE_TRAILER_LENGTH)
        return true;
    size_t length = arrived->length - STORE_TRAILER_LENGTH;
    transfer->stored += length;
    if (transfer->stored > transfer->limit)
        return fail(error, ERROR_EXCEEDED, "the pod sent more than %" PRIu64 " bytes", transfer->limit);
    if (!fd_write_all(transfer->sink, arrived->bytes, length))
        return fail_errno(error, "cannot keep the archive");
    buffer_consume(arrived, length);
    return true;
}

static bool is_whole(const struct transfer *transfer)
{
    char trailer[STORE_TRAILER_LENGTH + 1];
    text_format(trailer, sizeof trailer, STORE_TRAILER_FORMAT, transfer->stored);
    return transfer->arrived.length == STORE_TRAILER_LENGTH &&
           memcmp(transfer->arrived.bytes, trailer, STORE_TRAILER_LENGTH) == 0;
}

static bool fail_ended(struct kube_exec *exec, cordon_error **error)
{
    exec->stderr_text[strcspn(exec->stderr_text, "\n")] = '\0';
    if (exec->stderr_text[0] || exec->has_ended)
        return fail(error, ERROR_ENGINE, "%s", exec->stderr_text[0] ? exec->stderr_text : exec->message);
    error_set(error, ERROR_UNAVAILABLE, "the connection to the pod was cut");
    error_mark_retryable(error);
    return false;
}

static bool carry(struct transfer *transfer, cordon_error **error)
{
    const struct carrier *carrier = &transfer->exec.carrier;
    int64_t deadline = deadline_in(STALL_TIMEOUT);
    for (uint64_t moved = 0;;) {
        int outcome = carrier->receive(carrier->context, &transfer->arrived);
        if (!store_arrived(transfer, error))
            return false;
        if (is_whole(transfer))
            return true;
        if (outcome < 0)
            return fail_ended(&transfer->exec, error);
        if (transfer->source >= 0)
            send_some(transfer);
        if (moved != transfer->stored + (uint64_t)transfer->sent)
            deadline = deadline_in(STALL_TIMEOUT);
        moved = transfer->stored + (uint64_t)transfer->sent;
        struct pollfd watched[] = {{transfer->cancel_fd, POLLIN, 0},
                                   {carrier->in, POLLIN, 0},
                                   {transfer->source < 0 ? -1 : carrier->out, POLLOUT, 0}};
        poll(watched, COUNT_OF(watched), outcome > 0 ? 0 : deadline_timeout(deadline));
        if (watched[0].revents)
            return fail(error, ERROR_CANCELLED, "cancelled");
        if (clock_now() >= deadline)
            return fail(error, ERROR_UNAVAILABLE, "nothing has moved for %d s", (int)(STALL_TIMEOUT / SECOND));
    }
}

/* It has a connection and an arena of its own, so other threads may use the sandbox's meanwhile. */
static bool run_transfer(struct transfer *transfer, const char *mode, const char *part, cordon_error **error)
{
    const struct pod_files *files = transfer->files;
    auto_arena struct arena arena = {0};
    __attribute__((cleanup(kube_close))) struct kube kube = {.arena = &arena, .cancel_fd = transfer->cancel_fd};
    const char *argv[] = {files->init, mode, part, NULL};
    transfer->arrived = BUFFER_UP_TO(ARRIVAL_LIMIT);
    bool ok = kube_connect_like(&kube, files->kube, error) &&
              kube_exec_open(&transfer->exec, &kube, files->pod, STORE_CONTAINER, argv, error) &&
              carry(transfer, error);
    kube_exec_close(&transfer->exec);
    buffer_free(&transfer->arrived);
    return ok;
}

bool pod_files_upload(struct pod_files *files, const struct kube *kube, const char *pod, cordon_error **error)
{
    files->kube = kube;
    files->pod = pod;
    struct transfer transfer = {files, files->upload.cancel_fd, .source = files->archive, .sink = -1};
    files->is_open = run_transfer(&transfer, INIT_MODE_UNPACK, NULL, error);
    close_fd(&files->archive);
    if (files->is_open)
        return true;
    error_prefix(error, "cannot copy the files into the pod");
    error_hint(error, "the node needs room for them, and the API server must stay reachable");
    return false;
}

/* Nothing can read a volume once its containers have ended. */
static bool store_is_gone(const struct pod_files *files, int cancel_fd)
{
    auto_arena struct arena arena = {0};
    __attribute__((cleanup(kube_close))) struct kube kube = {.arena = &arena, .cancel_fd = cancel_fd};
    auto_json json_object *pod = NULL;
    auto_error cordon_error *problem = NULL;
    if (!kube_connect_like(&kube, files->kube, NULL))
        return false;
    if (!pod_fetch(&kube, files->pod, LOOK_TIMEOUT, &pod, &problem))
        return problem->code == ERROR_NOT_FOUND;
    json_object *statuses = json_get(json_get(pod, "status"), "containerStatuses");
    for (size_t i = 0; i < json_length(statuses); i++) {
        json_object *status = json_object_array_get_idx(statuses, i);
        if (text_equal(pod_text(status, "name"), STORE_CONTAINER) && json_get(json_get(status, "state"), "terminated"))
            return true;
    }
    return pod_has_finished(pod) || json_get(json_get(pod, "metadata"), "deletionTimestamp");
}

static bool fetch_archive(void *context, size_t part, int fd, uint64_t limit, cordon_error **error)
{
    struct transfer transfer = *(const struct transfer *)context;
    transfer.sink = fd;
    transfer.limit = limit;
    char number[32];
    text_format(number, sizeof number, "%zu", part);
    if (run_transfer(&transfer, INIT_MODE_PACK, number, error))
        return true;
    if (transfer.exec.status == 404 || store_is_gone(transfer.files, transfer.cancel_fd)) {
        /* The API server's own words, such as a 500 for a missing container, would only mislead. */
        error_clear(error);
        return fail_with_hint(error, ERROR_ENGINE, "the changes are lost with it", "the pod is gone");
    }
    error_hint(error, "the pod must keep running, and the API server must stay reachable");
    error_set_cause(error, CAUSE_NOT_SAVED);
    return false;
}

static bool download(struct pod_files *files, const char *target, int cancel_fd, cordon_error **error)
{
    return !files->is_open || download_changes(&files->upload, target, fetch_archive,
                                               &(struct transfer){files, cancel_fd, .source = -1}, error);
}

bool pod_files_download(struct pod_files *files, int cancel_fd, cordon_error **error)
{
    auto_error cordon_error *problem = NULL;
    bool ok = download(files, NULL, cancel_fd, &problem);
    files->is_open = problem && problem->cause == CAUSE_NOT_SAVED;
    error_move(error, &problem);
    return ok;
}

bool pod_files_update_stage(struct pod_files *files, int cancel_fd, cordon_error **error)
{
    return !files->is_open || download(files, files->upload.plan->workspace, cancel_fd, error);
}

void pod_files_close(struct pod_files *files)
{
    if (files->is_packed)
        close_fd(&files->archive);
    upload_free(&files->upload);
}
