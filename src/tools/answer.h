/* What explain and doctor return: the same facts as JSON and as text for a terminal. */
#pragma once

#include "base/buffer.h"
#include "base/json.h"

#define ANSWER_VERSION 1
#define ANSWER_COLUMNS 3

struct answer_row {
    const char *cells[ANSWER_COLUMNS]; /* NULL past the last */
};

struct answer_rows LIST_OF(struct answer_row);

/* Failure is sticky, and shows in answer_finish. */
struct answer_draft {
    struct arena arena;
    json_object *json;
    struct buffer text;
    struct answer_rows rows; /* of the table in progress */
    bool failed;
};

struct answer_draft answer_draft_new(void);
void answer_draft_free(struct answer_draft *draft);
#define auto_answer __attribute__((cleanup(answer_draft_free)))

/* Control characters in cells are escaped. The last two may be NULL. */
void answer_row(struct answer_draft *draft, const char *first, const char *second, const char *third);
/* Writes the rows added since the last table, aligned, and indented under the heading unless that is NULL. */
void answer_table(struct answer_draft *draft, const char *heading);
cordon_answer *answer_finish(struct answer_draft *draft, bool is_positive, cordon_error **error);
