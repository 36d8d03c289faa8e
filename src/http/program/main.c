/* cordon-serve. Its options arrive on a socket, as http/helper.h describes. */
#include "base/file_limit.h"
#include "base/interrupt.h"
#include "http/helper.h"
#include "http/program/ceiling.h"
#include "http/program/guest.h"
#include "http/program/listener.h"
#include "http/program/pause.h"
#include "http/program/settings.h"
#include "policy/transfer.h"
#include "report/report.h"

#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>

static struct fd_watch stop_watches[2];
static bool is_stopping;

static void tell_caller(const struct frame *frame)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    keeper_send(SERVER_CALLER_FD, frame, NULL);
    pthread_mutex_unlock(&lock);
}

static void pass_line(void *unused, cordon_log_level level, const char *message)
{
    (void)unused;
    auto_frame struct frame frame = keeper_frame(KEEPER_LOG);
    frame_add_number(&frame, level);
    frame_add_text(&frame, message);
    tell_caller(&frame);
}

static bool receive_settings(cordon_error **error)
{
    auto_frame struct frame frame = {0};
    struct strings options = {0};
    settings.config = cordon_config_new();
    if (!settings.config || !frame_receive(SERVER_CALLER_FD, &frame, FRAME_LIMIT, deadline_in(KEEPER_TIMEOUT)))
        return fail_errno(error, "the server got no configuration");
    file_limit_set((uint32_t)frame_number(&frame));
    cordon_raise_file_limit();
    frame_strings(&frame, &settings.arena, &options);
    if (!config_unpack(settings.config, &frame, error))
        return false;
    cordon_config_set_log(settings.config, pass_line, NULL);
    list_each (option, &options)
        if (!settings_apply(*option, error))
            return false;
    return settings_settle(error) && ceiling_settle(error) && settings_lock_state(error) &&
           arena_check(&settings.arena, error);
}

static void stop(void *unused, uint32_t events)
{
    (void)unused, (void)events;
    is_stopping = true;
    for (size_t i = 0; i < COUNT_OF(stop_watches); i++)
        watch_set(&stop_watches[i], 0);
    listener_close();
}

/* Before any thread starts, so that each inherits the mask. */
static bool watch_for_stop(cordon_error **error)
{
    stop_watches[0] = (struct fd_watch){interrupt_watch(), stop, .context = NULL};
    stop_watches[1] = (struct fd_watch){SERVER_CALLER_FD, stop, .context = NULL};
    return (watch_set(&stop_watches[0], EPOLLIN) && watch_set(&stop_watches[1], EPOLLRDHUP)) ||
           fail_errno(error, "cannot watch for signals");
}

static bool announce(const char *own_key, cordon_error **error)
{
    struct arena *arena = &settings.arena;
    const char *url = settings.tls_key ? arena_format(arena, "https://api.%s", settings.domain)
                                       : arena_format(arena, "http://%s:%u", settings.host, settings.port);
    url = shell_quote(arena, url);
    printf("export E2B_API_URL=%s\nexport E2B_SANDBOX_URL=%s\nexport E2B_DOMAIN=%s\n", url, url, settings.domain);
    if (own_key)
        printf("export E2B_API_KEY=%s\n", shell_quote(arena, own_key));
    return fflush(stdout) == 0 || fail_errno(error, "cannot say where the server listens");
}

/* One that is still opening is ended on a later turn. */
static void end_guests(void)
{
    for (struct guest *guest = TAILQ_FIRST(&guests), *next; guest; guest = next) {
        next = TAILQ_NEXT(guest, others);
        if (guest->state != GUEST_OPENING)
            guest_end(guest, "shutdown", NULL, NULL);
    }
}

static bool serve(cordon_error **error)
{
    const char *own_key = NULL;
    if (!events_open(error) || !watch_for_stop(error) || !jobs_open(error) || !receive_settings(error) ||
        !keys_load(&own_key, error) || !pause_restore(error) || !listener_open(error) || !ceiling_prove(error) ||
        !announce(own_key, error))
        return false;
    while (!is_stopping)
        events_step();
    for (end_guests(); !guests_are_gone() || !jobs_are_idle(); end_guests())
        events_step();
    return true;
}

int main(void)
{
    struct stat status;
    if (fstat(SERVER_CALLER_FD, &status) != 0 || !S_ISSOCK(status.st_mode)) {
        (void)fputs("cordon-serve is a helper of cordon; use 'cordon serve'\n", stderr);
        return EXIT_REFUSED;
    }
    (void)signal(SIGPIPE, SIG_IGN);
    (void)signal(SIGXFSZ, SIG_IGN);
#ifdef __GLIBC__
    mallopt(M_ARENA_MAX, 2);
#endif
    auto_error cordon_error *error = NULL;
    bool has_served = serve(&error);
    ceiling_close();
    auto_frame struct frame frame = keeper_frame(has_served ? KEEPER_DONE : KEEPER_FAILED);
    if (error)
        keeper_add_error(&frame, error);
    tell_caller(&frame);
    return has_served ? 0 : EXIT_REFUSED;
}
