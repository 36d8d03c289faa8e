#include "wire/reset.h"

#include <limits.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

/* A bridge's listener has a name. A socket pair has none, and its readers would take the reset byte for data. */
static bool came_from_bridge(int fd)
{
    struct sockaddr_un address = {0};
    socklen_t size = sizeof address;
    return getsockname(fd, (struct sockaddr *)&address, &size) == 0 && address.sun_family == AF_UNIX &&
           address.sun_path[0] == '/';
}

void reset_on_close(int fd)
{
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1}, sizeof(struct linger));
    if (!came_from_bridge(fd))
        return;
    /* The queue may be full. The kernel caps this, at twice the default or more. */
    setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){INT_MAX / 2}, sizeof(int));
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof fd)] = {0};
    struct iovec mark = {&(char){0}, 1};
    struct msghdr message = {
        .msg_iov = &mark, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    *header = (struct cmsghdr){.cmsg_len = CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(header), &fd, sizeof fd);
    sendmsg(fd, &message, MSG_NOSIGNAL | MSG_DONTWAIT);
}

/* A read ends with the byte that carries a descriptor. Given no room for that, the kernel closes it and says so. */
ssize_t read_until_reset(int fd, void *bytes, size_t size, bool *was_reset)
{
    struct msghdr message = {.msg_iov = &(struct iovec){bytes, size}, .msg_iovlen = 1};
    ssize_t count = recvmsg(fd, &message, 0);
    *was_reset = count > 0 && message.msg_flags & MSG_CTRUNC;
    return *was_reset ? count - 1 : count;
}
