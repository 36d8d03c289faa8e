#include "wasm/program/memory.h"

#include <stdlib.h>
#include <sys/mman.h>

#define FIRST_MAJOR_WITH_REQUESTS 51
#define LEAST_RESERVED ((size_t)4 << 30)
#define MOST_RESERVED ((size_t)1 << 40)

/* Compiled code leaves out bounds checks, so all of the reservation past size, and both guards, must fault. */
struct memory {
    struct allowance *allowance;
    uint8_t *base;
    size_t size, capacity;
};

static void *refuse(struct allowance *allowance)
{
    allowance->has_refused = true;
    return allowance->api->wasmtime_error_new("the memory limit was reached");
}

static uint8_t *get(void *context, size_t *size, size_t *capacity)
{
    const struct memory *memory = context;
    *size = memory->size;
    *capacity = memory->capacity;
    return memory->base;
}

static void *grow(void *context, size_t size)
{
    struct memory *memory = context;
    struct allowance *allowance = memory->allowance;
    if (size <= memory->size)
        return NULL;
    size_t added = size - memory->size;
    if (size > memory->capacity || (allowance->limit && added > allowance->limit - allowance->used) ||
        mprotect(memory->base, size, PROT_READ | PROT_WRITE) != 0)
        return refuse(allowance);
    allowance->used += added;
    memory->size = size;
    return NULL;
}

static void *create(void *context, const struct memory_request *request, struct linear_memory *made)
{
    struct allowance *allowance = context;
    size_t capacity = request->reserved > LEAST_RESERVED ? request->reserved : LEAST_RESERVED;
    if (request->maximum > capacity && allowance->limit > capacity)
        capacity = allowance->limit < MOST_RESERVED ? allowance->limit : MOST_RESERVED;
    struct memory *memory = malloc(sizeof *memory);
    uint8_t *start =
        mmap(NULL, capacity + 2 * request->guard, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (!memory || start == MAP_FAILED) {
        free(memory);
        return refuse(allowance);
    }
    *memory = (struct memory){allowance, start + request->guard, .capacity = capacity};
    *made = (struct linear_memory){memory, get, grow, free};
    return grow(memory, request->minimum);
}

static void *create_from_parts(void *context, const void *type, size_t minimum, size_t maximum, size_t reserved,
                               size_t guard, struct linear_memory *made)
{
    return create(context, &(struct memory_request){type, minimum, maximum, reserved, guard}, made);
}

struct memory_creator memory_creator_for(struct allowance *allowance, uint64_t major)
{
    return (struct memory_creator){allowance, .create = major >= FIRST_MAJOR_WITH_REQUESTS
                                                            ? (void (*)(void))create
                                                            : (void (*)(void))create_from_parts};
}
