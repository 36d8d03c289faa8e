/*
 * Drives src/kube. Usage: kube_client WORKSPACE CONTEXT NAMESPACE, then one of
 *   call        sends a request for each line "METHOD PATH [JSON]" of stdin, and prints the outcome as a line of JSON
 *   exec POD CONTAINER COMMAND...   carries stdin and stdout, and prints the ending to stderr
 *   yaml        prints stdin as JSON
 */
#include "base/fd.h"
#include "base/file.h"
#include "base/text.h"
#include "kube/exec.h"
#include "kube/yaml.h"

#include <poll.h>
#include <stdio.h>

static json_object *outcome_of(const cordon_error *error)
{
    bool failed = false;
    json_object *outcome = json_object_new_object();
    if (error) {
        json_put_text(&failed, outcome, "error", error->message);
        json_put_text(&failed, outcome, "hint", error->hint);
        json_put_bool(&failed, outcome, "retryable", error->retryable);
    }
    return outcome;
}

static bool print(FILE *to, json_object *value)
{
    return fprintf(to, "%s\n", json_text(value)) > 0 && fflush(to) == 0;
}

static bool take_two_events(void *context, json_object *event)
{
    json_object_array_add(context, json_object_get(event));
    return json_length(context) < 2;
}

static bool make_calls(struct kube *kube)
{
    for (char line[4096]; fgets(line, sizeof line, stdin);) {
        char *rest = line;
        auto_kube_call struct kube_call call = {.purpose = "ask", .method = strsep(&rest, " ")};
        call.path = strsep(&rest, " \n");
        auto_json json_object *body = json_parse(rest, strlen(rest));
        call.json = body;
        json_object *events = call.context = json_object_new_array();
        call.on_event = strstr(call.path, "watch=1") ? take_two_events : NULL;
        call.timeout = strstr(call.path, "hurry=1") ? SECOND / 2 : 0;
        auto_error cordon_error *error = NULL;
        if (kube_call(kube, &call, &error))
            kube_call_succeeded(&call, &error);
        bool failed = false;
        auto_json json_object *outcome = outcome_of(error);
        json_put_text(&failed, outcome, "namespace", kube->config.namespace);
        json_put(&failed, outcome, "reply", json_object_get(call.reply));
        json_put(&failed, outcome, "events", events);
        if (!print(stdout, outcome))
            return false;
    }
    return true;
}

static bool carry(struct kube *kube, char **argv, cordon_error **error)
{
    struct kube_exec exec = {0};
    auto_buffer struct buffer in = BUFFER_UP_TO((size_t)64 << 20);
    auto_buffer struct buffer out = in;
    if (!file_read_fd(0, &in) || !kube_exec_open(&exec, kube, argv[0], argv[1], (const char *const *)argv + 2, error))
        return false;
    size_t sent = 0;
    for (int more; (more = exec.carrier.receive(&exec, &out)) >= 0;) {
        ssize_t count = sent < in.length ? exec.carrier.send(&exec, in.bytes + sent, in.length - sent) : 0;
        sent += count > 0 ? (size_t)count : 0;
        if (!more && !fd_wait(exec.carrier.in, sent < in.length ? POLLIN | POLLOUT : POLLIN, -1, NO_DEADLINE))
            break;
    }
    kube_exec_close(&exec);
    bool failed = false;
    auto_json json_object *ending = json_object_new_object();
    json_put_bool(&failed, ending, "has_ended", exec.has_ended);
    json_put_number(&failed, ending, "exit_code", exec.exit_code);
    json_put_text(&failed, ending, "stderr", exec.stderr_text);
    json_put_text(&failed, ending, "message", exec.message);
    return fd_write_all(1, buffer_text(&out), out.length) && print(stderr, ending);
}

static bool convert(cordon_error **error)
{
    auto_buffer struct buffer in = BUFFER_UP_TO((size_t)64 << 20);
    auto_json json_object *value =
        file_read_fd(0, &in) ? yaml_parse("stdin", buffer_text(&in), in.length, error) : NULL;
    return value && print(stdout, value);
}

int main(int argc, char **argv)
{
    if (argc < 5)
        return 2;
    auto_arena struct arena arena = {0};
    auto_error cordon_error *error = NULL;
    const struct caller caller = caller_capture(&arena, NULL);
    struct kube kube = {.arena = &arena, .cancel_fd = -1, .choice = {&caller, argv[1], argv[2], argv[3], NULL, NULL}};
    bool ok = text_equal(argv[4], "yaml")
                  ? convert(&error)
                  : kube_connect(&kube, &error) && (argc > 7 ? carry(&kube, argv + 5, &error) : make_calls(&kube));
    kube_close(&kube);
    auto_json json_object *outcome = outcome_of(error);
    return ok ? 0 : print(stdout, outcome);
}
