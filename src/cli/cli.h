/* The command line. It uses only cordon.h, so whatever it does, a program can do too. */
#pragma once

#include "cordon.h"

#define EXIT_REFUSED 125
#ifndef COUNT_OF
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#endif

/* Options of the command line alone. Those of a policy come from cordon_option_at. */
enum flag {
    FLAG_COMMAND,
    FLAG_TTY,
    FLAG_NO_TTY,
    FLAG_OUTSIDE,
    FLAG_DETACH,
    FLAG_SIGNAL,
    FLAG_WASM,
    FLAG_FUEL,
    FLAG_LANG,
    FLAG_SERVERS,
    FLAG_LIMITS,
    FLAG_JSON,
    FLAG_FOLLOW,
    FLAG_STAT,
    FLAG_SKIP_IGNORED,
    FLAG_REPORT,
    FLAG_CACHES,
    FLAG_STOP,
    FLAG_ALL,
    FLAG_LIST,
    FLAG_YES,
    FLAG_OUTPUT,
    FLAG_QUIET,
    FLAG_VERBOSE,
    FLAG_HELP,
    FLAG_COUNT,
};

#define WITH(flag) (1U << (flag))
#define WITH_COMMON (WITH(FLAG_QUIET) | WITH(FLAG_VERBOSE) | WITH(FLAG_HELP))

extern const cordon_option flag_options[FLAG_COUNT];

struct invocation {
    const struct subcommand *subcommand;
    cordon_config *config;
    const char *flags[FLAG_COUNT]; /* NULL if not given, "" for a switch */
    char **operands;               /* NULL-terminated */
    size_t operand_count;
    char **server_options; /* as cordon_serve takes them, or NULL */
    size_t server_option_count;
    const char *fixed_option; /* the first that was given which a running sandbox cannot take, or NULL */
};

struct subcommand {
    const char *name;
    const char *summary;
    const char *usage;
    const char *examples;
    unsigned flags;
    bool takes_policy;  /* the options of cordon_option_at */
    bool takes_server;  /* the options of cordon_serve_option_at */
    bool takes_program; /* options end at the first operand */
    bool takes_name;    /* or at the second; and of the policy's options, those of one command are accepted */
    const char *const *policy_options; /* without takes_policy: the few that it accepts, then NULL */
    int (*main)(struct invocation *invocation);
};

extern const struct subcommand run_subcommand, build_subcommand, trust_subcommand, gc_subcommand;
extern const struct subcommand explain_subcommand, doctor_subcommand;
extern const struct subcommand shell_subcommand, start_subcommand, exec_subcommand, cp_subcommand, ls_subcommand,
    stop_subcommand, logs_subcommand;
extern const struct subcommand ps_subcommand, kill_subcommand;
extern const struct subcommand setup_subcommand, learn_subcommand;
extern const struct subcommand diff_subcommand, apply_subcommand, discard_subcommand, stages_subcommand;
extern const struct subcommand wasm_subcommand, image_subcommand, home_subcommand;
extern const struct subcommand snapshot_subcommand, pause_subcommand, resume_subcommand;
extern const struct subcommand allow_subcommand, deny_subcommand, publish_subcommand;
extern const struct subcommand mcp_subcommand, code_subcommand, agent_subcommand, serve_subcommand;

/* arguments.c: false once it has said what is wrong. It reorders argv. */
bool parse_arguments(struct invocation *invocation, char **argv);
/* 0 without --fuel. */
bool parse_fuel(const struct invocation *invocation, uint64_t *fuel, cordon_error **error);
void refuse_for_one_command(const char *option, cordon_error **error);
bool accepts_option(const struct subcommand *subcommand, const cordon_option *option);

/* processes.c */
bool parse_process_id(const char *text, uint64_t *id, cordon_error **error);

/* run.c: prints and saves how a run ended, frees the result or the error, and gives the exit status. */
struct report_file;
int conclude_run(const struct invocation *invocation, struct report_file *file, cordon_result *result,
                 cordon_error *error);

/* option_scope.c: what a subcommand says of an option. It may accept more than it lists. */
struct option_text {
    char summary[160];   /* with no default */
    char line[272];      /* with it */
    char by_default[96]; /* empty if there is none to state */
};

bool lists_option(const struct subcommand *subcommand, const cordon_option *option);
/* With no subcommand, the default is that of the option's table. */
struct option_text describe_option(const struct subcommand *subcommand, const cordon_option *option);

/* subcommands.c */
#define OPTION_LIMIT 128

struct option_list {
    const cordon_option *items[OPTION_LIMIT]; /* those of one section are together */
    size_t count;
};

extern const struct subcommand *const subcommands[]; /* NULL-terminated */
const struct subcommand *find_subcommand(const char *name);
struct option_list list_options(const struct subcommand *subcommand);
bool opens_section(const struct option_list *list, size_t index);

/* help.c */
#define OVERVIEW "cordon runs a command that nobody has vetted, so that it can do its job and nothing else."
#define EXIT_STATUSES                                                                                                  \
    "the command's own; 128+N for signal N; 137 out of memory; 124 out of time;\n"                                     \
    "125 cordon refused or failed; 126 not executable; 127 not found."

void print_overview(void);
void print_help(const struct subcommand *subcommand);

/* messages.c. The refusals print a report as well under --json, and return EXIT_REFUSED. */
void say(const char *format, ...) __attribute__((format(printf, 1, 2)));
void say_error(const cordon_error *error);
void connect_messages(struct invocation *invocation);
/* For a named sandbox that one thread runs and then stops: the stop names the command's finds again. */
void say_warnings_once(struct invocation *invocation);
/* Frees the error. */
int refuse(const struct invocation *invocation, cordon_error *error);
int refuse_usage(const struct invocation *invocation, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Keeps an error that is there already. */
void set_usage_error(cordon_error **error, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Returns status, or EXIT_REFUSED if stdout could not be written. */
int finish_output(int status);

/* signals.c: passes Ctrl-C and its like to the request; the second one kills. NULL stops that. */
void forward_signals_to(cordon_request *request);
/* An eventfd that SIGINT, SIGTERM and SIGHUP make readable, or -1. A second signal of the same kind ends cordon. */
int watch_stop_signals(void);
/* The signal that did so, or 0. */
int stop_signal(void);
