#include "http/program/startup.h"

#include "http/program/settings.h"

struct startup {
    struct task task;
    struct guest *guest;
    guest_callback *on_open;
    void *context;
    bool is_resuming;
};

cordon_request *startup_request(const struct guest_template *template, bool shows_output)
{
    const char *words[] = {template->start_command ? template->start_command : ":",
                           template->ready_command ? template->ready_command : ":", shows_output ? "shown" : ""};
    cordon_request *request =
        task_request("start", template, false, &(struct strings){words, .count = COUNT_OF(words)});
    if (request)
        cordon_request_set_timeout(request, READY_SECONDS);
    return request;
}

static void finish(void *context, const cordon_result *result, const cordon_error *cause)
{
    auto_free struct startup *startup = context;
    auto_error cordon_error *error = NULL;
    struct guest *guest = startup->guest;
    bool is_ready = (result || startup->is_resuming) && guest->state != GUEST_ENDED;
    if (startup->is_resuming)
        log_error(settings.log, cause);
    if (!is_ready)
        error_set(&error, ERROR_INVALID, "the template's start or ready command failed: %s",
                  cause ? cause->message : "the sandbox has ended");
    if (!is_ready && guest->state != GUEST_ENDED)
        guest_end(guest, "refused", NULL, NULL);
    startup->on_open(startup->context, is_ready ? guest : NULL, error);
    guest_release(guest);
}

static void run_commands(void *context, struct guest *guest, const cordon_error *error)
{
    struct startup *startup = context;
    if (guest) {
        startup->guest = guest_hold(guest);
        task_start(&startup->task, guest, startup_request(&guest->spec.template, false));
    } else {
        startup->on_open(startup->context, NULL, error);
        free(startup);
    }
}

struct guest *guest_start(const struct key *owner, const struct guest_spec *spec, guest_callback *on_open,
                          void *context)
{
    if (!spec->template.start_command && !spec->template.ready_command)
        return guest_open(owner, spec, on_open, context);
    struct startup *startup = malloc(sizeof *startup);
    if (!startup) {
        auto_error cordon_error *error = NULL;
        error_set_no_memory(&error);
        on_open(context, NULL, error);
        return NULL;
    }
    *startup = (struct startup){.task = {finish, .context = startup}, .on_open = on_open, .context = context};
    startup->is_resuming = spec->predecessor;
    return guest_open(owner, spec, run_commands, startup);
}
