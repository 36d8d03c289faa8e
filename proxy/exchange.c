#include "proxy/exchange.h"

#include "proxy/bounds.h"
#include "proxy/loop.h"

#include <stdarg.h>
#include <stdio.h>

static bool has_work;

int connection_socket(struct MHD_Connection *connection)
{
    return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
}

void exchange_suspend(struct exchange *exchange)
{
    if (!exchange->is_suspended)
        MHD_suspend_connection(exchange->connection);
    exchange->is_suspended = true;
}

void exchange_wake(struct exchange *exchange)
{
    exchange->deadline = deadline_in(IDLE_TIMEOUT);
    if (!exchange->is_suspended)
        return;
    exchange->is_suspended = false;
    loop_watch(connection_socket(exchange->connection), 0, NULL, NULL);
    MHD_resume_connection(exchange->connection);
    has_work = true;
}

void exchanges_note_work(void)
{
    has_work = true;
}

bool exchanges_have_work(void)
{
    return has_work;
}

void exchanges_run(struct MHD_Daemon *http)
{
    has_work = false;
    MHD_run(http);
}

void exchange_fail(struct exchange *exchange, unsigned status, const char *format, ...)
{
    if (!exchange->failure) {
        va_list arguments;
        va_start(arguments, format);
        (void)vsnprintf(exchange->route.explanation, sizeof exchange->route.explanation, format, arguments);
        va_end(arguments);
        exchange->failure = status;
    }
    exchange->is_over = true;
    exchange_wake(exchange);
}
