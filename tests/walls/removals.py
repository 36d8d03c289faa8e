"""Each wall, as an edit of the source that removes it, and a part of the name of the test that is tried first.

No removal may let a test harm the machine. So the process namespace stays, without which PID 1 refuses to start, and
so does the helper's own host name and network, which it changes.
"""

from typing import NamedTuple


class Removal(NamedTuple):
    path: str
    old: str
    new: str
    likely: str
    also: tuple[str, str, str] | None = None  # a second edit's path, old and new, where a second wall stands behind

    @property
    def edits(self):
        return [(self.path, self.old, self.new), *([self.also] if self.also else [])]


def skipping(path, opening, result, likely):
    """Makes the function that has this heading, or end of one, return at once."""
    return Removal(path, opening + "\n{\n", f"{opening}\n{{\n    return {result};\n", likely)


CONFINE, ROOT, NATIVE, MATCH = "src/init/confine.c", "src/init/root.c", "src/init/native.c", "src/policy/match.c"
FILTER_CALL = "!filter_install(&init->filter, filter_kind_of(flags), init->users.has_root, &error)"
SPEC, FILTER = "src/backend/docker/spec.c", "scripts/make_filter.c"
JOIN = "setns(monitor, MONITOR_NAMESPACES)"
KEYS, ROUTER = "src/http/program/keys.c", "src/http/program/router.c"
CODE, WORKER, WASM = "src/code/router.c", "src/code/worker.c", "src/plan/wasm.c"
ENVIRONMENT, RESTRICTIONS = "src/plan/environment.c", "src/plan/restrictions.c"
UNPACK, REGISTRY = "src/image/program/unpack.c", "src/image/program/registry_http.c"
# Only this one, because PID 1 refuses to start a command while it holds CAP_FSETID.
KEEP_SYS_ADMIN = ("src/init/identity.c", "user_set_capabilities(0, 0)", "user_set_capabilities(1U << 21, 1U << 21)")
COPY_OUT = "src/sandbox/copy_out.c"
WASM_SCRATCH = '!preopen(planner, "/tmp", "/tmp") ||'

REMOVALS = {
    "home-folder": Removal(
        "src/plan/views.c",
        "    show_toolchains(planner);\n",
        '    const char *home = variables_get(&planner->facts->environment, "HOME");\n'
        '    show(planner, &(struct location){LOCATION_FOLDER, .path = home}, false, "");\n'
        "    show_toolchains(planner);\n",
        "nothing_else_of_the_home",
    ),
    "variables": Removal(ENVIRONMENT, '    "TZ",\n', '    "*",\n', "only_usual_and_chosen_variables"),
    "audit-log": Removal(RESTRICTIONS, '"the audit log", .hides = true, ', '"the audit log", ', "cannot_touch_a_log"),
    "policy-file": Removal(RESTRICTIONS, "{&facts->policy_files,", "{&facts->protect,", "policy_file_in_use"),
    "stage": Removal(
        "src/plan/stage.c",
        "list_add(arena, &shaped, staged);\n        }",
        "list_add(arena, &shaped, mount);\n        }",
        "changes_wait_until",
    ),
    "descriptors": Removal("src/base/process.c", "return close_from(count);", "return true;", "only_its_three_streams"),
    # The kernel takes a filter only with no-new-privileges or CAP_SYS_ADMIN, which this unshare tests for.
    "no-new-privileges": Removal(
        CONFINE,
        "(users->has_many_ids || prctl(",
        "(users->has_many_ids || unshare(0x04000000) == 0 || prctl(",
        "has_no_privileges",
        also=KEEP_SYS_ADMIN,
    ),
    "setgid-through-acl": Removal(
        "src/init/attributes.c", 'text_after(name, "system.") &&', "false &&", "openat2_works_and_leaves"
    ),
    # These two also get past the reading back, which would have the limit supervised or the run refused.
    "cgroup-processes": Removal(
        "src/backend/native/cgroup.c",
        "    knob->write(folder,",
        "    if (knob->controller == CONTROLLER_PIDS)\n        return put(&cgroup->applied, knob, value);\n"
        "    knob->write(folder,",
        "number_of_processes_is_limited",
    ),
    "docker-processes": Removal(SPEC, "limits.pids : 0;", "limits.pids * 10 : 0;", "number_of_processes_is_limited"),
    "docker-kernel-settings": Removal(SPEC, ' "/proc/sys",', "", "the_kernels_settings"),
    "placeholders": Removal(
        ENVIRONMENT,
        "set(planner, name, placeholders->items[i]);",
        "set(planner, name, value ? value : placeholders->items[i]);",
        "never_see_it",
    ),
    "worker-files": Removal(WORKER, '{.policy = "plugin"}', '{.policy = "readonly"}', "own_modules_find_no_file"),
    "worker-variables": Removal(
        WORKER, ".env = &(struct strings){0},", ".env = &sandbox->plan.env,", "own_modules_find_no_file"
    ),
    "worker-hidden-paths": Removal(WORKER, "policy->hide = machine->hide;", ";", "worker_cannot_read_what"),
    "code-time": Removal(
        "src/code/execution.c", "deadline + WORKER_GRACE;", "deadline + 3600 * SECOND;", "worker_that_misbehaves"
    ),
    "code-memory": Removal(
        WORKER, "settings->max_heap_size + MEMORY_BEYOND_HEAP,", "1024 * MEBIBYTE,", "worker_that_misbehaves"
    ),
    "code-frame-size": Removal(CODE, "awaited_size(in) > in->limit", "false", "worker_that_misbehaves"),
    "code-output-size": Removal(
        CODE, "result[0].length > router->settings.max_output_size", "false", "worker_that_misbehaves"
    ),
    "code-calls": Removal(CODE, "router->calls >= router->settings.max_tool_calls", "false", "parent_keeps_the_limits"),
    "code-parallel-calls": Removal(
        "src/code/session.c", "session->running >= router->settings.max_parallel", "false", "parent_keeps_the_limits"
    ),
    "code-argument-size": Removal(
        CODE, "call->arguments.length > router->settings.max_tool_call_args_size", "false", "parent_keeps_the_limits"
    ),
    "code-resource-size": Removal(
        CODE, "value.length > router->settings.max_resource_size", "false", "parent_keeps_the_limits"
    ),
    "code-search": Removal(CODE, "else if (router->is_search)", "else if (false)", "parent_keeps_the_limits"),
    "code-uris": Removal(CODE, "is_resource ? screen_uri(", "false ? screen_uri(", "a_uri_is_screened"),
    "code-groups": Removal(CODE, "if (group && router->group &&", "if (false &&", "strict_groups_exclude"),
    "stash-size": Removal("src/code/stash.c", "length > STASH_TOTAL_LIMIT", "length == 0", "the_stash_has_bounds"),
    "stash-groups": skipping(
        "src/code/stash.c", "is_visible(const struct stash_entry *entry, const char *group)", "true", "stash_has_bounds"
    ),
    "wasm-folders": Removal(
        WASM, WASM_SCRATCH, WASM_SCRATCH + ' !preopen(planner, "/etc", "/etc") ||', "folders_follow_the_policy"
    ),
    "wasm-verdict": Removal(
        WASM,
        "    show_file(planner, INSIDE_WASM_HELPER,",
        "    list_add(planner->arena, &plan->preopens, (struct preopen){INSIDE_WASM_PRIVATE, true});\n"
        "    show_file(planner, INSIDE_WASM_HELPER,",
        "cannot_forge_an_outcome",
    ),
    "layer-links": Removal(
        UNPACK,
        "RESOLVE_IN_ROOT | ",
        "",
        "overlay_attributes_are_harmless",
        also=("src/image/program/workers.c", ' && chroot(".") == 0', ""),
    ),
    "layer-attributes": Removal(
        UNPACK, " && !text_after(name, OVERLAY_ATTRIBUTES)", "", "overlay_attributes_are_harmless"
    ),
    "layer-digests": Removal(
        "src/image/program/draft.c", "!text_equal(found, layer->diff_id)", "false", "refused_and_leaves_nothing"
    ),
    "pinned-images": Removal(
        "src/image/program/pull.c", "text_equal(digest, wanted->digest) ||", "true ||", "gives_only_that_image"
    ),
    "registry-credentials": skipping(
        REGISTRY, "origin_equal(const struct origin *a, const struct origin *b)", "true", "only_within_the_registry"
    ),
    "registry-loopback": Removal(REGISTRY, "&& !client->allow_loopback", "&& false", "or_to_this_machine"),
    "container-capabilities": Removal(
        "src/init/container_root.c", "if (!is_kept &&", "if (false &&", "in_a_container_has_eight"
    ),
    "read-only-mounts": Removal(ROOT, "attributes |= MOUNT_ATTR_RDONLY;", ";", "hidden_and_protected_paths"),
    "hidden-files": Removal(
        ROOT,
        "    bool is_made_up =",
        "    if (step->step == STEP_HIDDEN)\n        return true;\n    bool is_made_up =",
        "a_glob_hides",
    ),
    "nested-removals": skipping(
        "src/init/nested.c", "shares_mounts(const struct stopped_call *call)", "true", "paths_hold_in_a_nested"
    ),
    "nested-file-systems": Removal("src/init/nested.c", "if (!is_known)", "if (false)", "limits_hold_in_a_nested"),
    "credential-files": Removal(
        "src/facts/patterns.c", "list_add(walk->arena, hidden, *file);", "(void)hidden;", "untracked_credential_files"
    ),
    "kubeconfig-trust": Removal(
        "src/kube/config_files.c", "if (pinned && text_equal(pinned, text))", "if (text)", "workspace_needs_trust"
    ),
    "kubeconfig-plugins": Removal("src/kube/credentials.c", "if (is_exposed)", "if (false)", "no_plugin_runs_from"),
    "kubeconfig-hidden": Removal(
        "src/kube/private_files.c", "if (found.kind == LOCATION_FILE)", "if (false)", "its_keys_are_hidden"
    ),
    "pod-read-only-mounts": Removal(
        "src/backend/kubernetes/volumes.c",
        "!is_scratch && !mount->writable",
        "false",
        "changes_come_back_and_read",
        also=("src/backend/docker/confirm.c", "if (is_wrongly_writable(", "if (false && is_wrongly_writable("),
    ),
    "pod-template-fields": Removal(
        "src/backend/kubernetes/pod_template.c", '{"*", REFUSE, NULL}', '{"*", IGNORE, NULL}', "a_template_opens_no"
    ),
    "pod-template-trust": Removal(
        "src/backend/kubernetes/pod_template.c", "pinned && text_equal(pinned, text)", "text", "chooses_neither_the"
    ),
    "pod-proc-modes": skipping(
        "src/init/attributes.c", "guards_proc(const struct stopped_call *call)", "!call", "in_the_nodes_proc"
    ),
    "separate-homes": Removal(
        "src/storage/home.c", "homes, policy->home);", 'homes, "a");', "a_home_lasts_under_its_name"
    ),
    "private-paths": Removal(
        "src/plan/private_paths.c", "target, private->source,", "target, location->path,", "a_private_save_lasts"
    ),
    "beneath-private-paths": skipping(
        "src/plan/restrictions.c",
        "protect_private_paths(struct planner *planner)",
        "true",
        "outside_a_protected_folder",
    ),
    "tracked-private-paths": Removal(
        "src/storage/private_paths.c", '? "git tracks it"', "? NULL", "a_tracked_or_linked_path"
    ),
    "pod-network-namespace": Removal(
        "src/init/pod_network.c",
        "    init->filter.pod_wall = POD_WALL_SOCKETS;\n",
        "    if (may_enter_namespaces())\n        return (init->filter.pod_wall = POD_WALL_NAMESPACE);\n"
        "    init->filter.pod_wall = POD_WALL_SOCKETS;\n",
        "neither_the_node",
    ),
    # cordon-init's own check asks for sockets without flags, so these two leave it to the test to notice.
    "pod-bound-sockets": Removal(
        "src/init/filter.c",
        "if (fd >= 0 && filter->pod_wall",
        "if (fd >= 0 && type == SOCK_STREAM && filter->pod_wall",
        "neither_the_node",
    ),
    "pod-socket-kinds": Removal(
        "src/init/notifications.c",
        "    if (has_own_network(call))",
        "    if (given[1] == (SOCK_DGRAM | SOCK_CLOEXEC))",
        "neither_the_node",
    ),
    "pod-sidecars": Removal("src/backend/link.c", "!link->has_sidecar ||", "true ||", "a_sidecar_is_out_of_reach"),
    "pod-listeners": Removal(
        "src/init/pod_network.c",
        "return check_nobody_listens(error);",
        "return true;",
        "a_listener_that_the_node_puts_in_th",
    ),
    "pod-link": Removal(
        "src/init/relay.c",
        "sigfillset(&all);",
        "sigemptyset(&all);",
        "neither_read_the_link",
        also=(CONFINE, " | SCOPE_SIGNALS", ""),
    ),
    "disk-cap": Removal(
        "src/init/disk_watch.c", "watch->limit = limit;", "watch->limit = limit << 20;", "the_disk_cap"
    ),
    "scratch-size": Removal(ROOT, "? step->size :", "? step->size * 1000 :", "every_scratch_folder"),
    "network-namespace": Removal(NATIVE, JOIN, "setns(monitor, CLONE_NEWIPC | CLONE_NEWUTS)", "loopback_is_the_only"),
    "ipc-namespace": Removal(NATIVE, JOIN, "setns(monitor, CLONE_NEWNET | CLONE_NEWUTS)", "namespaces_of_its_own"),
    "cgroup-namespace": Removal(NATIVE, "unshare(CLONE_NEWCGROUP) == 0", "true", "namespaces_of_its_own"),
    "cgroups": Removal(
        NATIVE, "join_cgroups(&walls, &arena, error) &&", "unshare(CLONE_NEWCGROUP) == 0 &&", "a_memory_hog"
    ),
    "socket-families": Removal(FILTER, "return if_unusual_socket(stop);", "return allow;", "usual_socket_families"),
    "supervision": Removal(
        CONFINE,
        "    if (!frame_is_whole(request) ||",
        "    supervisor->memory = supervisor->pids = 0;\n    if (!frame_is_whole(request) ||",
        "a_memory_hog",
    ),
    "stand-in-for-root": Removal("src/init/identity.c", "if (id == 0)\n", "if (false)\n", "only_root_may_read"),
    "setuid-only-in-the-root": skipping(
        "src/init/attributes.c", "is_private(const struct stopped_call *call, int fd)", "true", "root_inside_leaves_no"
    ),
    "callers-credentials": skipping(
        "src/init/attributes.c", "act_as_caller(const struct stopped_call *call)", "true", "pid_1_does_no_more"
    ),
    "reclaimed-files": Removal(NATIVE, "reclaim_files(walls, start);", "(void)start;", "root_inside_leaves_no"),
    "eight-capabilities": Removal(
        "src/init/identity.c",
        "(walls, ROOT_CAPABILITIES,",
        "(walls, ROOT_CAPABILITIES | 1U << 21,",
        "root_inside_has_eight",
    ),
    "bounding-set": Removal("src/init/identity.c", "capability = 0;", "capability = 64;", "has_no_privileges"),
    "capabilities": Removal(*KEEP_SYS_ADMIN, "pid_1_"),
    "undumpable-pid-1": Removal(CONFINE, "prctl(PR_SET_DUMPABLE, 0)", "prctl(PR_SET_DUMPABLE, 1)", "pid_1_cannot_be"),
    "landlock": Removal(CONFINE, "landlock_enforce(ruleset) == 0", "true", "landlock_repeats"),
    "landlock-sockets": Removal(CONFINE, "flags & CONFINE_SOCKETS ?", "false ?", "the_hosts_sockets"),
    "seccomp": Removal(CONFINE, FILTER_CALL, "false", "dangerous_system"),
    "seccomp-setuid": Removal(FILTER, "S_ISUID | S_ISGID, stop, allow", "S_ISGID, stop, allow", "a_setuid_or_setgid"),
    "seccomp-chmod": Removal(
        FILTER, "S_ISUID | S_ISGID, stop, verdict", "S_ISGID, stop, verdict", "a_setuid_or_setgid"
    ),
    "seccomp-namespaces": Removal(
        FILTER, "arches, FILTER_USUAL);", "arches, FILTER_NAMESPACES);", "namespaces_can_be_made"
    ),
    "time-out": Removal("src/sandbox/exec_poll.c", ".timeout = plan->limits.timeout,", "", "a_time_out_kills"),
    "docker-capabilities": Removal(SPEC, '{"ALL", NULL}', "{NULL}", "has_no_privileges"),
    "docker-ipc": Removal(SPEC, '"IpcMode", "private"', '"IpcMode", "host"', "namespaces_of_its_own"),
    "docker-read-only": Removal(SPEC, '"ReadOnly", !mount->writable', '"ReadOnly", false', "writable_only_for"),
    "docker-memory": Removal(SPEC, '{"Memory", limits->memory}, ', "", "a_memory_hog"),
    "guard": Removal("src/guard/guard.c", "if (!plan->watches.count)", "if (true)", "runs_a_program_is_disabled"),
    "guard-cover": skipping("src/init/cover.c", "cover(const char *path, bool hides)", "true", "is_covered_again"),
    "guard-review": skipping(
        "src/facts/git_risk.c", "runs_a_program(const struct git_setting *setting)", "false", "is_disabled_alone"
    ),
    "guard-activity": skipping("src/init/activity.c", "take_mark(void)", "1", "is_disabled_alone"),
    "pins": skipping(
        ROOT, "pin_folder(struct builder *builder, const struct wall_step *step)", "true", "hidden_and_protected_paths"
    ),
    "git": skipping(
        "src/facts/git_controls.c",
        "struct facts *facts, cordon_error **error)",
        "true",
        "the_hosts_git_runs",
    ),
    "autorun": Removal("src/facts/autorun.c", "&status) == 0)", "&status) == 1)", "until_write_names_them"),
    "cache-per-workspace": Removal(
        "src/storage/cache.c",
        "policy->workspace), uid);\n        auto_close int entry = folder_hold(path);\n"
        '        if (entry >= 0 && folder_claim(entry, "workspace", policy->workspace)',
        '""), uid);\n auto_close int entry = folder_hold(path);\n if (entry >= 0',
        "a_cache_outlasts",
    ),
    "stage-protection": skipping(
        "src/storage/apply.c",
        "bool apply_is_protected(const struct strings *protected, const struct change *change)",
        "false",
        "keep_their_protection",
    ),
    "staged-git-folder": Removal(
        "src/plan/stage.c", ".upper = git->upper, .work = git->work}", ".upper = NULL}", "git_folder_of_a_staged"
    ),
    "trust": Removal("src/policy/draft.c", "draft->origin != ORIGIN_UNTRUSTED_FILE", "true", "needs_trust"),
    "second-opt-in": Removal(
        "src/sandbox/sandbox.c", "!sandbox->policy.allow_full_access", "false", "the_second_opt_in"
    ),
    "keeper-peer": Removal(
        "src/keeper/program/peer.c", "(depth > 0 && depth == own_depth)", "true", "reaches_a_keeper"
    ),
    "allowlist": Removal(
        MATCH,
        'text_format(denial->reason, sizeof denial->reason, "not on the allowlist");',
        'if (text_ends_with(destination->host, ".test")) return ACCESS_OPEN;',
        "only_allowed_hosts",
    ),
    "deny-rules": Removal(
        "proxy/settings.c",
        "    settings->roots =",
        "    policy->deny = (struct rules){0};\n    settings->roots =",
        "deny_wins",
    ),
    "added-deny-rules": Removal("proxy/amend.c", "frame_number(frame) != 0", "frame_number(frame) == 2", "deny_closes"),
    "closing-tunnels": Removal("proxy/amend.c", "tunnels_review();", ";", "deny_closes"),
    "closing-requests": Removal("proxy/amend.c", "server_review();\n    upstream_review(policy);", ";", "deny_closes"),
    "path-rules": Removal(MATCH, "if (!has_method || !rule->path)", "if (true)", "odd_spellings"),
    "address-check": Removal(
        MATCH,
        "class == ADDRESS_PUBLIC ||",
        "class == ADDRESS_PUBLIC || address->bytes[12] == 127 ||",
        "resolves_to_loopback",
    ),
    "server-name": Removal(
        MATCH, "if (is_name && text_equal(named.host, destination->host))", "if (is_name)", "tls_only_for_the_name"
    ),
    "caps": Removal("proxy/meter.c", "if (!caps[flow] ||", "if (true ||", "against_a_cap"),
    "secret-hosts": Removal(
        MATCH,
        "return find_rule(&secret->hosts, ALLOWING, destination, method, target) != NULL;",
        "return true;",
        "to_no_other_host",
    ),
    "secret-places": Removal(
        "proxy/swap.c", "credential->secret->swap & swap_find_in_target(", "swap_find_in_target(", "only_if_its_entry"
    ),
    "signing-key": Removal(
        "proxy/inject.c", "credential->secret->injection != INJECT_AWS_SIGV4 && ", "", "signing_key_is_never_sent"
    ),
    "secret-command-trust": Removal(
        "src/policy/secret.c", '!draft_require_trust(draft, "name a secret", error)', "false", "of_an_untrusted_policy"
    ),
    "secret-command-reach": Removal(
        "src/network/secret_value.c", "= exposed_folders(arena, policy, plan);", "= {0};", "sandbox_could_change"
    ),
    "ssh-agent-requests": Removal(
        "proxy/ssh_agent.c", "if (request.kind == SSH_REQUEST_REFUSED)", "if (false)", "cannot_add_remove_or_lock"
    ),
    "verification": Removal(
        "proxy/upstream.c", "SET(SSL_VERIFYPEER, 1L)", "SET(SSL_VERIFYPEER, 0L)", "cannot_be_verified"
    ),
    "server-key": Removal(KEYS, "CRYPTO_memcmp(key->digest, digest, sizeof digest) == 0", "true", "needs_a_key"),
    "server-token": skipping(
        KEYS, "token_matches(const char *text, const char *token)", "text", "only_its_own_sandbox"
    ),
    "server-ownership": Removal(ROUTER, "guest->owner != request->key", "false", "sandbox_of_another"),
    "server-entry": Removal(ROUTER, "request->key == guest->owner", "request->key", "sandbox_of_another"),
    "server-origin": Removal(ROUTER, 'request_header(request, "Origin")', "false", "web_page_cannot_drive"),
    "server-host": skipping(ROUTER, "is_rebound(struct http_request *request)", "false", "web_page_cannot_drive"),
    "scrubbing": Removal(
        "proxy/server.c",
        '    headers_set(arena, &exchange->request.headers, "Accept-Encoding"',
        '    exchange->patterns.count = 0;\n    headers_set(arena, &exchange->request.headers, "Accept-Encoding"',
        "echoes_the_secret",
    ),
    "server-owner": Removal(
        "src/http/e2b/sandbox_list.c", "guest->owner == request->key && ", "", "only_its_own_sandboxes"
    ),
    "server-templates": Removal(
        "src/http/program/catalog.c",
        "!entry->owner || text_equal(entry->owner, key->id)",
        "key && entry",
        "own_templates",
    ),
    "server-images": Removal(
        "src/http/program/allowed_images.c",
        "bool is_listed = false;",
        "bool is_listed = true;",
        "on_the_operators_list",
    ),
    "server-memory": Removal(
        "src/http/program/ceiling.c", "if (spec->memory > most)", "if (false)", "cannot_be_honoured"
    ),
    "server-notices": Removal(
        "src/policy/resolve.c", "policy->is_served = true;", "true;", "nothing_of_the_hosts_files"
    ),
    "server-addresses": Removal(
        "src/http/program/egress.c", "return !is_public(narrow);", "return false;", "open_a_private_address"
    ),
    "server-unreachable": skipping(
        "src/http/program/egress.c",
        "bool egress_name_server(struct arena *arena, struct strings *deny, cordon_error **error)",
        "true",
        "neither_the_server",
    ),
    "server-port-token": Removal("src/http/program/router.c", "settings.has_public_ports && ", "", "stays_outside"),
    "server-port-stripping": Removal(
        "src/http/program/port_heads.c", "return is_known;", "return is_known && false;", "stays_outside"
    ),
    "server-own-ports": skipping(
        "src/sandbox/long_lived_network.c",
        "may_connect(const struct sandbox *sandbox, uint16_t port, cordon_error **error)",
        "true",
        "ports_that_lead_out",
    ),
    "server-sandbox-count": Removal(
        "src/http/program/guest.c", "counted.sandboxes >= settings.max_sandboxes", "false", "past_a_cap_gets_429"
    ),
    "server-total-memory": Removal(
        "src/http/program/guest.c", "guest->spec.memory > settings.max_memory", "0 > UINT64_MAX", "past_a_cap_gets_429"
    ),
    "server-hosts": Removal(
        "src/http/program/egress.c",
        "bool is_allowed = asked.kind == RULE_ANY_HOST;",
        "bool is_allowed = true;\n    if (asked.kind == RULE_NAME) strings_add_once(arena, allow, hosts);",
        "never_widens_them",
    ),
    "server-snapshots": Removal(
        "src/http/e2b/snapshots.c", "!catalog_shows(request->key, entry) ||", "", "only_its_own_snapshots"
    ),
    "server-private-ports": Removal(
        ROUTER, " && guest->spec.allows_public_traffic));", "));", "public_ports_open_only"
    ),
    "server-traffic-token": Removal(ROUTER, "(request->port != ENVD_PORT &&\n", "(\n", "public_ports_open_only"),
    "guard-root": Removal(RESTRICTIONS, "view.source = outermost_source(planner, mount);", "", "makes_anew"),
    "copy-names": Removal(COPY_OUT, "strchr(name, '/') ||", "", "that_lies_writes_nothing"),
    "copy-modes": Removal(COPY_OUT, "O_CLOEXEC, mode & ACCESSPERMS);", "O_CLOEXEC, mode);", "that_lies_writes_nothing"),
    "copy-links": Removal(COPY_OUT, "!S_ISLNK(mode) && S_ISLNK(before.mode)", "false", "written_through_a_link"),
    "pool-etc": skipping("src/sandbox/stamp.c", "stamp_etc_is_unchanged(struct stamp *stamp)", "true", "roots_alone"),
    "pool-freshness": skipping(
        "src/sandbox/stamp.c",
        "bool stamp_equal(const struct stamp *a, const struct stamp *b)",
        "true",
        "outdates_what_is_ready",
    ),
    "server-key-file": Removal(
        "src/policy/resolve.c", "if (served->hidden[i])", "if (false)", "private_home_on_read_only"
    ),
}
