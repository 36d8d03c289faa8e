/*
 * cordon-wasm runs one WASI preview 1 module on Wasmtime, inside a sandbox. Every path ends in conclude, which writes
 * the verdict and exits, so nothing is freed.
 */
#include "base/file.h"
#include "base/library.h"
#include "base/text.h"
#include "wasm/program/memory.h"
#include "wire/wasm_messages.h"

#include <dlfcn.h>
#include <stdio.h>

#define MODULE_LIMIT ((size_t)1 << 30)
#define WASI "wasi_snapshot_preview1"
#define WITH_LENGTH(literal) literal, sizeof(literal) - 1

struct host {
    struct wasmtime api;
    struct allowance allowance;
    uint64_t fuel;
    void *engine, *store;
    bool has_exited;
    int status;
};

static _Noreturn void conclude(const struct host *host, enum wasm_ending ending, const char *message)
{
    struct wasm_verdict verdict = {ending, host->allowance.has_refused, .memory = host->allowance.used};
    uint64_t left = 0;
    if (host->fuel && host->store && !host->api.wasmtime_context_get_fuel(host->store, &left))
        verdict.fuel_used = host->fuel - left;
    text_format(verdict.message, sizeof verdict.message, "%s", message);
    if (!file_create(AT_FDCWD, INSIDE_WASM_VERDICT, &verdict, sizeof verdict, 0600))
        perror("cordon-wasm: cannot write the verdict");
    _exit(ending == WASM_EXITED ? host->status : 1);
}

/* Wasmtime's messages are lines: the backtrace or the context first, and the cause last. This leads with the cause. */
static _Noreturn void conclude_with(const struct host *host, enum wasm_ending ending, struct vector said)
{
    auto_buffer struct buffer line = BUFFER_UP_TO(said.size + WASM_MESSAGE_LIMIT);
    char *text = strndup(said.data, said.size);
    if (!text)
        conclude(host, ending, "no memory is left for the cause");
    /* The variable that this note recommends does not reach Wasmtime. */
    char *note = strstr(text, "\nnote: using the");
    if (note)
        memset(note + 1, ' ', strcspn(note + 1, "\n"));
    char *cause = NULL;
    for (char *at = text; (at = strstr(at, "\n\nCaused by:\n")); at++)
        cause = at;
    if (cause)
        *cause = '\0';
    char *parts[] = {cause ? cause + strlen("\n\nCaused by:\n") : NULL, text};
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        char *rest = NULL;
        const char *gap = line.length ? "; " : "";
        for (char *word = parts[i] ? strtok_r(parts[i], " \n", &rest) : NULL; word;
             word = strtok_r(NULL, " \n", &rest), gap = " ")
            buffer_format(&line, "%s%s", gap, word);
    }
    conclude(host, ending, buffer_text(&line));
}

static void check(const struct host *host, enum wasm_ending ending, const void *error)
{
    if (!error)
        return;
    struct vector said;
    host->api.wasmtime_error_message(error, &said);
    conclude_with(host, ending, said);
}

/* For calls that run the module's code. */
static void check_run(const struct host *host, enum wasm_ending ending, const void *error, const void *trap)
{
    if (host->has_exited)
        conclude(host, WASM_EXITED, "");
    check(host, ending, error);
    if (!trap)
        return;
    uint8_t code = 0;
    if (host->api.wasmtime_trap_code(trap, &code) && code == WASMTIME_TRAP_OUT_OF_FUEL)
        conclude(host, WASM_OUT_OF_FUEL, "");
    struct vector said;
    host->api.wasm_trap_message(trap, &said);
    conclude_with(host, WASM_TRAPPED, said);
}

static uint64_t number_at(char **argv, enum wasm_argument position)
{
    return strtoull(argv[position], NULL, 10);
}

static void start_engine(struct host *host, char **argv)
{
    const struct wasmtime *api = &host->api;
    struct memory_creator creator = memory_creator_for(&host->allowance, number_at(argv, WASM_ARGUMENT_MAJOR));
    void *config = api->wasm_config_new();
    api->wasmtime_config_consume_fuel_set(config, host->fuel != 0);
    api->wasmtime_config_parallel_compilation_set(config, number_at(argv, WASM_ARGUMENT_IS_PARALLEL) != 0);
    api->wasmtime_config_memory_init_cow_set(config, false);
    api->wasmtime_config_host_memory_creator_set(config, &creator);
    host->engine = api->wasm_engine_new_with_config(config);
    host->store = api->wasmtime_store_context(api->wasmtime_store_new(host->engine, NULL, NULL));
    if (host->fuel)
        check(host, WASM_NO_RUNTIME, api->wasmtime_context_set_fuel(host->store, host->fuel));
}

static void *compile(const struct host *host, const char *path)
{
    auto_buffer struct buffer bytes = BUFFER_UP_TO(MODULE_LIMIT);
    if (!file_read(AT_FDCWD, path, &bytes))
        conclude(host, WASM_UNREADABLE, errno == EINVAL ? "it is not a regular file" : text_of_errno(errno));
    if (bytes.length < 8 || memcmp(bytes.bytes, "\0asm", 4) != 0)
        conclude(host, WASM_NO_MODULE, "it does not start as one does");
    if (memcmp(bytes.bytes + 6, "\1", 2) == 0)
        conclude(host, WASM_NO_MODULE, "it is a component, as WASI preview 2 uses");
    void *module = NULL;
    check(host, WASM_NO_MODULE, host->api.wasmtime_module_new(host->engine, bytes.bytes, bytes.length, &module));
    return module;
}

static void pass_variables(const struct host *host, void *wasi)
{
    size_t most = 1;
    for (char **variable = environ; *variable; variable++)
        most++;
    auto_free const char **names = calloc(most, sizeof *names);
    auto_free const char **values = calloc(most, sizeof *values);
    if (!names || !values)
        conclude(host, WASM_NO_RUNTIME, text_of_errno(ENOMEM));
    size_t count = 0;
    for (char **variable = environ; *variable; variable++) {
        char *equals = strchr(*variable, '=');
        if (!equals || !(names[count] = text_after(*variable, WASM_VARIABLE_PREFIX)))
            continue;
        *equals = '\0';
        values[count++] = equals + 1;
    }
    if (!host->api.wasi_config_set_env(wasi, count, names, values))
        conclude(host, WASM_NOT_TEXT, "a variable");
    clearenv();
}

static void set_up_wasi(const struct host *host, size_t argc, char **argv)
{
    const struct wasmtime *api = &host->api;
    void *wasi = api->wasi_config_new();
    size_t first = WASM_ARGUMENT_FOLDERS + number_at(argv, WASM_ARGUMENT_FOLDER_COUNT);
    for (size_t i = WASM_ARGUMENT_FOLDERS; i < first; i++)
        if (!api->wasi_config_preopen_dir(wasi, argv[i] + 1, argv[i] + 1, argv[i][0] == 'w'))
            conclude(host, WASM_NO_FOLDER, argv[i] + 1);
    if (!api->wasi_config_set_argv(wasi, argc - first, argv + first))
        conclude(host, WASM_NOT_TEXT, "an argument");
    pass_variables(host, wasi);
    api->wasi_config_inherit_stdin(wasi);
    api->wasi_config_inherit_stdout(wasi);
    api->wasi_config_inherit_stderr(wasi);
    check(host, WASM_NO_RUNTIME, api->wasmtime_context_set_wasi(host->store, wasi));
}

/* Wasmtime's own proc_exit takes a status above 125 for a fault. Unwinding brings the count of fuel up to date. */
static void *exit_module(void *context, __attribute__((unused)) void *caller, const struct value *arguments,
                         __attribute__((unused)) size_t argument_count, __attribute__((unused)) struct value *results,
                         __attribute__((unused)) size_t result_count)
{
    struct host *host = context;
    host->has_exited = true;
    host->status = arguments[0].i32;
    return host->api.wasmtime_trap_new(WITH_LENGTH("exit"));
}

static void *make_linker(struct host *host)
{
    const struct wasmtime *api = &host->api;
    void *linker = api->wasmtime_linker_new(host->engine);
    check(host, WASM_NO_RUNTIME, api->wasmtime_linker_define_wasi(linker));
    struct vector parameters;
    struct vector results;
    api->wasm_valtype_vec_new(&parameters, 1, (void *[]){api->wasm_valtype_new(WASMTIME_I32)});
    api->wasm_valtype_vec_new_empty(&results);
    api->wasmtime_linker_allow_shadowing(linker, true);
    check(host, WASM_NO_RUNTIME,
          api->wasmtime_linker_define_func(linker, WITH_LENGTH(WASI), WITH_LENGTH("proc_exit"),
                                           api->wasm_functype_new(&parameters, &results), exit_module, host, NULL));
    return linker;
}

int main(int argc, char **argv)
{
    if (argc <= WASM_ARGUMENT_FOLDERS ||
        number_at(argv, WASM_ARGUMENT_FOLDER_COUNT) >= (uint64_t)argc - WASM_ARGUMENT_FOLDERS) {
        (void)fputs("cordon-wasm is a part of cordon; use 'cordon wasm MODULE'\n", stderr);
        return 2;
    }
    struct host host = {.fuel = number_at(argv, WASM_ARGUMENT_FUEL)};
    host.allowance = (struct allowance){&host.api, .limit = number_at(argv, WASM_ARGUMENT_MEMORY)};
    if (!library_load(INSIDE_WASM_LIBRARY, "", WASMTIME_FUNCTIONS(LIBRARY_NAME), &host.api))
        conclude(&host, WASM_NO_RUNTIME, dlerror());
    start_engine(&host, argv);
    void *module = compile(&host, argv[WASM_ARGUMENT_MODULE]);
    set_up_wasi(&host, (size_t)argc, argv);

    struct handle instance;
    void *trap = NULL;
    void *error = host.api.wasmtime_linker_instantiate(make_linker(&host), host.store, module, &instance, &trap);
    check_run(&host, WASM_UNLINKABLE, error, trap);
    struct item start;
    if (!host.api.wasmtime_instance_export_get(host.store, &instance, WITH_LENGTH("_start"), &start) ||
        start.kind != WASMTIME_EXTERN_FUNCTION)
        conclude(&host, WASM_NO_START, "it exports no function _start");
    error = host.api.wasmtime_func_call(host.store, &start.of, NULL, 0, NULL, 0, &trap);
    check_run(&host, WASM_TRAPPED, error, trap);
    conclude(&host, WASM_EXITED, "");
}
