#include "init/confine.h"

#include "base/file.h"
#include "base/landlock.h"

#include <fcntl.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include "init/attributes.h"
#include "init/pod_network.h"
#include "init/reply.h"
#include "init/stream.h"

#define READ_RIGHTS (RIGHT_EXECUTE | RIGHT_READ_FILE | RIGHT_READ_FOLDER)
#define FILE_RIGHTS (RIGHT_EXECUTE | RIGHT_READ_FILE | RIGHT_WRITE_FILE | RIGHT_TRUNCATE)
/* Sockets that were made inside the sandbox need no right. */
#define NEVER_GRANTED (RIGHT_RESOLVE_UNIX | RIGHT_MAKE_BLOCK_DEVICE | RIGHT_MAKE_CHARACTER_DEVICE)

bool confine_become_pid_1(struct init *init, cordon_error **error)
{
    init->is_pid_1 = getpid() == 1;
    if (!init->is_pid_1)
        return fail(error, ERROR_UNSUPPORTED, "cordon-init is not PID 1 of the sandbox");
    init->oom_score = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
    return true;
}

void confine_set_oom_score(const struct init *init, const char *score)
{
    if (init->oom_score >= 0 && pwrite(init->oom_score, score, strlen(score), 0) < 0)
        errno = 0;
}

/* Last, because a change of uid can make a process dumpable again. */
static bool give_up_privileges(const struct users *users, cordon_error **error)
{
    /*
     * sudo needs new privileges. Only the image's root honours setuid, only for the sandbox's ids, and the bounding
     * set holds them to ROOT_CAPABILITIES.
     */
    return (prctl(PR_SET_DUMPABLE, 0) == 0 && (users->has_many_ids || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0)) ||
           fail_errno(error, "cannot give up privileges");
}

/* Without no-new-privileges, Landlock and seccomp ask for a capability, so the others go only now. */
static bool confine_root(struct init *init, const struct strings *scratch, cordon_error **error)
{
    if (!init->users.has_root)
        return true;
    attributes_note_private(&init->filter, scratch);
    return (init->users.has_many_ids || filter_fake_ids(error)) &&
           (user_settle_capabilities() || fail_errno(error, "cannot drop capabilities"));
}

/* A path that cannot be opened goes without its rights, which errs on the safe side. */
static bool grant(int ruleset, const char *path, uint64_t rights)
{
    auto_close int fd = open(path, O_PATH | O_CLOEXEC);
    if (fd < 0)
        return true;
    return landlock_grant(ruleset, fd, rights) == 0 ||
           (errno == EINVAL && landlock_grant(ruleset, fd, rights & FILE_RIGHTS) == 0);
}

/* Repeats what the mounts say, in case a path or a descriptor ever leads past them. */
static bool apply_landlock(uint64_t flags, const struct strings *writable, cordon_error **error)
{
    int version = landlock_version();
    struct landlock_ruleset handled = {
        .file_rights = RIGHTS_OF_VERSION_2 | (version >= 3 ? RIGHT_TRUNCATE : 0U) |
                       (flags & CONFINE_SOCKETS ? RIGHT_RESOLVE_UNIX : 0U),
        .scopes = version >= 6 ? SCOPE_ABSTRACT_SOCKETS | SCOPE_SIGNALS : 0,
    };
    auto_close int ruleset = landlock_ruleset_new(handled);
    bool granted = ruleset >= 0 && grant(ruleset, "/", READ_RIGHTS);
    list_each (path, writable)
        granted = granted && grant(ruleset, *path, handled.file_rights & ~(uint64_t)NEVER_GRANTED);
    return (granted && landlock_enforce(ruleset) == 0) || fail_errno(error, "cannot apply Landlock");
}

/* An image may name a working directory that no layer holds. A failure shows when a command cannot enter it. */
static void make_working_directory(const char *path)
{
    mode_t mask = umask(0);
    folder_make(AT_FDCWD, path, 0755);
    umask(mask);
}

static enum filter_kind filter_kind_of(uint64_t flags)
{
    return flags & CONFINE_ALLOW_NESTED       ? FILTER_NESTED
           : flags & CONFINE_ALLOW_NAMESPACES ? FILTER_NAMESPACES
                                              : FILTER_USUAL;
}

void confine_self(struct init *init, struct frame *request)
{
    auto_arena struct arena arena = {0};
    auto_error cordon_error *error = NULL;
    uint64_t flags = frame_number(request);
    struct strings writable = {0};
    frame_strings(request, &arena, &writable);
    struct supervisor *supervisor = &init->supervisor;
    struct strings scratch = {0};
    frame_strings(request, &arena, &scratch);
    list_each (path, &scratch)
        strings_add(&supervisor->arena, &supervisor->watch.scratch, *path);
    supervisor->helpers = init->helpers;
    supervisor->helper_slots = COUNT_OF(init->helpers);
    supervisor->memory = frame_number(request);
    supervisor->pids = frame_number(request);
    supervisor->millicpus = frame_number(request);
    const char *directory = frame_text(request);
    if (!frame_is_whole(request) || arena.failed || supervisor->arena.failed || !init->is_pid_1) {
        supervisor->memory = supervisor->pids = supervisor->millicpus = 0;
        reply_failure(init, request->id, EPROTO, "cannot read the walls");
        return;
    }
    if (directory[0])
        make_working_directory(directory);
    if (!give_up_privileges(&init->users, &error) || !supervisor_start(supervisor, &error) ||
        ((flags & CONFINE_LANDLOCK) && !apply_landlock(flags, &writable, &error)) ||
        !filter_install(&init->filter, filter_kind_of(flags), init->users.has_root, &error) ||
        !confine_root(init, &scratch, &error) || !pod_network_check(init, &error)) {
        reply_refusal(init, request->id, error);
        return;
    }
    init->is_confined = true;
    init->is_supervised = supervisor_is_needed(supervisor);
    auto_frame struct frame done = frame_new(MESSAGE_DONE, request->id);
    frame_add_number(&done, init->filter.pod_wall);
    if (init->has_stream)
        stream_restart_thread(init, &done);
    else
        reply(init, &done);
}
