/* This talks to systemd's private socket, as systemctl does, so it needs no bus daemon and no session bus. */
#include "backend/native/systemd.h"

#include "base/clock.h"
#include "base/library.h"
#include "base/text.h"

#include <sys/socket.h>
#include <sys/un.h>

#define MANAGER_PATH "/org/freedesktop/systemd1"
#define MANAGER_INTERFACE "org.freedesktop.systemd1.Manager"

struct bus;
struct message;

/* The part of sd-bus that is used, declared here so that building needs no header of systemd's. */
/* clang-format off */
#define SD_BUS_FUNCTIONS(each) \
    each(new, int, struct bus **) \
    each(set_fd, int, struct bus *, int, int) \
    each(start, int, struct bus *) \
    each(call_method_async, int, struct bus *, void *slot, const char *destination, const char *path, const char \
         *interface, const char *member, void *callback, void *context, const char *types, ...) \
    each(process, int, struct bus *, struct message **) \
    each(wait, int, struct bus *, uint64_t microseconds) \
    each(message_get_errno, int, struct message *) \
    each(message_is_signal, int, struct message *, const char *interface, const char *member) \
    each(message_read, int, struct message *, const char *types, ...) \
    each(message_unref, struct message *, struct message *) \
    each(close, void, struct bus *) \
    each(unref, struct bus *, struct bus *)
/* clang-format on */

struct sd_bus {
    SD_BUS_FUNCTIONS(LIBRARY_MEMBER)
};

bool systemd_is_running(void)
{
    return access("/run/systemd/system", F_OK) == 0;
}

static int connect_to_manager(cordon_error **error)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX, .sun_path = "/run/systemd/private"};
    if (geteuid() != 0)
        text_format(address.sun_path, sizeof address.sun_path, "/run/user/%u/systemd/private", geteuid());
    auto_close int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    struct ucred peer = {0};
    socklen_t size = sizeof peer;
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof address) != 0 ||
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) {
        error_set_errno(error, "cannot reach systemd at %s", address.sun_path);
        return -1;
    }
    /* To a systemd outside this pid namespace, our process ids name other processes. */
    if (peer.pid > 0 && peer.uid == geteuid())
        return take_fd(&fd);
    error_set(error, ERROR_UNAVAILABLE, "the systemd at %s is not this user's", address.sun_path);
    return -1;
}

static bool ends_job(const struct sd_bus *sd, struct message *message, const char *unit)
{
    if (sd->message_is_signal(message, MANAGER_INTERFACE, "JobRemoved") <= 0)
        return false;
    uint32_t id = 0;
    const char *job = NULL;
    const char *subject = NULL;
    return sd->message_read(message, "uos", &id, &job, &subject) > 0 && text_equal(subject, unit);
}

struct answer {
    const struct sd_bus *sd;
    int refusal; /* an errno */
};

static int note_refusal(struct message *reply, void *context, void *error)
{
    (void)error;
    struct answer *answer = context;
    answer->refusal = answer->sd->message_get_errno(reply);
    return 1;
}

/* systemd sends its signals to every private connection, with no subscription. */
static int run_job(const struct sd_bus *sd, struct bus *bus, const char *unit, pid_t pid, int64_t deadline)
{
    struct answer answer = {.sd = sd};
    int status = sd->start(bus);
    if (status >= 0)
        status = sd->call_method_async(bus, NULL, NULL, MANAGER_PATH, MANAGER_INTERFACE, "StartTransientUnit",
                                       note_refusal, &answer, "ssa(sv)a(sa(sv))", unit, "fail", 4, "Description", "s",
                                       "cordon sandbox", "PIDs", "au", 1, (uint32_t)pid, "Delegate", "b", 1,
                                       "CollectMode", "s", "inactive-or-failed", 0);
    while (status >= 0 && !answer.refusal) {
        int64_t left = deadline - clock_now();
        if (left <= 0)
            return -ETIMEDOUT;
        struct message *message = NULL;
        status = sd->process(bus, &message);
        if (message) {
            bool has_ended = ends_job(sd, message, unit);
            sd->message_unref(message);
            if (has_ended)
                return 0;
        } else if (status == 0) {
            status = sd->wait(bus, (uint64_t)left / 1000);
            status = status == -EINTR ? 0 : status;
        }
    }
    return answer.refusal ? -answer.refusal : status;
}

bool systemd_start_scope(const char *unit, pid_t pid, int64_t deadline, cordon_error **error)
{
    auto_close int fd = connect_to_manager(error);
    if (fd < 0)
        return false;
    struct sd_bus sd;
    if (!library_load("libsystemd.so.0", "sd_bus_", SD_BUS_FUNCTIONS(LIBRARY_NAME), &sd))
        return fail(error, ERROR_UNAVAILABLE, "cannot load libsystemd");
    struct bus *bus = NULL;
    if (sd.new(&bus) < 0)
        return fail_no_memory(error);
    int status = sd.set_fd(bus, fd, fd);
    if (status >= 0) {
        take_fd(&fd);
        status = run_job(&sd, bus, unit, pid, deadline);
    }
    sd.close(bus);
    sd.unref(bus);
    errno = -status;
    return status == 0 || fail_errno(error, "systemd did not start %s", unit);
}
