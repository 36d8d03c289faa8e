/* MESSAGE_USAGE: what the processes use now, in all and beneath each exec helper. */
#pragma once

#include "init/init.h"

void usage_report(struct init *init, struct frame *request);
/* Sends the signal to every process below this one. */
void usage_signal_descendants(int signal_number);
