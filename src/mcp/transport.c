#include "mcp/transport.h"

#include "base/text.h"
#include "base/thread.h"

#include <stdarg.h>
#include <stdio.h>

void mcp_exchange_fail(struct mcp_exchange *exchange, enum mcp_outcome outcome, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(exchange->cause, sizeof exchange->cause, format, arguments);
    va_end(arguments);
    exchange->outcome = outcome;
}

bool mcp_exchange_may_wait(struct mcp_exchange *exchange)
{
    if (clock_now() >= exchange->deadline)
        mcp_exchange_fail(exchange, MCP_TIMED_OUT, "did not answer in time");
    else if (exchange->is_abandoned && exchange->is_abandoned(exchange->context))
        mcp_exchange_fail(exchange, MCP_ABANDONED, "had not answered when the program ended");
    else
        return true;
    return false;
}

void mcp_exchange_wait(const struct mcp_exchange *exchange, pthread_cond_t *changed, pthread_mutex_t *lock)
{
    int64_t until = earlier(exchange->deadline, deadline_in(MCP_ABANDON_CHECK));
    condition_wait_until(changed, lock, until);
}

json_object *mcp_reply_to(const struct mcp_message *request)
{
    bool failed = false;
    bool is_ping = text_equal(request->method, "ping");
    auto_json json_object *reply = is_ping ? mcp_new_response(&failed, request->id)
                                           : mcp_new_error(&failed, request->id, MCP_METHOD_NOT_FOUND, "not offered");
    if (is_ping)
        json_put_object(&failed, reply, "result");
    return failed ? NULL : take(reply);
}
