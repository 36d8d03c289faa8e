#include "init/services.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/text.h"
#include "init/attributes.h"
#include "init/commands.h"
#include "init/dns_relay.h"
#include "init/low_ports.h"
#include "init/reply.h"

#include <arpa/inet.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

/* On loopback, only a server whose backlog is full makes a client wait. This covers one repeat of the attempt. */
#define CONNECT_TIMEOUT (1500 * MILLISECOND)

union socket_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

/* The address's size, or 0 if the text is no address. */
static socklen_t parse_address(const char *text, uint16_t port, union socket_address *address)
{
    *address = (union socket_address){.v4 = {.sin_family = AF_INET, .sin_port = htons(port)}};
    if (inet_pton(AF_INET, text, &address->v4.sin_addr) == 1)
        return sizeof address->v4;
    address->v6 = (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_port = htons(port)};
    errno = EINVAL;
    return inet_pton(AF_INET6, text, &address->v6.sin6_addr) == 1 ? sizeof address->v6 : 0;
}

static int bind_socket(const struct init *init, const char *text, uint16_t port, int type)
{
    union socket_address address;
    socklen_t size = parse_address(text, port, &address);
    if (!size)
        return -1;
    auto_close int fd = filter_socket(&init->filter, address.any.sa_family, type, 0);
    if (fd < 0 || low_ports_bind(&init->filter, fd, &address, size) != 0 ||
        (type == SOCK_STREAM && listen(fd, SOMAXCONN) != 0))
        return -1;
    /* A pod's resolv.conf is written before its wall is known, so it asks for TCP behind either. */
    if (type == SOCK_DGRAM && init->filter.pod_wall != POD_WALL_NONE && !dns_relay_start(init, fd))
        return -1;
    return take_fd(&fd);
}

/* Any account of the sandbox may connect. A socket is bound with its own mode, less the umask. */
static int bind_path(const struct init *init, const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    auto_close int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || !text_format(address.sun_path, sizeof address.sun_path, "%s", path))
        return -1;
    mode_t mask = umask(0111);
    bool is_bound = low_ports_bind(&init->filter, fd, &address, sizeof address) == 0;
    umask(mask);
    return is_bound && listen(fd, SOMAXCONN) == 0 ? take_fd(&fd) : -1;
}

static int connect_socket(const struct init *init, const char *text, uint16_t port)
{
    union socket_address address;
    socklen_t size = parse_address(text, port, &address);
    if (!size)
        return -1;
    auto_close int fd = filter_socket(&init->filter, address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK, 0);
    int problem = 0;
    if (fd < 0 || (connect(fd, &address.any, size) != 0 && errno != EINPROGRESS) ||
        !fd_wait(fd, POLLOUT, -1, deadline_in(CONNECT_TIMEOUT)) ||
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &problem, &(socklen_t){sizeof problem}) != 0)
        return -1;
    errno = problem;
    return problem ? -1 : take_fd(&fd);
}

/* A server that binds "localhost" may have either address. */
void service_connect(struct init *init, struct frame *request)
{
    const char *address = frame_text(request);
    uint16_t port = (uint16_t)frame_number(request);
    errno = EPROTO;
    auto_close int fd = frame_is_whole(request) ? connect_socket(init, address[0] ? address : "127.0.0.1", port) : -1;
    if (fd < 0 && errno == ECONNREFUSED && !address[0])
        fd = connect_socket(init, "::1", port);
    if (fd < 0) {
        reply_failure(init, request->id, errno, "cannot connect inside the sandbox");
        return;
    }
    auto_frame struct frame done = frame_new(MESSAGE_DONE, request->id);
    frame_add_fd(&done, fd);
    reply(init, &done);
}

void service_listen(struct init *init, struct frame *request)
{
    const char *address = frame_text(request);
    uint16_t port = (uint16_t)frame_number(request);
    int type = (int)frame_number(request);
    errno = EPROTO;
    auto_close int fd = !frame_is_whole(request) ? -1
                        : address[0] == '/'      ? bind_path(init, address)
                                                 : bind_socket(init, address, port, type);
    if (fd < 0) {
        reply_failure(init, request->id, errno, "cannot listen inside the sandbox");
        return;
    }
    auto_frame struct frame done = frame_new(MESSAGE_DONE, request->id);
    frame_add_fd(&done, fd);
    reply(init, &done);
}

void service_survey(struct init *init, struct frame *request)
{
    struct supervisor *supervisor = &init->supervisor;
    if (init->is_pid_1 && (init->has_helpers || commands_are_running(init)))
        supervisor_sample(supervisor);
    auto_frame struct frame done = frame_new(MESSAGE_DONE, request->id);
    frame_add_number(&done, (uint64_t)supervisor->cpu_time);
    frame_add_number(&done, supervisor->watch.peak);
    frame_add_number(&done, supervisor->watch.kills);
    frame_add_number(&done, supervisor->samples_at_pids_limit);
    reply(init, &done);
}

void service_read(struct init *init, struct frame *request)
{
    const char *path = frame_text(request);
    auto_buffer struct buffer content = BUFFER_UP_TO(LINK_READ_LIMIT);
    errno = EPROTO;
    if (!frame_is_whole(request) || !file_read(AT_FDCWD, path, &content)) {
        reply_failure(init, request->id, errno, path);
        return;
    }
    auto_frame struct frame done = frame_new(MESSAGE_DONE, request->id);
    frame_add_bytes(&done, content.bytes, content.length);
    reply(init, &done);
}

void service_write(struct init *init, struct frame *request)
{
    const char *path = frame_text(request);
    size_t length = 0;
    const char *bytes = frame_bytes(request, &length);
    errno = EPROTO;
    auto_close int fd = frame_is_whole(request) ? open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0444) : -1;
    if (fd < 0 || attributes_set_own_mode(&init->filter, fd, 0444) != 0 || !fd_write_all(fd, bytes, length)) {
        reply_failure(init, request->id, errno, path);
        return;
    }
    auto_frame struct frame done = frame_new(MESSAGE_DONE, request->id);
    reply(init, &done);
}
