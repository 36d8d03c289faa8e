/* What a running sandbox and its commands use now. */
#include "backend/link_usage.h"
#include "base/clock.h"
#include "sandbox/exec.h"
#include "sandbox/long_lived.h"

#include <sys/param.h>

#define LIST_VERSION 1
/* Of each command's arguments, so that the longest list fits in a frame. */
#define COMMAND_TEXT_LIMIT 2048
#define COMMAND_WORD_LIMIT 128

static void put_totals(struct sandbox *sandbox, const struct live_usage *whole, bool *failed, json_object *object)
{
    const struct usage *counted = &sandbox->report.usage;
    struct usage *shown = &sandbox->shown_usage;
    /* Without a cgroup, a reading falls when a process ends that nobody waits for. */
    shown->cpu_time = MAX(shown->cpu_time, MAX(counted->cpu_time, whole->cpu_time));
    shown->peak_memory = MAX(shown->peak_memory, MAX(counted->peak_memory, whole->memory));
    json_put_number(failed, object, "memory_bytes", (int64_t)whole->memory);
    json_put_number(failed, object, "peak_memory_bytes", (int64_t)shown->peak_memory);
    json_put_number(failed, object, "memory_limit_bytes", (int64_t)sandbox->plan.limits.memory);
    json_put_milliseconds(failed, object, "cpu_ms", shown->cpu_time);
    json_put_milliseconds(failed, object, "elapsed_ms", clock_now() - sandbox->report.started_at);
    json_put_number(failed, object, "process_count", (int64_t)whole->processes);
    json_put_number(failed, object, "sent_bytes", sandbox->report.traffic.sent);
    json_put_number(failed, object, "received_bytes", sandbox->report.traffic.received);
}

static void put_command(const struct strings *argv, bool *failed, json_object *entry)
{
    json_object *words = json_put_array(failed, entry, "command");
    size_t room = COMMAND_TEXT_LIMIT;
    for (size_t i = 0; i < argv->count && i < COMMAND_WORD_LIMIT && room > 0; i++) {
        size_t length = strnlen(argv->items[i], room);
        json_put_bytes(failed, words, NULL, argv->items[i], length);
        room -= length;
    }
}

static json_object *put_entry(const struct process_tag *tag, const cordon_request *request, int64_t ended_at,
                              bool *failed, json_object *list)
{
    json_object *entry = json_put_object(failed, list, NULL);
    json_put_number(failed, entry, "id", (int64_t)tag->id);
    put_command(&request->argv, failed, entry);
    json_put_bool(failed, entry, "detached", request->is_detached);
    json_put_text(failed, entry, "started", tag->started);
    json_put_milliseconds(failed, entry, "elapsed_ms", (ended_at ? ended_at : clock_now()) - tag->started_at);
    return entry;
}

static void put_running(const struct sandbox *sandbox, const struct process_tag *tag, const struct live_usages *usages,
                        bool *failed, json_object *entry)
{
    struct live_usage usage = {0};
    list_each (each, usages)
        if (each->helper && each->helper == tag->helper.pid)
            usage = *each;
    json_put_text(failed, entry, "state", sandbox->state == SANDBOX_PAUSED ? "paused" : "running");
    json_put_number(failed, entry, "memory_bytes", (int64_t)usage.memory);
    json_put_milliseconds(failed, entry, "cpu_ms", MAX(usage.cpu_time - tag->helper.cpu_time, 0));
    json_put_number(failed, entry, "process_count", (int64_t)usage.processes);
}

static void put_ended(const struct detached *process, bool *failed, json_object *entry)
{
    const cordon_result *result = process->result;
    json_put_text(failed, entry, "state", "ended");
    json_put_text(failed, entry, "outcome", result ? cordon_result_outcome(result) : outcome_name(OUTCOME_FAILED));
    json_put_number(failed, entry, "exit_code", result ? cordon_result_exit_code(result) : EXIT_REFUSED);
}

static int compare_ids(const void *a, const void *b)
{
    int64_t first = json_get_number(*(json_object *const *)a, "id");
    int64_t second = json_get_number(*(json_object *const *)b, "id");
    return (first > second) - (first < second);
}

static void put_list(struct sandbox *sandbox, const struct live_usages *usages, bool *failed, json_object *list)
{
    for (const struct exec *exec = sandbox->execs; exec; exec = exec->next)
        if (!exec->request->is_detached && exec->tag.id)
            put_running(sandbox, &exec->tag, usages, failed, put_entry(&exec->tag, exec->request, 0, failed, list));
    pthread_mutex_lock(&sandbox->processes.lock);
    for (const struct detached *process = sandbox->processes.first; process; process = process->next) {
        json_object *entry = put_entry(&process->tag, process->request, process->ended_at, failed, list);
        if (process->ended_at)
            put_ended(process, failed, entry);
        else
            put_running(sandbox, &process->tag, usages, failed, entry);
        json_put_number(failed, entry, "output_bytes", (int64_t)process->output->end);
    }
    pthread_mutex_unlock(&sandbox->processes.lock);
    if (!*failed)
        json_object_array_sort(list, compare_ids);
}

bool processes_describe(cordon_sandbox *handle, bool with_list, struct frame *answer, cordon_error **error)
{
    struct sandbox *sandbox = sandbox_of(handle);
    auto_arena struct arena arena = {0};
    auto_json json_object *document = json_object_new_object();
    bool failed = !document;
    struct live_usages usages = {0};
    pthread_mutex_lock(&sandbox->lock);
    sandbox_catch_up(sandbox);
    bool is_measured =
        sandbox_check(sandbox, 0, error) && link_read_usage(&sandbox->instance.link, &arena, &usages, error);
    if (is_measured) {
        sandbox_measure(sandbox);
        json_put_number(&failed, document, "version", LIST_VERSION);
        put_totals(sandbox, &usages.items[0], &failed,
                   with_list ? json_put_object(&failed, document, "usage") : document);
        if (with_list)
            put_list(sandbox, &usages, &failed, json_put_array(&failed, document, "processes"));
    }
    pthread_mutex_unlock(&sandbox->lock);
    const char *text = is_measured && !failed ? json_text(document) : NULL;
    if (text)
        frame_add_text(answer, text);
    return text || fail_no_memory(error);
}
