/* The part of Wasmtime's C API that cordon-wasm uses, for the versions that wire/wasm_messages.h names. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define WASMTIME_I32 0
#define WASMTIME_EXTERN_FUNCTION 0
#define WASMTIME_TRAP_OUT_OF_FUEL 11

struct vector {
    size_t size;
    char *data;
};

/* The start of a value whose kind is WASMTIME_I32. */
struct value {
    uint8_t kind;
    _Alignas(uint64_t) int32_t i32;
};

/* Room for an instance or an exported item, which only Wasmtime looks into. */
struct handle {
    uint64_t opaque[8];
};

struct item {
    uint8_t kind;
    struct handle of;
};

struct memory_request {
    const void *type;
    size_t minimum, maximum, reserved, guard;
};

struct linear_memory {
    void *context;
    uint8_t *(*get)(void *context, size_t *size, size_t *capacity);
    void *(*grow)(void *context, size_t size);
    void (*release)(void *context);
};

struct memory_creator {
    void *context;
    void (*create)(void); /* its parameters depend on the version */
    void (*release)(void *context);
};

typedef void *host_function(void *context, void *caller, const struct value *arguments, size_t argument_count,
                            struct value *results, size_t result_count);

/* A function that can fail returns an error, or NULL. */
#define WASMTIME_FUNCTIONS(F)                                                                                          \
    F(void *, wasm_config_new, void)                                                                                   \
    F(void *, wasm_engine_new_with_config, void *)                                                                     \
    F(void *, wasm_functype_new, struct vector *, struct vector *)                                                     \
    F(void, wasm_trap_message, const void *, struct vector *)                                                          \
    F(void *, wasm_valtype_new, uint8_t)                                                                               \
    F(void, wasm_valtype_vec_new, struct vector *, size_t, void **)                                                    \
    F(void, wasm_valtype_vec_new_empty, struct vector *)                                                               \
    F(void *, wasi_config_new, void)                                                                                   \
    F(void, wasi_config_inherit_stdin, void *)                                                                         \
    F(void, wasi_config_inherit_stdout, void *)                                                                        \
    F(void, wasi_config_inherit_stderr, void *)                                                                        \
    F(bool, wasi_config_preopen_dir, void *, const char *, const char *, bool)                                         \
    F(bool, wasi_config_set_argv, void *, size_t, char **)                                                             \
    F(bool, wasi_config_set_env, void *, size_t, const char **, const char **)                                         \
    F(void, wasmtime_config_consume_fuel_set, void *, bool)                                                            \
    F(void, wasmtime_config_host_memory_creator_set, void *, struct memory_creator *)                                  \
    F(void, wasmtime_config_memory_init_cow_set, void *, bool)                                                         \
    F(void, wasmtime_config_parallel_compilation_set, void *, bool)                                                    \
    F(void *, wasmtime_context_get_fuel, void *, uint64_t *)                                                           \
    F(void *, wasmtime_context_set_fuel, void *, uint64_t)                                                             \
    F(void *, wasmtime_context_set_wasi, void *, void *)                                                               \
    F(void, wasmtime_error_message, const void *, struct vector *)                                                     \
    F(void *, wasmtime_error_new, const char *)                                                                        \
    F(void *, wasmtime_func_call, void *, const struct handle *, void *, size_t, void *, size_t, void **)              \
    F(bool, wasmtime_instance_export_get, void *, const struct handle *, const char *, size_t, struct item *)          \
    F(void, wasmtime_linker_allow_shadowing, void *, bool)                                                             \
    F(void *, wasmtime_linker_define_func, void *, const char *, size_t, const char *, size_t, void *,                 \
      host_function *, void *, void (*)(void *))                                                                       \
    F(void *, wasmtime_linker_define_wasi, void *)                                                                     \
    F(void *, wasmtime_linker_instantiate, void *, void *, void *, struct handle *, void **)                           \
    F(void *, wasmtime_linker_new, void *)                                                                             \
    F(void *, wasmtime_module_new, void *, const char *, size_t, void **)                                              \
    F(void *, wasmtime_store_context, void *)                                                                          \
    F(void *, wasmtime_store_new, void *, void *, void (*)(void *))                                                    \
    F(bool, wasmtime_trap_code, const void *, uint8_t *)                                                               \
    F(void *, wasmtime_trap_new, const char *, size_t)

struct wasmtime {
#define DECLARE(result, name, ...) result (*name)(__VA_ARGS__); // NOLINT(bugprone-macro-parentheses)
    WASMTIME_FUNCTIONS(DECLARE)
#undef DECLARE
};
