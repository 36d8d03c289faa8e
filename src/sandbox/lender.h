/* Lends a long-lived sandbox's stage to applies, on a thread of its own. storage/handover.h has the exchange. */
#pragma once

#include "base/error.h"

struct lender;
struct sandbox;

/* For an open sandbox. *lender stays NULL if it has no stage. */
bool lender_start(struct lender **lender, struct sandbox *sandbox, cordon_error **error);
/* Without the sandbox's lock. Accepts NULL. */
void lender_stop(struct lender *lender);
