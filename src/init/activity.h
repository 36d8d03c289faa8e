/* What PID 1 does for the guard: it tells whether any process has run, and holds them all still. */
#pragma once

#include "init/init.h"

void activity_report(struct init *init, struct frame *request);
void activity_freeze(struct init *init, struct frame *request);
