#include "wasm/verdict.h"

#include "base/text.h"
#include "base/units.h"

#include <inttypes.h>
#include <sys/wait.h>

#define TARGET_HINT "build a program for WASI preview 1, as with clang --target=wasm32-wasi"

static const struct {
    enum error_code code;
    const char *what, *hint;
} failures[WASM_ENDING_COUNT] = {
    [WASM_UNKNOWN] = {ERROR_PROTOCOL, "got no verdict, because its runtime stopped", "see its stderr"},
    [WASM_TRAPPED] = {ERROR_INVALID, "trapped", NULL},
    [WASM_UNREADABLE] = {ERROR_NOT_FOUND, "cannot be read in the sandbox", "'cordon explain PATH' says why"},
    [WASM_NO_MODULE] = {ERROR_INVALID, "is not a WebAssembly module", TARGET_HINT},
    [WASM_UNLINKABLE] = {ERROR_INVALID, "cannot be instantiated", "only wasi_snapshot_preview1 can be imported"},
    [WASM_NO_START] = {ERROR_INVALID, "is not a WASI command", TARGET_HINT},
    [WASM_NO_RUNTIME] = {ERROR_UNSUPPORTED, "cannot run, because Wasmtime does not load",
                         "install the wasmtime package again"},
    [WASM_NO_FOLDER] = {ERROR_DENIED, "cannot be given a folder", "it must be readable, and its name UTF-8"},
    [WASM_NOT_TEXT] = {ERROR_INVALID, "cannot be given text that is not UTF-8", "pass such data on stdin"},
};

void wasm_fetch_verdict(struct wasm *wasm, struct link *link)
{
    struct wasm_verdict verdict;
    auto_buffer struct buffer bytes = BUFFER_UP_TO(sizeof verdict);
    if (!link_read_file(link, INSIDE_WASM_VERDICT, &bytes, NULL) || bytes.length != sizeof verdict)
        return;
    memcpy(&verdict, bytes.bytes, sizeof verdict);
    verdict.message[sizeof verdict.message - 1] = '\0';
    if (verdict.ending < WASM_ENDING_COUNT)
        wasm->verdict = verdict;
}

static void put_count(bool *failed, json_object *object, const char *key, bool is_known, uint64_t count)
{
    if (is_known)
        json_put_number(failed, object, key, (int64_t)count);
    else
        json_put_text(failed, object, key, NULL);
}

json_object *wasm_describe(const struct wasm *wasm, const struct plan *plan, bool *failed)
{
    bool has_verdict = wasm->verdict.ending != WASM_UNKNOWN;
    json_object *object = json_object_new_object();
    *failed |= !object;
    json_put_text(failed, object, "wasmtime", wasm->library.version);
    json_put_text(failed, object, "library", wasm->library.path);
    put_count(failed, object, "fuel", wasm->fuel != 0, wasm->fuel);
    put_count(failed, object, "fuel_used", wasm->fuel && has_verdict, wasm->verdict.fuel_used);
    put_count(failed, object, "memory_bytes", has_verdict, wasm->verdict.memory);
    json_object *list = json_put_array(failed, object, "folders");
    const struct preopens folders = plan ? plan->preopens : (struct preopens){0};
    list_each (folder, &folders) {
        json_object *entry = json_put_object(failed, list, NULL);
        json_put_text(failed, entry, "path", folder->path);
        json_put_bool(failed, entry, "writable", folder->writable);
    }
    return object;
}

void wasm_judge(const struct wasm *wasm, struct report *report, int status)
{
    report->wasm = wasm_describe(wasm, report->plan, &report->is_incomplete);
    const struct wasm_verdict *verdict = &wasm->verdict;
    if (report->outcome != OUTCOME_EXITED || (verdict->ending == WASM_EXITED && status == 0))
        return;
    char amount[UNITS_TEXT_SIZE];
    uint64_t limit = report->plan->limits.memory;
    if (verdict->ending == WASM_OUT_OF_FUEL) {
        report->outcome = OUTCOME_OUT_OF_FUEL;
        log_notice(report->log, "the module used up its %" PRIu64 " units of fuel; raise --fuel", wasm->fuel);
    } else if (verdict->was_refused_memory) {
        report->outcome = OUTCOME_OUT_OF_MEMORY;
        if (limit)
            log_notice(report->log, "the module ran out of memory at %s; raise --memory",
                       units_format_size(amount, limit));
    } else if (verdict->ending != WASM_EXITED) {
        /* Names of imports and functions are the module's own words. */
        char message[WASM_MESSAGE_LIMIT];
        text_printable(message, sizeof message, verdict->message);
        report->outcome = verdict->ending == WASM_TRAPPED ? OUTCOME_TRAPPED : OUTCOME_FAILED;
        error_set(&report->error, failures[verdict->ending].code, "%s %s%s%s", wasm->name,
                  failures[verdict->ending].what, message[0] ? ": " : "", message);
        if (failures[verdict->ending].hint)
            error_hint(&report->error, "%s", failures[verdict->ending].hint);
    }
}
