#include "tools/answer.h"

#include "base/text.h"

#define TEXT_LIMIT ((size_t)64 << 20)
/* A longer cell pushes its own row out of line, and no other. */
#define WIDEST_COLUMN 48

struct cordon_answer {
    char *text, *json;
    bool is_positive;
};

struct answer_draft answer_draft_new(void)
{
    struct answer_draft draft = {.json = json_object_new_object(), .text = BUFFER_UP_TO(TEXT_LIMIT)};
    draft.failed = !draft.json;
    json_put_number(&draft.failed, draft.json, "version", ANSWER_VERSION);
    return draft;
}

void answer_draft_free(struct answer_draft *draft)
{
    json_object_put(draft->json);
    buffer_free(&draft->text);
    arena_free(&draft->arena);
}

static const char *printable(struct arena *arena, const char *text)
{
    if (!text)
        return NULL;
    size_t size = strlen(text) * (sizeof "\\xNN" - 1) + sizeof "\\xNN";
    char *out = arena_alloc(arena, size);
    if (out)
        text_printable(out, size, text);
    return out ? out : "";
}

void answer_row(struct answer_draft *draft, const char *first, const char *second, const char *third)
{
    struct arena *arena = &draft->arena;
    struct answer_row row = {{printable(arena, first), printable(arena, second), printable(arena, third)}};
    list_add(arena, &draft->rows, row);
}

static bool is_last(const struct answer_row *row, size_t column)
{
    return column + 1 == ANSWER_COLUMNS || !row->cells[column + 1];
}

void answer_table(struct answer_draft *draft, const char *heading)
{
    size_t widths[ANSWER_COLUMNS] = {0};
    list_each (row, &draft->rows) {
        for (size_t i = 0; !is_last(row, i); i++) {
            size_t width = strlen(row->cells[i]);
            if (width > widths[i] && width <= WIDEST_COLUMN)
                widths[i] = width;
        }
    }
    if (draft->rows.count && draft->text.length)
        buffer_append_text(&draft->text, "\n");
    if (draft->rows.count && heading)
        buffer_format(&draft->text, "%s\n", heading);
    list_each (row, &draft->rows) {
        buffer_append_text(&draft->text, heading ? "  " : "");
        size_t i = 0;
        for (; !is_last(row, i); i++)
            buffer_format(&draft->text, "%-*s  ", (int)widths[i], row->cells[i]);
        buffer_format(&draft->text, "%s\n", row->cells[i]);
    }
    draft->rows = (struct answer_rows){0};
}

cordon_answer *answer_finish(struct answer_draft *draft, bool is_positive, cordon_error **error)
{
    const char *json = draft->failed || draft->text.failed || draft->arena.failed ? NULL : json_text(draft->json);
    cordon_answer *answer = json ? malloc(sizeof *answer) : NULL;
    if (answer) {
        *answer = (cordon_answer){strdup(buffer_text(&draft->text)), strdup(json), is_positive};
        if (answer->text && answer->json)
            return answer;
    }
    cordon_answer_free(answer);
    error_set_no_memory(error);
    return NULL;
}

const char *cordon_answer_text(const cordon_answer *answer)
{
    return answer->text;
}

const char *cordon_answer_json(const cordon_answer *answer)
{
    return answer->json;
}

bool cordon_answer_is_positive(const cordon_answer *answer)
{
    return answer->is_positive;
}

void cordon_answer_free(cordon_answer *answer)
{
    if (!answer)
        return;
    free(answer->text);
    free(answer->json);
    free(answer);
}
