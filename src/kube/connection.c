#include "kube/connection.h"

#include "base/fd.h"
#include "base/sigpipe.h"
#include "base/text.h"

#include <arpa/inet.h>
#include <sys/mman.h>

#define CONNECT_TIMEOUT_SECONDS 10L

static bool append(const struct kube_connection *connection, struct curl_slist **list, const char *line)
{
    struct curl_slist *longer = connection->curl->slist_append(*list, line);
    *list = longer ? longer : *list;
    return longer != NULL;
}

bool kube_connection_add_header(struct kube_connection *connection, const char *line)
{
    return append(connection, &connection->headers, line);
}

/* Only newer builds of libcurl take PEM from memory, but all read a file. This one is never on a disk. */
static const char *pem_file(struct kube_connection *connection, const char *text, cordon_error **error)
{
    int fd = connection->pem_files[connection->pem_count++] = memfd_create("pem", MFD_CLOEXEC);
    if (fd >= 0 && fd_write_all(fd, text, strlen(text)))
        return arena_format(&connection->arena, "/proc/self/fd/%d", fd);
    error_set_errno(error, "cannot hand a certificate to libcurl");
    return NULL;
}

static bool set_tls(struct kube_connection *connection, const struct kube *kube, cordon_error **error)
{
    __auto_type set = connection->curl->easy_setopt;
    CURL *handle = connection->handle;
    const struct kube_credentials *credentials = &kube->credentials;
    if (kube->config.skips_verification)
        (void)(set(handle, CURLOPT_SSL_VERIFYPEER, 0L) || set(handle, CURLOPT_SSL_VERIFYHOST, 0L));
    const char *roots = caller_ca_bundle(&connection->arena, kube->choice.caller);
    /* If the cluster has its own CA, no other is trusted. Some builds of libcurl lack CAPATH, so that may fail. */
    if (kube->config.authority) {
        if (!(roots = pem_file(connection, kube->config.authority, error)))
            return false;
        set(handle, CURLOPT_CAPATH, NULL);
    }
    if (roots && set(handle, CURLOPT_CAINFO, roots))
        return false;
    if (!credentials->certificate.length)
        return true;
    const char *both = arena_format(&connection->arena, "%s\n%s\n", buffer_text(&credentials->certificate),
                                    buffer_text(&credentials->key));
    const char *file = pem_file(connection, both, error);
    /* With no password given, OpenSSL would ask the terminal for that of an encrypted key. */
    return file && !set(handle, CURLOPT_SSLCERT, file) && !set(handle, CURLOPT_SSLKEY, file) &&
           !set(handle, CURLOPT_KEYPASSWD, "");
}

static const char *either_variable(const struct caller *caller, const char *upper, const char *lower)
{
    const char *value = caller_variable(caller, upper);
    value = value && *value ? value : caller_variable(caller, lower);
    return value ? value : "";
}

/* Like kubectl, this takes proxy-url always, and the caller's variables except for this machine. */
static bool set_proxy(struct kube_connection *connection, const struct kube *kube, const char *host, bool has_tls)
{
    const struct caller *caller = kube->choice.caller;
    const char *proxy = has_tls ? either_variable(caller, "HTTPS_PROXY", "https_proxy")
                                : either_variable(caller, "HTTP_PROXY", "http_proxy");
    const char *exempt = either_variable(caller, "NO_PROXY", "no_proxy");
    /* With tls-server-name, libcurl looks in the list for that name and not for the host. */
    struct strings names = {0};
    strings_split(&connection->arena, &names, exempt, ", ");
    struct in_addr address;
    if (strings_contain(&names, host) || text_equal(host, "localhost") || text_equal(host, "[::1]") ||
        (inet_pton(AF_INET, host, &address) == 1 && ntohl(address.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET))
        proxy = "";
    __auto_type set = connection->curl->easy_setopt;
    return !set(connection->handle, CURLOPT_PROXY, kube->config.proxy ? kube->config.proxy : proxy) &&
           !set(connection->handle, CURLOPT_NOPROXY, kube->config.proxy ? "" : exempt) &&
           !set(connection->handle, CURLOPT_HTTPPROXYTUNNEL, 1L) &&
           !set(connection->handle, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
}

static const char *url_part(struct kube_connection *connection, CURLU *url, CURLUPart which)
{
    char *part = NULL;
    connection->curl->url_get(url, which, &part, CURLU_DEFAULT_PORT);
    const char *copy = arena_copy(&connection->arena, part ? part : "");
    connection->curl->free(part);
    return copy;
}

static bool set_address(struct kube_connection *connection, const struct kube *kube, const char *path,
                        cordon_error **error)
{
    const struct libcurl *curl = connection->curl;
    struct arena *arena = &connection->arena;
    CURLU *url = curl->url();
    if (!url)
        return false;
    bool is_valid = !curl->url_set(url, CURLUPART_URL, kube->config.server, 0);
    const char *scheme = url_part(connection, url, CURLUPART_SCHEME);
    const char *host = url_part(connection, url, CURLUPART_HOST);
    const char *port = url_part(connection, url, CURLUPART_PORT);
    const char *prefix = url_part(connection, url, CURLUPART_PATH);
    curl->url_cleanup(url);
    bool has_tls = text_equal(scheme, "https");
    if (!is_valid || !(has_tls || text_equal(scheme, "http")))
        return fail_with_hint(error, ERROR_INVALID, "write it as https://HOST:PORT",
                              "the server of %s, '%s', is not an HTTP or HTTPS address", kube->config.origin,
                              kube->config.server);

    /* libcurl checks the certificate against the URL's host, so that is the name, and the connection goes elsewhere. */
    const char *name = has_tls && kube->config.server_name ? kube->config.server_name : host;
    if (name != host && (!append(connection, &connection->connect_to, arena_format(arena, "::%s:%s", host, port)) ||
                         curl->easy_setopt(connection->handle, CURLOPT_CONNECT_TO, connection->connect_to)))
        return false;
    bool has_usual_port = text_equal(port, has_tls ? "443" : "80");
    connection->target = arena_format(arena, "%s%s", text_equal(prefix, "/") ? "" : prefix, path);
    return !curl->easy_setopt(connection->handle, CURLOPT_URL,
                              arena_format(arena, "%s://%s:%s%s", scheme, name, port, connection->target)) &&
           kube_connection_add_header(connection, has_usual_port ? arena_format(arena, "Host: %s", host)
                                                                 : arena_format(arena, "Host: %s:%s", host, port)) &&
           set_proxy(connection, kube, host, has_tls);
}

bool kube_connection_prepare(struct kube_connection *connection, const struct kube *kube, const char *path,
                             cordon_error **error)
{
    const struct libcurl *curl = connection->curl = kube->curl;
    __auto_type set = curl->easy_setopt;
    CURL *handle = connection->handle = curl->easy_init();
    connection->transfers = curl->multi_init();
    const struct buffer *token = &kube->credentials.token;
    bool ok =
        handle && connection->transfers && set_address(connection, kube, path, error) &&
        set_tls(connection, kube, error) && !set(handle, CURLOPT_NOSIGNAL, 1L) &&
        !set(handle, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1) && !set(handle, CURLOPT_TCP_KEEPALIVE, 1L) &&
        !set(handle, CURLOPT_PATH_AS_IS, 1L) && !set(handle, CURLOPT_CONNECTTIMEOUT, CONNECT_TIMEOUT_SECONDS) &&
        !set(handle, CURLOPT_ERRORBUFFER, connection->problem) &&
        kube_connection_add_header(connection, "User-Agent: cordon/" CORDON_VERSION) &&
        (!token->length || kube_connection_add_header(
                               connection, arena_format(&connection->arena, "Authorization: Bearer %s", token->bytes)));
    list_each (line, &kube->config.impersonation)
        ok = ok && kube_connection_add_header(connection, *line);
    return (ok && !connection->arena.failed) || fail_no_memory(error);
}

static void close_pem_files(struct kube_connection *connection)
{
    while (connection->pem_count > 0)
        close_fd(&connection->pem_files[--connection->pem_count]);
}

bool kube_connection_run(struct kube_connection *connection, const struct kube *kube, const struct kube_call *call,
                         int64_t deadline, cordon_error **error)
{
    const struct libcurl *curl = connection->curl;
    auto_sigpipe struct sigpipe_mask mask = sigpipe_block();
    int64_t abandon = NO_DEADLINE;
    int count = 0;
    if (curl->multi_add_handle(connection->transfers, connection->handle))
        return fail_no_memory(error);
    while (curl->multi_perform(connection->transfers, &count) == CURLM_OK && count > 0 && clock_now() < deadline) {
        struct curl_waitfd cancel = {abandon == NO_DEADLINE ? kube->cancel_fd : -1, CURL_WAIT_POLLIN, 0};
        if (curl->multi_poll(connection->transfers, &cancel, 1, deadline_timeout(earlier(deadline, abandon)), NULL))
            return fail(error, ERROR_SYSTEM, "cannot wait for the Kubernetes API server");
        if (cancel.revents)
            abandon = deadline_in(call->grace);
        if (clock_now() >= abandon)
            return fail(error, ERROR_CANCELLED, "cancelled while waiting to %s", call->purpose);
    }
    const CURLMsg *message = curl->multi_info_read(connection->transfers, &count);
    connection->result = message ? message->data.result : CURLE_OPERATION_TIMEDOUT;
    close_pem_files(connection);
    return true;
}

bool kube_connection_fail(const struct kube_connection *connection, const struct kube *kube, const char *purpose,
                          cordon_error **error)
{
    const struct kube_config *config = &kube->config;
    CURLcode result = connection->result;
    const char *cause = connection->problem[0] ? connection->problem : connection->curl->easy_strerror(result);
    if (result == CURLE_PEER_FAILED_VERIFICATION || result == CURLE_SSL_CACERT_BADFILE) {
        error_set(error, ERROR_DENIED,
                  "cannot %s: the certificate of the Kubernetes API server at %s is not trusted (%s)", purpose,
                  config->server, cause);
        error_hint(error, "check the certificate authority and tls-server-name of %s", config->origin);
    } else if (result == CURLE_SSL_CERTPROBLEM) {
        error_set(error, ERROR_INVALID, "cannot %s: the client certificate of %s cannot be used (%s)", purpose,
                  config->origin, cause);
        error_hint(error, "the key must belong to the certificate, and have no password");
    } else {
        error_set(error, ERROR_UNAVAILABLE, "cannot %s: the Kubernetes API server at %s does not answer (%s)", purpose,
                  config->server, cause);
        error_hint(error, "check that the cluster of %s is up, and that this machine can reach it", config->origin);
        error_mark_retryable(error);
    }
    return false;
}

void kube_connection_close(struct kube_connection *connection)
{
    const struct libcurl *curl = connection->curl;
    if (!curl)
        return;
    auto_sigpipe struct sigpipe_mask mask = sigpipe_block();
    if (connection->handle && connection->transfers)
        curl->multi_remove_handle(connection->transfers, connection->handle);
    curl->easy_cleanup(connection->handle);
    if (connection->transfers)
        curl->multi_cleanup(connection->transfers);
    curl->slist_free_all(connection->headers);
    curl->slist_free_all(connection->connect_to);
    close_pem_files(connection);
    arena_free(&connection->arena);
    *connection = (struct kube_connection){0};
}
