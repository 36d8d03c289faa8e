/* cordon explain and cordon doctor. */
#include "cli/cli.h"

#include <stdio.h>

static void print_answer(const struct invocation *invocation, const cordon_answer *answer)
{
    if (invocation->flags[FLAG_JSON])
        puts(cordon_answer_json(answer));
    else
        printf("%s", cordon_answer_text(answer));
}

static int explain_main(struct invocation *invocation)
{
    if (invocation->operand_count > 1)
        return refuse_usage(invocation, "cordon explain takes at most one path, and no command");
    const char *path = invocation->operands[0];
    bool is_wasm = invocation->flags[FLAG_WASM] || invocation->flags[FLAG_FUEL];
    if (is_wasm && path)
        return refuse_usage(invocation, "cordon explain --wasm takes no path; the plan is the same for every module");
    cordon_error *error = NULL;
    uint64_t fuel = 0;
    if (!parse_fuel(invocation, &fuel, &error))
        return refuse(invocation, error);
    cordon_manager *manager = cordon_manager_new(invocation->config, &error);
    cordon_answer *answer = NULL;
    if (manager && is_wasm)
        answer = cordon_explain_wasm(manager, NULL, fuel, &error);
    else if (manager)
        answer = path ? cordon_explain_path(manager, NULL, path, &error) : cordon_explain(manager, NULL, &error);
    cordon_manager_free(manager);
    if (!answer)
        return refuse(invocation, error);
    print_answer(invocation, answer);
    cordon_answer_free(answer);
    return 0;
}

const struct subcommand explain_subcommand = {
    .name = "explain",
    .summary = "print the plan, or what a command could do with a path; run nothing",
    .usage = "  cordon explain [OPTIONS] [PATH]\n"
             "  cordon explain [OPTIONS] --wasm [--fuel N]\n",
    .examples = "  cordon explain --policy workspace-write --allow @github\n"
                "  cordon explain ~/.ssh/config\n",
    .flags = WITH_COMMON | WITH(FLAG_JSON) | WITH(FLAG_WASM) | WITH(FLAG_FUEL),
    .takes_policy = true,
    .main = explain_main,
};

static int doctor_main(struct invocation *invocation)
{
    if (invocation->operand_count > 0)
        return refuse_usage(invocation, "cordon doctor takes no arguments");
    cordon_error *error = NULL;
    cordon_manager *manager = cordon_manager_new(invocation->config, &error);
    cordon_answer *answer = manager ? cordon_doctor(manager, &error) : NULL;
    cordon_manager_free(manager);
    if (!answer)
        return refuse(invocation, error);
    print_answer(invocation, answer);
    int status = cordon_answer_is_positive(answer) ? 0 : EXIT_REFUSED;
    cordon_answer_free(answer);
    return status;
}

const struct subcommand doctor_subcommand = {
    .name = "doctor",
    .summary = "try what works on this machine, and say how to mend the rest",
    .usage = "  cordon doctor [--json]\n"
             "  cordon doctor --backend kubernetes [--image REF] [--json]\n",
    .examples = "  cordon doctor\n",
    .flags = WITH(FLAG_HELP) | WITH(FLAG_JSON),
    .policy_options = (const char *const[]){"backend", "kube-context", "kube-namespace", "image", "pod-template",
                                            "memory", "cpus", NULL},
    .main = doctor_main,
};
