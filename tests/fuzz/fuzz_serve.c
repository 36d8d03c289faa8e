/* A request to the server from someone with no key: its method, target and headers, and then Connect frames. */
#include "http/e2b/connect.h"
#include "http/program/route.h"
#include "http/program/router.h"
#include "http/program/settings.h"
#include "tests/fuzz/fuzz.h"

FUZZ(bytes, length)
{
    static const char *const names[] = {"Host", "E2b-Sandbox-Id", "E2b-Sandbox-Port", "Authorization"};
    auto_arena struct arena arena = {0};
    struct parts rest = {bytes, length};
    const char *method = next_text(&arena, &rest);
    const char *target = next_text(&arena, &rest);
    settings.is_loopback = true;
    settings.domain = "sandboxes.test:7878";
    struct http_request *request = request_new(method, target, target);
    REQUIRE(request);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const char *value = next_text(&arena, &rest);
        if (value[0])
            request_add_header(request, names[i], value);
    }
    router_route(request);
    REQUIRE(!request->key && !request->guest);
    REQUIRE(!request->on_body || request->route->access == ACCESS_HANDLER);
    const char *user = connect_user(request);
    REQUIRE(!user || !strchr(user, ':'));

    bool is_bad = false;
    while (rest.length > 0 && !is_bad) {
        struct parts part = next_part(&rest);
        REQUIRE(buffer_append(&request->body, part.bytes, part.length));
        for (json_object *message; (message = connect_take(request, &is_bad)); json_object_put(message))
            REQUIRE(!is_bad && json_object_is_type(message, json_type_object));
    }
    request_close(request);
}
