/* Hints for the walls that package managers meet. */
#pragma once

#include "report/report.h"

/* errors is the end of a failed command's output. True if it gave a hint. */
bool hint_apt(struct report *report, const char *errors);
/* For a cache that the image's variables put in its read-only root. */
void hint_image_cache(struct report *report, const char *errors);
