#include "backend/kubernetes/pod_record.h"

#include "base/fd.h"
#include "base/path.h"
#include "base/places.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>

bool pod_record_take(struct pod_record *record, struct kube *kube, const char *name, cordon_error **error)
{
    const char *folder = place_make_state(kube->arena, kube->choice.caller, POD_RECORDS, error);
    if (!folder)
        return false;
    bool failed = false;
    auto_json json_object *content = json_object_new_object();
    json_put_number(&failed, content, "version", POD_RECORD_VERSION);
    json_put_text(&failed, content, "server", kube->config.server);
    json_put_text(&failed, content, "context", kube->config.context);
    json_put_text(&failed, content, "namespace", kube->config.namespace);
    json_put_text(&failed, content, "workspace", kube->choice.workspace);
    if (kube->choice.writable)
        json_put_strings(&failed, content, "writable", kube->choice.writable);
    const char *text = content && !failed ? json_text(content) : NULL;
    const char *path = path_join(kube->arena, folder, name);
    /* It gets its name only once it is whole and locked. */
    const char *draft = arena_format(kube->arena, "%s/.%s", folder, name);
    if (!text || !arena_check(kube->arena, error))
        return fail_no_memory(error);

    auto_close int fd = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0 || flock(fd, LOCK_EX | LOCK_NB) != 0 || dprintf(fd, "%s\n", text) < 0 || rename(draft, path) != 0) {
        error_set_errno(error, "cannot write %s", path);
        error_hint(error, "set XDG_STATE_HOME to a folder that you can write");
        unlink(draft);
        return false;
    }
    *record = (struct pod_record){path, take_fd(&fd)};
    return true;
}

void pod_record_release(struct pod_record *record, bool is_pod_gone)
{
    if (!record->path)
        return;
    if (is_pod_gone)
        unlink(record->path);
    close_fd(&record->fd);
    record->path = NULL;
}
