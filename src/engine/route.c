#include "engine/route.h"

#include "base/clock.h"
#include "base/path.h"
#include "base/text.h"

#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>

#define ADDRESS_HINT "name an engine as unix:///var/run/docker.sock, tcp://HOST:2376 or ssh://USER@HOST"
#define HOST_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._"
#define STDERR_LIMIT 4096
#define DIAL_BACKLOG 16

struct endpoint {
    const char *user, *host, *port; /* an IPv6 host has no brackets */
    const char *socket;             /* its path on that host, or NULL */
};

static bool is_plain(const char *text, const char *characters)
{
    return text[0] && text[0] != '-' && !text[strspn(text, characters)];
}

/* [USER@]HOST[:PORT][/SOCKET]. The parts go to ssh and the remote shell, so none may look like an option or code. */
static bool split(struct arena *arena, const char *text, struct endpoint *endpoint)
{
    const char *at = strrchr(text, '@');
    if (at) {
        endpoint->user = arena_copy_bytes(arena, text, (size_t)(at - text));
        text = at + 1;
    }
    bool is_bracketed = text[0] == '[';
    text += is_bracketed;
    size_t length = strcspn(text, is_bracketed ? "]" : ":/");
    endpoint->host = arena_copy_bytes(arena, text, length);
    text += length;
    if (is_bracketed && *text++ != ']')
        return false;
    if (text[0] == ':') {
        length = strspn(++text, "0123456789");
        endpoint->port = arena_copy_bytes(arena, text, length);
        text += length;
        unsigned long port = strtoul(endpoint->port, NULL, 10);
        if (port == 0 || port > UINT16_MAX)
            return false;
    }
    endpoint->socket = text[0] && text[1] ? text : NULL;
    return (!text[0] || (text[0] == '/' && is_plain(text, HOST_CHARACTERS "/@+:,"))) &&
           (!at || is_plain(endpoint->user, HOST_CHARACTERS "@")) &&
           is_plain(endpoint->host, is_bracketed ? "0123456789abcdefABCDEF:." : HOST_CHARACTERS);
}

static const char *existing(struct arena *arena, const char *folder, const char *name)
{
    const char *path = arena_format(arena, "%s/%s", folder, name);
    return access(path, F_OK) == 0 || errno != ENOENT ? path : NULL;
}

static bool choose_tcp(struct arena *arena, const struct engine_address *address, const struct endpoint *endpoint,
                       struct route *route, cordon_error **error)
{
    const char *folder = address->tls_folder;
    route->has_tls = folder != NULL;
    const char *host = strchr(endpoint->host, ':') ? arena_format(arena, "[%s]", endpoint->host) : endpoint->host;
    const char *usual_port = folder ? "2376" : "2375";
    route->base = arena_format(arena, "%s://%s:%s", folder ? "https" : "http", host,
                               endpoint->port ? endpoint->port : usual_port);
    if (!folder)
        return true;
    route->authority = existing(arena, folder, "ca.pem");
    route->certificate = existing(arena, folder, "cert.pem");
    route->key = existing(arena, folder, "key.pem");
    return !route->certificate == !route->key ||
           fail_with_hint(error, ERROR_INVALID, "put both there, or set DOCKER_CERT_PATH",
                          "%s holds only one of cert.pem and key.pem", folder);
}

/* Not through PATH, which may lead into the workspace. */
static const char *find_ssh(const struct caller *caller)
{
    static const char *const places[] = {"/usr/bin/ssh", "/usr/local/bin/ssh", "/run/current-system/sw/bin/ssh"};
    const char *chosen = caller_variable(caller, "CORDON_SSH");
    if (chosen && chosen[0])
        return chosen[0] == '/' && access(chosen, X_OK) == 0 ? chosen : NULL;
    for (size_t i = 0; i < COUNT_OF(places); i++)
        if (access(places[i], X_OK) == 0)
            return places[i];
    return NULL;
}

static bool choose_ssh(struct arena *arena, const struct caller *caller, const struct endpoint *endpoint,
                       struct route *route, cordon_error **error)
{
    const char *program = find_ssh(caller);
    if (!program)
        return fail_with_hint(error, ERROR_NOT_FOUND,
                              "install OpenSSH's client, or set CORDON_SSH to its absolute path",
                              "an ssh:// engine needs the ssh program, which was not found");
    strings_add(arena, &route->ssh, program);
    strings_split(arena, &route->ssh, "-T -oBatchMode=yes -oConnectTimeout=30 -oServerAliveInterval=30", " ");
    if (endpoint->user)
        strings_add(arena, &route->ssh, arena_format(arena, "-l%s", endpoint->user));
    if (endpoint->port)
        strings_add(arena, &route->ssh, arena_format(arena, "-p%s", endpoint->port));
    strings_split(arena, &route->ssh, arena_format(arena, "-- %s docker", endpoint->host), " ");
    if (endpoint->socket)
        strings_split(arena, &route->ssh, arena_format(arena, "--host unix://%s", endpoint->socket), " ");
    strings_split(arena, &route->ssh, "system dial-stdio", " ");
    route->ssh_environment = caller->environment.items;
    route->base = "http://localhost";
    return arena_check(arena, error);
}

bool route_choose(struct arena *arena, const struct engine_address *address, struct route *route, cordon_error **error)
{
    if (!address->url)
        return fail_with_hint(error, ERROR_UNAVAILABLE, "install and start Docker or Podman, or set DOCKER_HOST",
                              "no Docker engine was found");
    const char *origin = address->origin ? address->origin : "the engine's address";
    const char *tcp = text_after(address->url, "tcp://");
    const char *ssh = text_after(address->url, "ssh://");
    struct endpoint endpoint = {0};
    if (tcp && split(arena, tcp, &endpoint) && !endpoint.user && !endpoint.socket)
        return choose_tcp(arena, address, &endpoint, route, error);
    if (ssh && split(arena, ssh, &endpoint))
        return choose_ssh(arena, address->caller, &endpoint, route, error);
    *route = (struct route){.base = "http://localhost", .socket = text_after(address->url, "unix://")};
    if (!route->socket || !route->socket[0])
        return fail_with_hint(error, ERROR_INVALID, ADDRESS_HINT, "%s is \"%s\", which is not an engine's address",
                              origin, address->url);
    if (strlen(route->socket) >= sizeof((struct sockaddr_un){0}).sun_path)
        return fail_with_hint(error, ERROR_INVALID, "name a shorter link to it",
                              "%s is too long for a socket's path: %s", origin, route->socket);
    return true;
}

/* Some releases of libcurl cannot take a socket that is connected already, so it connects to one of this process. */
static bool dial_listen(struct dial *dial, const struct libcurl *curl, CURL *handle, cordon_error **error)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct sockaddr *any = (struct sockaddr *)&address;
    auto_close int stderr_fd = memfd_create("ssh", MFD_CLOEXEC);
    auto_close int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (stderr_fd < 0 || listener < 0 || bind(listener, any, sizeof address.sun_family) != 0 ||
        listen(listener, DIAL_BACKLOG) != 0 || getsockname(listener, any, &(socklen_t){sizeof address}) != 0)
        return fail_errno(error, "cannot make the streams of ssh");
    *dial = (struct dial){true, NO_PROCESS, take_fd(&listener), take_fd(&stderr_fd)};
    return !curl->easy_setopt(handle, CURLOPT_ABSTRACT_UNIX_SOCKET, address.sun_path + 1) || fail_no_memory(error);
}

/* Anyone can connect to an abstract socket, so only this process's own connection is taken. */
bool dial_answer(struct dial *dial, const struct route *route, cordon_error **error)
{
    for (int i = 0; dial->is_used && dial->listener >= 0 && i <= DIAL_BACKLOG; i++) {
        struct ucred peer;
        auto_close int fd = accept4(dial->listener, NULL, NULL, SOCK_CLOEXEC);
        if (fd < 0)
            return errno == EAGAIN || fail_errno(error, "cannot make the streams of ssh");
        if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) != 0 || peer.pid != getpid())
            continue;
        close_fd(&dial->listener);
        const int fds[] = {fd, fd, dial->stderr_fd};
        return process_start_external(&dial->ssh, route->ssh.items, route->ssh_environment, fds, COUNT_OF(fds), error);
    }
    return true;
}

bool route_apply(const struct route *route, const struct libcurl *curl, CURL *handle, struct dial *dial,
                 cordon_error **error)
{
    __auto_type set = curl->easy_setopt;
    bool ok = !set(handle, CURLOPT_PROXY, "") && !set(handle, CURLOPT_NOSIGNAL, 1L) &&
              !set(handle, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    if (route->socket) {
        ok = ok && !set(handle, CURLOPT_UNIX_SOCKET_PATH, route->socket);
    } else if (route->ssh.count) {
        ok = ok && dial_listen(dial, curl, handle, error);
    } else {
        ok = ok && !set(handle, CURLOPT_TCP_KEEPALIVE, 1L);
    }
    /* If the engine has its own CA, no other is trusted. Some builds of libcurl lack CAPATH, so that may fail. */
    if (route->authority) {
        ok = ok && !set(handle, CURLOPT_CAINFO, route->authority);
        set(handle, CURLOPT_CAPATH, NULL);
    }
    if (route->certificate)
        ok = ok && !set(handle, CURLOPT_SSLCERT, route->certificate) && !set(handle, CURLOPT_SSLKEY, route->key);
    return ok || fail_no_memory(error);
}

const char *dial_error_line(const struct dial *dial, struct arena *arena)
{
    char said[STDERR_LIMIT];
    ssize_t length = dial->is_used ? pread(dial->stderr_fd, said, sizeof said - 1, 0) : 0;
    while (length > 0 && (said[length - 1] == '\n' || said[length - 1] == '\r'))
        length--;
    if (length <= 0)
        return NULL;
    said[length] = '\0';
    const char *last = strrchr(said, '\n');
    return arena_copy(arena, last ? last + 1 : said);
}

void dial_end(struct dial *dial)
{
    if (!dial->is_used)
        return;
    close_fd(&dial->listener);
    close_fd(&dial->stderr_fd);
    process_finish(&dial->ssh, clock_now());
    *dial = (struct dial){0};
}
