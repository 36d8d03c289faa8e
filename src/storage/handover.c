#include "storage/handover.h"

#include "base/fd.h"
#include "base/text.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#define ANSWER_LIMIT 4096
#define BACKLOG 16

/* The folder's own path may be too long for an address. */
static struct sockaddr_un address_of(const struct store *store, const char *name)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    text_format(address.sun_path, sizeof address.sun_path, "/proc/thread-self/fd/%d/%s", store->folder, name);
    return address;
}

int handover_listen(const struct store *store, const char *name)
{
    struct sockaddr_un address = address_of(store, name);
    unlinkat(store->folder, name, 0);
    auto_close int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    bool listens = fd >= 0 && bind(fd, (struct sockaddr *)&address, sizeof address) == 0 && listen(fd, BACKLOG) == 0;
    return listens ? take_fd(&fd) : -1;
}

void handover_answer(int connection, const cordon_error *problem)
{
    char answer[ANSWER_LIMIT] = "+";
    if (problem)
        text_format(answer, sizeof answer, "-%.*s", ANSWER_LIMIT - 2, problem->message);
    send(connection, answer, strlen(answer), MSG_NOSIGNAL | MSG_DONTWAIT);
}

int handover_connect(const struct store *store, const char *name)
{
    struct sockaddr_un address = address_of(store, name);
    auto_close int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    return fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof address) == 0 ? take_fd(&fd) : -1;
}

bool handover_await(int connection, cordon_error **error)
{
    char answer[ANSWER_LIMIT] = "";
    if (!fd_wait(connection, POLLIN, -1, deadline_in(HANDOVER_TIMEOUT)) ||
        recv(connection, answer, sizeof answer - 1, 0) <= 0)
        return fail_with_hint(error, ERROR_UNAVAILABLE, "try again", "the sandbox that holds the stage gave no answer");
    return answer[0] == '+' ||
           fail_with_hint(error, ERROR_UNAVAILABLE, "stop that sandbox, and then try again", "%s", answer + 1);
}

bool handover_return(int connection, cordon_error **error)
{
    shutdown(connection, SHUT_WR);
    return handover_await(connection, error);
}
