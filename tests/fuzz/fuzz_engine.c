/* Each part is the engine's reply to one request: a digit that chooses the status, and the body; or the raw bytes. */
#include "backend/docker/container.h"
#include "backend/docker/mount_table.h"
#include "backend/docker/traits.h"
#include "base/fd.h"
#include "tests/fuzz/fuzz.h"

#include <pthread.h>
#include <sys/socket.h>
#include <sys/un.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct parts replies;
static int listener = -1;

static void answer(int client)
{
    static const int statuses[] = {200, 201, 204, 404, 409, 500};
    struct parts reply = next_part(&replies);
    size_t choice = reply.length ? (size_t)(reply.bytes[0] - '0') : SIZE_MAX;
    if (choice < COUNT_OF(statuses))
        dprintf(client, "HTTP/1.1 %d X\r\nApi-Version: 1.41\r\n\r\n%.*s", statuses[choice], (int)reply.length - 1,
                reply.bytes + 1);
    else
        fd_write_all(client, reply.bytes, reply.length);
}

static void *serve(void *unused)
{
    for (int client; (client = accept(listener, NULL, NULL)) >= 0; close(client)) {
        char request[4096];
        pthread_mutex_lock(&lock);
        if (read(client, request, sizeof request) > 0)
            answer(client);
        pthread_mutex_unlock(&lock);
    }
    return unused;
}

static void start(void)
{
    static const struct sockaddr_un address = {AF_UNIX, "engine"};
    char host[PATH_MAX];
    pthread_t thread;
    listener = socket(AF_UNIX, SOCK_STREAM, 0);
    REQUIRE(text_format(host, sizeof host, "unix://%s/engine", scratch()) && setenv("DOCKER_HOST", host, 1) == 0);
    REQUIRE(bind(listener, (const struct sockaddr *)&address, sizeof address) == 0 && listen(listener, 8) == 0);
    REQUIRE(pthread_create(&thread, NULL, serve, NULL) == 0);
}

static void set_replies(const char *bytes, size_t length)
{
    pthread_mutex_lock(&lock);
    replies = (struct parts){bytes, length};
    pthread_mutex_unlock(&lock);
}

FUZZ(bytes, length)
{
    if (listener < 0)
        start();
    auto_arena struct arena arena = {0};
    auto_error cordon_error *error = NULL;
    mount_table_parse(&arena, arena_copy_bytes(&arena, bytes, length));
    set_replies(bytes, length);
    struct engine engine = {.arena = &arena, .cancel_fd = -1};
    const struct caller caller = caller_capture(&arena, NULL);
    if (address_find(&arena, &caller, &engine.address, &error) && engine_connect(&engine, &error)) {
        struct policy policy = {.image = "cordon-fuzz", .workspace = "/absent"};
        struct container container = {.engine = &engine, .name = "cordon-fuzz"};
        auto_json json_object *spec = json_object_new_object();
        traits_forget(&engine);
        traits_learn(&engine, &(struct traits){0}, &error);
        image_obtain(&engine, &policy, &(struct log){0}, &(struct image){0}, &error);
        container_create(&container, spec, NULL, &error);
        container_ran_out_of_memory(&container);
        container_remove(&container, &error);
    }
    engine_close(&engine);
    set_replies("", 0);
}
