/* The way out: from cordon-wasm's verdict to an outcome, an error and the report. */
#include "base/text.h"
#include "base/units.h"
#include "sandbox/run.h"
#include "sandbox/wasm.h"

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

void wasm_fetch_verdict(struct run *run)
{
    struct wasm_verdict verdict;
    auto_buffer struct buffer bytes = BUFFER_UP_TO(sizeof verdict);
    if (!link_read_file(&run->sandbox->instance.link, INSIDE_WASM_VERDICT, &bytes, NULL) ||
        bytes.length != sizeof verdict)
        return;
    memcpy(&verdict, bytes.bytes, sizeof verdict);
    verdict.message[sizeof verdict.message - 1] = '\0';
    if (verdict.ending < WASM_ENDING_COUNT)
        run->sandbox->wasm->verdict = verdict;
}

void wasm_judge(struct run *run)
{
    const struct wasm *wasm = run->sandbox->wasm;
    const struct wasm_verdict *verdict = &wasm->verdict;
    if (run->outcome != OUTCOME_EXITED || (verdict->ending == WASM_EXITED && run->exit.status == 0))
        return;
    char amount[UNITS_TEXT_SIZE];
    uint64_t limit = run->sandbox->plan.limits.memory;
    if (verdict->ending == WASM_OUT_OF_FUEL) {
        run->outcome = OUTCOME_OUT_OF_FUEL;
        log_notice(&run->sandbox->log, "the module used up its %" PRIu64 " units of fuel; raise --fuel", wasm->fuel);
    } else if (verdict->was_refused_memory) {
        run->outcome = OUTCOME_OUT_OF_MEMORY;
        if (limit)
            log_notice(&run->sandbox->log, "the module ran out of memory at %s; raise --memory",
                       units_format_size(amount, limit));
    } else if (verdict->ending != WASM_EXITED) {
        /* Names of imports and functions are the module's own words. */
        char message[WASM_MESSAGE_LIMIT];
        text_printable(message, sizeof message, verdict->message);
        run->outcome = verdict->ending == WASM_TRAPPED ? OUTCOME_TRAPPED : OUTCOME_FAILED;
        error_set(&run->error, failures[verdict->ending].code, "%s %s%s%s", wasm->name, failures[verdict->ending].what,
                  message[0] ? ": " : "", message);
        if (failures[verdict->ending].hint)
            error_hint(&run->error, "%s", failures[verdict->ending].hint);
    }
}

static void put_count(bool *failed, json_object *object, const char *key, bool is_known, uint64_t count)
{
    if (is_known)
        json_put_number(failed, object, key, (int64_t)count);
    else
        json_put_text(failed, object, key, NULL);
}

void wasm_report(const struct wasm *wasm, const struct plan *plan, bool *failed, json_object *report)
{
    if (!wasm) {
        json_put_text(failed, report, "wasm", NULL);
        return;
    }
    bool has_verdict = wasm->verdict.ending != WASM_UNKNOWN;
    json_object *object = json_put_object(failed, report, "wasm");
    json_put_text(failed, object, "wasmtime", wasm->library.version);
    json_put_text(failed, object, "library", wasm->library.path);
    put_count(failed, object, "fuel", wasm->fuel != 0, wasm->fuel);
    put_count(failed, object, "fuel_used", wasm->fuel && has_verdict, wasm->verdict.fuel_used);
    put_count(failed, object, "memory_bytes", has_verdict, wasm->verdict.memory);
    json_object *list = json_put_array(failed, object, "folders");
    list_each (folder, &plan->preopens) {
        json_object *entry = json_put_object(failed, list, NULL);
        json_put_text(failed, entry, "path", folder->path);
        json_put_bool(failed, entry, "writable", folder->writable);
    }
}
