#include "backend/kubernetes/init_map.h"

#include "backend/kubernetes/pod_wait.h"
#include "base/base64.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/helper.h"
#include "base/text.h"

#include <elf.h>

#define FILE_LIMIT ((size_t)64 << 20)
#define MAP_LIMIT ((size_t)1 << 20)
#define ONLY_METADATA "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json"

static const char *architecture_of(const Elf64_Ehdr *header)
{
    return header->e_machine == EM_X86_64 ? "amd64" : header->e_machine == EM_AARCH64 ? "arm64" : NULL;
}

/* The kernel reads only the segments. Symbols and debugging information follow them. */
static bool keep_segments(struct init_map *map)
{
    struct buffer *file = &map->program;
    Elf64_Ehdr header;
    Elf64_Phdr segment;
    if (file->length < sizeof header)
        return false;
    memcpy(&header, file->bytes, sizeof header);
    if (memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_ident[EI_CLASS] != ELFCLASS64 ||
        header.e_phoff < sizeof header || header.e_phoff > file->length ||
        header.e_phnum > (file->length - header.e_phoff) / sizeof segment)
        return false;
    size_t end = header.e_phoff + header.e_phnum * sizeof segment;
    for (size_t i = 0; i < header.e_phnum; i++) {
        memcpy(&segment, file->bytes + header.e_phoff + i * sizeof segment, sizeof segment);
        if (segment.p_offset > file->length || segment.p_filesz > file->length - segment.p_offset)
            return false;
        if (segment.p_offset + segment.p_filesz > end)
            end = segment.p_offset + segment.p_filesz;
    }
    header.e_shoff = header.e_shnum = header.e_shstrndx = 0;
    memcpy(file->bytes, &header, sizeof header);
    file->length = end;
    map->architecture = architecture_of(&header);
    return true;
}

static bool read_program(struct init_map *map, struct arena *arena, cordon_error **error)
{
    const char *path = helper_find(arena, "cordon-init", error);
    map->program = BUFFER_UP_TO(FILE_LIMIT);
    if (!path)
        return false;
    if (!file_read(AT_FDCWD, path, &map->program))
        return fail_errno(error, "cannot read %s", path);
    if (!keep_segments(map))
        return fail_with_hint(error, ERROR_INVALID, "install cordon again", "%s is not a 64-bit program", path);
    if (map->program.length > MAP_LIMIT)
        return fail_with_hint(error, ERROR_UNSUPPORTED, "build cordon with its default compiler flags",
                              "%s has %zu bytes to load, and a ConfigMap holds %zu", path, map->program.length,
                              MAP_LIMIT);
    /* Whoever could plant a collision can write in the namespace, and so could plant anything under any name. */
    map->name = arena_format(arena, INIT_MAP_PREFIX "%016" PRIx64,
                             hash_add(HASH_START, map->program.bytes, map->program.length));
    return arena_check(arena, error);
}

bool init_map_look_up(struct init_map *map, struct kube *kube, cordon_error **error)
{
    if (!read_program(map, kube->arena, error))
        return false;
    auto_kube_call struct kube_call get = {
        .purpose = "look for cordon-init's ConfigMap",
        .method = "GET",
        .path = arena_format(kube->arena, "/api/v1/namespaces/%s/configmaps/%s", kube->config.namespace, map->name),
        .accept = ONLY_METADATA};
    if (!arena_check(kube->arena, error) || !kube_call(kube, &get, error))
        return false;
    map->exists = get.status != 404;
    if (!map->exists || kube_call_succeeded(&get, error))
        return true;
    pod_explain_refusal(kube, get.status, error);
    return false;
}

static bool create(const struct init_map *map, struct kube *kube, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    bool failed = false;
    auto_json json_object *root = json_object_new_object();
    json_put_text(&failed, root, "apiVersion", "v1");
    json_put_text(&failed, root, "kind", "ConfigMap");
    json_object *metadata = json_put_object(&failed, root, "metadata");
    json_put_text(&failed, metadata, "name", map->name);
    json_put_text(&failed, json_put_object(&failed, metadata, "labels"), POD_LABEL_KEY, POD_LABEL_VALUE);
    json_put_bool(&failed, root, "immutable", true);
    json_put_text(&failed, json_put_object(&failed, root, "binaryData"), INIT_MAP_KEY,
                  base64_encode_bytes(&arena, map->program.bytes, map->program.length));
    auto_kube_call struct kube_call post = {
        .purpose = "store cordon-init in a ConfigMap",
        .method = "POST",
        .path = arena_format(&arena, "/api/v1/namespaces/%s/configmaps", kube->config.namespace),
        .json = root};
    if (!root || failed || arena.failed)
        return fail_no_memory(error);
    if (!kube_call(kube, &post, error))
        return false;
    if (text_equal(kube_call_reason(&post), "AlreadyExists") || kube_call_succeeded(&post, error))
        return true;
    pod_explain_refusal(kube, post.status, error);
    return false;
}

bool init_map_provide(struct init_map *map, struct kube *kube, cordon_error **error)
{
    map->exists = map->exists || create(map, kube, error);
    buffer_free(&map->program);
    return map->exists;
}
