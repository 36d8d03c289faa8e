/* The part of Wasmtime's C API that cordon-wasm uses, for the versions that wire/wasm_messages.h names. */
#pragma once

#include "base/library.h"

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
    F(wasm_config_new, void *, void)                                                                                   \
    F(wasm_engine_new_with_config, void *, void *)                                                                     \
    F(wasm_functype_new, void *, struct vector *, struct vector *)                                                     \
    F(wasm_trap_message, void, const void *, struct vector *)                                                          \
    F(wasm_valtype_new, void *, uint8_t)                                                                               \
    F(wasm_valtype_vec_new, void, struct vector *, size_t, void **)                                                    \
    F(wasm_valtype_vec_new_empty, void, struct vector *)                                                               \
    F(wasi_config_new, void *, void)                                                                                   \
    F(wasi_config_inherit_stdin, void, void *)                                                                         \
    F(wasi_config_inherit_stdout, void, void *)                                                                        \
    F(wasi_config_inherit_stderr, void, void *)                                                                        \
    F(wasi_config_preopen_dir, bool, void *, const char *, const char *, bool)                                         \
    F(wasi_config_set_argv, bool, void *, size_t, char **)                                                             \
    F(wasi_config_set_env, bool, void *, size_t, const char **, const char **)                                         \
    F(wasmtime_config_consume_fuel_set, void, void *, bool)                                                            \
    F(wasmtime_config_host_memory_creator_set, void, void *, struct memory_creator *)                                  \
    F(wasmtime_config_memory_init_cow_set, void, void *, bool)                                                         \
    F(wasmtime_config_parallel_compilation_set, void, void *, bool)                                                    \
    F(wasmtime_context_get_fuel, void *, void *, uint64_t *)                                                           \
    F(wasmtime_context_set_fuel, void *, void *, uint64_t)                                                             \
    F(wasmtime_context_set_wasi, void *, void *, void *)                                                               \
    F(wasmtime_error_message, void, const void *, struct vector *)                                                     \
    F(wasmtime_error_new, void *, const char *)                                                                        \
    F(wasmtime_func_call, void *, void *, const struct handle *, void *, size_t, void *, size_t, void **)              \
    F(wasmtime_instance_export_get, bool, void *, const struct handle *, const char *, size_t, struct item *)          \
    F(wasmtime_linker_allow_shadowing, void, void *, bool)                                                             \
    F(wasmtime_linker_define_func, void *, void *, const char *, size_t, const char *, size_t, void *,                 \
      host_function *, void *, void (*)(void *))                                                                       \
    F(wasmtime_linker_define_wasi, void *, void *)                                                                     \
    F(wasmtime_linker_instantiate, void *, void *, void *, void *, struct handle *, void **)                           \
    F(wasmtime_linker_new, void *, void *)                                                                             \
    F(wasmtime_module_new, void *, void *, const char *, size_t, void **)                                              \
    F(wasmtime_store_context, void *, void *)                                                                          \
    F(wasmtime_store_new, void *, void *, void *, void (*)(void *))                                                    \
    F(wasmtime_trap_code, bool, const void *, uint8_t *)                                                               \
    F(wasmtime_trap_new, void *, const char *, size_t)

struct wasmtime {
    WASMTIME_FUNCTIONS(LIBRARY_MEMBER)
};
