#include "code/settings.h"

#include "base/clock.h"
#include "base/units.h"
#include "policy/nearest.h"
#include "policy/values.h"

#include <inttypes.h>

#define ENVELOPE_ROOM MEBIBYTE
#define LARGEST (128 * MEBIBYTE)
#define DAY_MS UINT64_C(86400000)
#define ROW(name) #name, offsetof(struct code_settings, name)

static const struct row {
    const char *name;
    size_t offset;
    uint64_t usual, least, most;
} rows[] = {
    {ROW(timeout_ms), 5000, 1, DAY_MS},
    {ROW(max_heap_size), 64 * MEBIBYTE, 8 * MEBIBYTE, 64 * GIBIBYTE},
    {ROW(max_tool_calls), 50, 0, 1000000},
    {ROW(max_parallel), 8, 1, 64},
    {ROW(max_code_size), 64 * KIBIBYTE, 1, LARGEST},
    {ROW(max_tool_call_args_size), MEBIBYTE, 2, LARGEST},
    {ROW(max_output_size), MEBIBYTE, 1, LARGEST},
    {ROW(max_resource_size), 64 * MEBIBYTE, 1, LARGEST},
    {ROW(max_ipc_message_size), 0, 4 * KIBIBYTE, LARGEST + ENVELOPE_ROOM},
    {ROW(pool_min), 2, 0, 64},
    {ROW(pool_max), 8, 1, 64},
    {ROW(pool_idle_ms), 60000, 100, DAY_MS},
};

static uint64_t *field(struct code_settings *settings, const struct row *row)
{
    return (uint64_t *)((char *)settings + row->offset);
}

struct code_settings code_settings_default(void)
{
    struct code_settings settings = {.has_stash = true};
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        *field(&settings, &rows[i]) = rows[i].usual;
    return settings;
}

static bool store(struct code_settings *settings, const struct row *row, bool is_number, uint64_t number,
                  const char *value, cordon_error **error)
{
    if (is_number && number >= row->least && number <= row->most) {
        *field(settings, row) = number;
        return true;
    }
    error_set(error, ERROR_INVALID, "%s cannot be '%s'", row->name, value);
    error_hint(error, "give a whole number from %" PRIu64 " to %" PRIu64, row->least, row->most);
    return false;
}

bool code_settings_set(struct code_settings *settings, const char *name, const char *value, cordon_error **error)
{
    int64_t time = 0;
    if (text_equal(name, "stash"))
        return value_parse_switch(value, &settings->has_stash, error);
    if (text_equal(name, "timeout"))
        return units_parse_time(value, &time, error) &&
               store(settings, &rows[0], true, (uint64_t)(time / MILLISECOND), value, error);

    struct nearest nearest = {.typed = name};
    nearest_consider(&nearest, "stash");
    for (const struct row *row = rows; row < rows + COUNT_OF(rows); row++) {
        nearest_consider(&nearest, row->name);
        if (!text_equal(name, row->name))
            continue;
        uint64_t number = 0;
        bool is_number = text_ends_with(name, "_size") ? units_parse_size(value, true, &number, NULL)
                                                       : units_parse_number(value, 1, &number);
        return store(settings, row, is_number, number, value, error);
    }
    error_set(error, ERROR_INVALID, "unknown limit '%s'", name);
    error_hint(error, nearest.is_close ? "did you mean %s?" : "name a limit, such as %s", nearest.word);
    return false;
}

static uint64_t larger(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

size_t code_settings_frame_limit(const struct code_settings *settings)
{
    if (settings->max_ipc_message_size)
        return settings->max_ipc_message_size;
    uint64_t sent = larger(settings->max_tool_call_args_size, settings->max_output_size);
    return larger(larger(settings->max_resource_size, 64 * MEBIBYTE), sent) + ENVELOPE_ROOM;
}

void code_settings_write(const struct code_settings *settings, struct buffer *out)
{
    struct code_settings told = *settings;
    told.max_ipc_message_size = code_settings_frame_limit(settings);
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        if (!text_after(rows[i].name, "pool_"))
            buffer_format(out, "\"%s\":%" PRIu64 ",", rows[i].name, *field(&told, &rows[i]));
}
