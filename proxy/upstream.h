/* Carries exchanges to their servers with libcurl's multi interface, which keeps connections for reuse. */
#pragma once

#include "proxy/exchange.h"

bool upstream_start(cordon_error **error);
/* For an exchange whose route has addresses. */
void upstream_begin(struct exchange *exchange);
/* Call when there is more to upload, or room for more of the reply. */
void upstream_continue(struct exchange *exchange);
/* After the rules have changed: shuts the kept connections to hosts that they deny. */
void upstream_review(const struct network_policy *policy);
/* Drops the transfer, if there is one. Not from within one of libcurl's callbacks. */
void upstream_end(struct exchange *exchange);
/* When upstream_run is next due, if no event comes first. */
int64_t upstream_deadline(void);
/* After each iteration of the loop. */
void upstream_run(void);
