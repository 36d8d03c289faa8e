/*
 * cordon runs a command that nobody has vetted, so that it can do its job and nothing else.
 *
 * Handles are opaque. A failing call returns NULL or false, and sets *error if error is not NULL; start with
 * *error at NULL. A command that ran and failed, or was killed, is a result, not an error. Every _free function
 * accepts NULL. Strings belong to the handle that returned them.
 *
 * A manager may be used from many threads at once. Any other handle may be read from many threads, but changed
 * by one at a time. The library never prints, exits or installs a signal handler.
 */
#ifndef CORDON_H
#define CORDON_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define CORDON_VERSION "0.1.0"

typedef struct cordon_config cordon_config;
typedef struct cordon_manager cordon_manager;
typedef struct cordon_request cordon_request;
typedef struct cordon_result cordon_result;
typedef struct cordon_error cordon_error;

/* The version of the library that is loaded. */
const char *cordon_version(void);

/*
 * Raises this process's soft limit on open files to the hard limit, for a program that holds many sandboxes. Commands
 * still get the limit as it was before. No other call changes it. A program that uses select() must not call this.
 */
void cordon_raise_file_limit(void);

/* Errors */

/* An "invalid" error of the caller's own, so that a wrapper can report its refusals alike. hint may be NULL. */
cordon_error *cordon_error_new(const char *message, const char *hint);
const char *cordon_error_message(const cordon_error *error);
/* A stable word, such as "invalid" or "unavailable"; docs/c-api.md lists them. */
const char *cordon_error_code(const cordon_error *error);
/* The remedy, or "". */
const char *cordon_error_hint(const cordon_error *error);
bool cordon_error_retryable(const cordon_error *error);
/* The errno behind it, such as ENOENT, EACCES, EISDIR or EFBIG; or 0. */
int cordon_error_errno(const cordon_error *error);
/* A report whose outcome is "refused" or "failed", or NULL when memory has run out. Release it with free(). */
char *cordon_error_report(const cordon_error *error);
void cordon_error_free(cordon_error *error);

/* Configuration */

typedef enum {
    CORDON_LOG_WARNING, /* a risk that the user should know of */
    CORDON_LOG_NOTICE,  /* a limit or wall that the command met, with the flag that lifts it */
    CORDON_LOG_DEBUG,
} cordon_log_level;

/*
 * Callbacks run on the thread that called into the library, with two exceptions. A long-lived sandbox also calls the
 * log and event callbacks from a thread of the library's, and they must not call into that sandbox. The approval
 * callback always runs on a thread of the library's.
 */
typedef void cordon_log_callback(void *context, cordon_log_level level, const char *message);
/* Progress of a download, in bytes. The last call of each has finished set. */
typedef void cordon_progress_callback(void *context, const char *subject, uint64_t done, uint64_t total, bool finished);

cordon_config *cordon_config_new(void);
cordon_config *cordon_config_copy(const cordon_config *config);
/* Chooses a built-in policy or a policy file. What cordon_config_set has set stays. */
bool cordon_config_load(cordon_config *config, const char *name_or_path, cordon_error **error);
/* option is a long flag without its dashes, such as "memory" or "allow". A switch takes "true", "false" or NULL. */
bool cordon_config_set(cordon_config *config, const char *option, const char *value, cordon_error **error);
/* The value that was last set, or NULL if the option is left to the policy. */
const char *cordon_config_get(const cordon_config *config, const char *option);
/*
 * Whom the configuration's runs are for, so that one process can serve many callers. Each call replaces a part of the
 * process's own state, which is otherwise read when a run starts or a sandbox opens. Make them before setting options.
 * environment holds "NAME=VALUE" and ends with NULL; directory is absolute. Both are copied.
 * CORDON_LIBEXEC, the names of named sandboxes, the host's side of a copy, and calls that take no configuration
 * still go by the process's own.
 */
bool cordon_config_set_caller_environment(cordon_config *config, const char *const *environment, cordon_error **error);
bool cordon_config_set_caller_directory(cordon_config *config, const char *directory, cordon_error **error);
bool cordon_config_set_caller_umask(cordon_config *config, unsigned mask, cordon_error **error);
/* Reads the SANDBOX_* variables, which rank below cordon_config_set and above policy files. */
bool cordon_config_read_environment(cordon_config *config, cordon_error **error);
void cordon_config_set_log(cordon_config *config, cordon_log_callback *callback, void *context);
void cordon_config_set_progress(cordon_config *config, cordon_progress_callback *callback, void *context);
void cordon_config_free(cordon_config *config);

/* Events and approvals. docs/audit.md describes both. */

/* json is the line that the audit log gets, without its line end, and kind is its "event". Both last for the call. */
typedef void cordon_event_callback(void *context, const char *kind, const char *json);
/*
 * True lets the command reach a host that no rule allows, for the rest of the run. port is 0 for a name's look-up.
 * It gets one call at a time for each run, and the run does not return before the callback has.
 */
typedef bool cordon_approval_callback(void *context, const char *host, uint16_t port);

void cordon_config_set_event_callback(cordon_config *config, cordon_event_callback *callback, void *context);
/* A connection waits for its answer for wait_ms, and is then denied. 0 is a minute; the most is half an hour. */
void cordon_config_set_approval_callback(cordon_config *config, cordon_approval_callback *callback, void *context,
                                         uint32_t wait_ms);

typedef struct {
    const char *name;
    const char *argument; /* such as "SIZE"; NULL for a switch */
    const char *section;  /* the heading that it stands under in --help */
    const char *help;
    char letter; /* its short form, or 0 */
} cordon_option;

/* Lists the options of cordon_config_set. NULL past the last. */
const cordon_option *cordon_option_at(size_t index);

/* Managers */

/* Takes a copy of the configuration. */
cordon_manager *cordon_manager_new(const cordon_config *config, cordon_error **error);
/* Whether a sandbox could be built now. Tries once, with no retry. */
bool cordon_manager_is_available(cordon_manager *manager);
/* Checks the policy and the backend. The first run implies it. */
bool cordon_manager_initialize(cordon_manager *manager, cordon_error **error);
bool cordon_manager_is_initialized(cordon_manager *manager);
const cordon_config *cordon_manager_config(const cordon_manager *manager);
/* The port of the proxy as commands see it, on their own loopback. */
int cordon_manager_proxy_port(const cordon_manager *manager);
/* Cancels the runs in progress and waits for their clean-up. The manager can be initialised again. */
void cordon_manager_shutdown(cordon_manager *manager);
void cordon_manager_free(cordon_manager *manager);

/* Running a shell line and capturing its output. workspace may be NULL; env is "K=V", NULL-terminated, or NULL. */

cordon_result *cordon_execute(cordon_manager *manager, const char *shell_line, const char *workspace,
                              const char *const *env, cordon_error **error);
/* The same, under workspace-write unless the configuration names a policy. */
cordon_result *cordon_build(cordon_manager *manager, const char *shell_line, const char *workspace,
                            const char *const *env, cordon_error **error);
cordon_result *cordon_execute_with_policy(cordon_manager *manager, const char *shell_line, const char *workspace,
                                          const char *policy, const char *const *env, cordon_error **error);

/* The general form. A setter that runs out of memory makes the later cordon_run fail. */

typedef enum {
    CORDON_STDOUT = 1,
    CORDON_STDERR = 2,
} cordon_stream;

/* Returning false closes that stream, as a reader that has gone away would. */
typedef bool cordon_output_callback(void *context, cordon_stream stream, const char *bytes, size_t length);

/* argv is NULL-terminated, and reaches the program untouched. */
cordon_request *cordon_request_new(const char *const *argv, cordon_error **error);
cordon_request *cordon_request_new_shell(const char *shell_line, cordon_error **error);
void cordon_request_set_workspace(cordon_request *request, const char *workspace);
void cordon_request_set_directory(cordon_request *request, const char *directory);
/* NAME|UID[:GID], as --user has it. A long-lived sandbox must have been opened with an image's accounts. */
void cordon_request_set_user(cordon_request *request, const char *user);
void cordon_request_set_policy(cordon_request *request, const char *name_or_path);
/* Makes workspace-write the default policy, as cordon_build does. */
void cordon_request_set_build(cordon_request *request, bool is_build);
void cordon_request_add_env(cordon_request *request, const char *assignment);
/* In place of the policy's time-out. 0 is none. */
void cordon_request_set_timeout(cordon_request *request, double seconds);
/* For a number that a model chose: the shorter of this and the policy's time-out applies. 0 leaves the policy's. */
void cordon_request_shorten_timeout(cordon_request *request, double seconds);
/* stdin is empty unless one of these is called. The bytes are copied; the descriptor is read, and not closed. */
void cordon_request_set_stdin(cordon_request *request, const void *bytes, size_t length);
void cordon_request_set_stdin_fd(cordon_request *request, int fd);
/* Output is captured in the result, up to max-output, and also passed whole to the callback. */
void cordon_request_set_output_callback(cordon_request *request, cordon_output_callback *callback, void *context);
/* Copies output to descriptors, with no cap, in place of capturing it. The command never holds them. */
void cordon_request_set_output_fds(cordon_request *request, int stdout_fd, int stderr_fd);
/* These two are safe from any thread and from a signal handler. A request that was cancelled stays cancelled. */
void cordon_request_signal(cordon_request *request, int signal_number);
void cordon_request_cancel(cordon_request *request);
void cordon_request_free(cordon_request *request);

/* A request serves one call at a time. */
cordon_result *cordon_run(cordon_manager *manager, cordon_request *request, cordon_error **error);

/*
 * A command in progress, for a caller with an event loop of its own: start, poll, finish. One thread drives it at a
 * time. Its request must outlast it, and every exec must be finished, or its manager's or sandbox's shutdown waits for
 * ever.
 */
typedef struct cordon_exec cordon_exec;

/* Builds the sandbox, which may take long, and starts the command. cordon_run is this and cordon_exec_finish. */
cordon_exec *cordon_run_start(cordon_manager *manager, cordon_request *request, cordon_error **error);
/* A descriptor that is readable when cordon_exec_poll has something to do, or -1. It lasts until the exec is finished.
 */
int cordon_exec_fd(cordon_exec *exec, cordon_error **error);
/* Moves input, output and signals, without waiting. True once the command has ended and its output is delivered. */
bool cordon_exec_poll(cordon_exec *exec);
/* Waits for that, closes a one-shot run's sandbox, and frees the exec. Given NULL, it returns NULL. */
cordon_result *cordon_exec_finish(cordon_exec *exec, cordon_error **error);

/*
 * A sandbox that stays open between commands, keeping /tmp, HOME and background processes. Any number of threads may
 * use it at once. Paths are as commands see them; relative ones start at cordon_sandbox_directory.
 */

typedef struct cordon_sandbox cordon_sandbox;

/* Takes a copy of the configuration, which gives the workspace and the policy. */
cordon_sandbox *cordon_sandbox_open(const cordon_config *config, cordon_error **error);
/* A time-out or a cancellation ends this command and all that it started, and nothing else. */
cordon_result *cordon_sandbox_run(cordon_sandbox *sandbox, cordon_request *request, cordon_error **error);
/* Starts the command. cordon_sandbox_run is this and cordon_exec_finish. */
cordon_exec *cordon_sandbox_exec(cordon_sandbox *sandbox, cordon_request *request, cordon_error **error);
/* Makes the folders above it. A file that exists keeps its mode. */
bool cordon_sandbox_write_file(cordon_sandbox *sandbox, const char *path, const void *bytes, size_t length,
                               cordon_error **error);
/* EFBIG past limit bytes; 0 is no limit. A NUL follows the content. length may be NULL. Release it with free(). */
char *cordon_sandbox_read_file(cordon_sandbox *sandbox, const char *path, size_t limit, size_t *length,
                               cordon_error **error);
const char *cordon_sandbox_directory(const cordon_sandbox *sandbox);
/* Copies a remote engine's changes so far into the stage. Does nothing without a stage, or with a local engine. */
bool cordon_sandbox_update_stage(cordon_sandbox *sandbox, cordon_error **error);
/* False, with the cause, once the sandbox has ended. */
bool cordon_sandbox_check(cordon_sandbox *sandbox, cordon_error **error);
/*
 * Cancels the commands in progress, waits for the calls in progress, and ends every process. The result is the report
 * of the sandbox itself, whose outcome is "failed" if it had ended by itself, or if changes did not reach the
 * workspace. If a remote sandbox's changes cannot be saved anywhere, it stays open and the call fails.
 * cordon_sandbox_close follows.
 */
cordon_result *cordon_sandbox_shutdown(cordon_sandbox *sandbox, cordon_error **error);
/*
 * Change the network rules of a running sandbox, at once. A list ends with NULL, and holds what --allow takes. Of the
 * rules added so, the latest that matches decides; only a deny rule of the policy outranks it. Connections that the new
 * rules deny are closed. A refusal changes nothing. Unless notes is NULL, it gets lines for the user, to free(), or
 * NULL: they say which part cannot take effect.
 */
bool cordon_sandbox_allow(cordon_sandbox *sandbox, const char *const *rules, char **notes, cordon_error **error);
bool cordon_sandbox_deny(cordon_sandbox *sandbox, const char *const *rules, char **notes, cordon_error **error);
/*
 * Replaces all the added rules in one step. Deny wins between the two lists, except that a denied "*" takes away only
 * the policy's hosts, and so leaves exactly those of allow. Either may be NULL; both bring the policy's rules back.
 */
bool cordon_sandbox_set_rules(cordon_sandbox *sandbox, const char *const *allow, const char *const *deny, char **notes,
                              cordon_error **error);
/* ports is "[HOST_PORT:]PORT"; a host port of 0 picks a free one. Returns the port on the host's 127.0.0.1, or 0. */
uint16_t cordon_sandbox_publish(cordon_sandbox *sandbox, const char *ports, cordon_error **error);
/* Suspends every process, and the clocks of time-outs. Commands and file transfers are refused until it is resumed. */
bool cordon_sandbox_pause(cordon_sandbox *sandbox, cordon_error **error);
bool cordon_sandbox_resume(cordon_sandbox *sandbox, cordon_error **error);
/* Stores the writable root as an image. The sandbox is paused meanwhile, and calls that begin then wait. */
bool cordon_sandbox_snapshot(cordon_sandbox *sandbox, const char *image, cordon_error **error);
/* A snapshot that moves the files, and then cordon_sandbox_shutdown. If the snapshot fails, the sandbox goes on. */
cordon_result *cordon_sandbox_shutdown_to_image(cordon_sandbox *sandbox, const char *image, cordon_error **error);
/* Ends the sandbox in any case, logs what cordon_sandbox_shutdown has not reported, and frees. Accepts NULL. */
void cordon_sandbox_close(cordon_sandbox *sandbox);

/* Results */

/* The command's own; 128+N for signal N; 137 out of memory or disk; 124 out of time; 126 not executable; 127 not found.
 */
int cordon_result_exit_code(const cordon_result *result);
/* "exited", "signaled", "timeout", "out_of_memory", "out_of_disk", "cpu_time", "cancelled" or "failed"; and for a
 * WebAssembly module, "out_of_fuel" or "trapped". */
const char *cordon_result_outcome(const cordon_result *result);
/* Exact bytes, followed by a NUL that length leaves out. length may be NULL. */
const char *cordon_result_stdout(const cordon_result *result, size_t *length);
const char *cordon_result_stderr(const cordon_result *result, size_t *length);
const char *cordon_result_output(const cordon_result *result, size_t *length);
bool cordon_result_truncated(const cordon_result *result);
/* Why cordon had to stop the command, if the outcome is "failed" or "trapped"; else NULL. */
const cordon_error *cordon_result_error(const cordon_result *result);
const char *cordon_result_json(const cordon_result *result);
void cordon_result_free(cordon_result *result);

/* Questions, which run none of the caller's commands. docs/explain.md describes the answers. */

typedef struct cordon_answer cordon_answer;

/* The plan that a run would follow, or the error that would refuse it. workspace may be NULL. */
cordon_answer *cordon_explain(cordon_manager *manager, const char *workspace, cordon_error **error);
/* Whether a command could read or write a path of the host, why, and the flag that would let it. */
cordon_answer *cordon_explain_path(cordon_manager *manager, const char *workspace, const char *path,
                                   cordon_error **error);
/* Tries each backend and kernel feature. A check that fails is part of the answer, not an error. */
cordon_answer *cordon_doctor(cordon_manager *manager, cordon_error **error);
/* Tables for a terminal, with control characters escaped. */
const char *cordon_answer_text(const cordon_answer *answer);
const char *cordon_answer_json(const cordon_answer *answer);
/* For a path: it is visible. For the doctor: commands can run. For a plan: always true. */
bool cordon_answer_is_positive(const cordon_answer *answer);
void cordon_answer_free(cordon_answer *answer);

/* Finding out what commands need. docs/packages.md describes both. */

/* Sees what setup found, and says whether to save it. */
typedef bool cordon_setup_callback(void *context, const cordon_answer *found);

/*
 * Runs one query with each installed package manager, and saves the hosts and mirror settings as @packages. names is
 * NULL-terminated; NULL or empty means all. A NULL confirm saves unasked. The answer is positive if anything was saved.
 */
cordon_answer *cordon_setup(cordon_manager *manager, const char *const *names, cordon_setup_callback *confirm,
                            void *context, cordon_error **error);
/* Runs the request as a build, with public hosts open. If it exits with 0, writes the policy that it needed. */
cordon_result *cordon_learn(cordon_manager *manager, cordon_request *request, const char *output, cordon_error **error);

/* Permissions: a set of these bits. docs/plugins.md says what each opens. */

typedef uint32_t cordon_permissions;

#define CORDON_PERMIT_NONE 0x00U
#define CORDON_PERMIT_NETWORK 0x01U
#define CORDON_PERMIT_FILESYSTEM 0x02U
#define CORDON_PERMIT_GPU 0x04U
#define CORDON_PERMIT_AUDIO 0x08U
#define CORDON_PERMIT_VIDEO 0x10U
#define CORDON_PERMIT_MEMORY_LARGE 0x20U
#define CORDON_PERMIT_ALL 0x3fU

cordon_permissions cordon_permissions_grant(cordon_permissions held, cordon_permissions added);
cordon_permissions cordon_permissions_revoke(cordon_permissions held, cordon_permissions removed);
/* Whether every one that is wanted is held. */
bool cordon_permissions_test(cordon_permissions held, cordon_permissions wanted);
/* The word that --permit takes for one bit, for all or for none; else NULL. */
const char *cordon_permission_name(cordon_permissions permission);
/* Exactly these, in place of the policy's. */
bool cordon_config_set_permissions(cordon_config *config, cordon_permissions permissions, cordon_error **error);

/*
 * Budgets, for plug-ins inside the caller's own process. A budget is bookkeeping, not a wall: it binds only code that
 * asks. It may be used from many threads at once.
 */

typedef struct cordon_budget cordon_budget;

/* 0 is no limit. */
typedef struct {
    cordon_permissions permissions;
    uint64_t memory_bytes; /* from 1 to 256 MiB, unless CORDON_PERMIT_MEMORY_LARGE is held */
    uint64_t cpu_time_ns;
    uint64_t timeout_ns; /* counted from cordon_budget_new */
} cordon_budget_limits;

typedef struct {
    cordon_budget_limits limits;
    uint64_t memory_bytes, peak_memory_bytes, cpu_time_ns, elapsed_ns;
} cordon_budget_usage;

/* error is never NULL. */
typedef bool cordon_budget_callback(void *context, cordon_budget *budget, cordon_error **error);

/* As the policy plugin: no permissions, 256 MiB, 2.5 s of CPU time and 5 s. */
cordon_budget_limits cordon_budget_default_limits(void);
/* limits may be NULL, for the default ones. */
cordon_budget *cordon_budget_new(const cordon_budget_limits *limits, cordon_error **error);
bool cordon_budget_check_permission(const cordon_budget *budget, cordon_permissions wanted, cordon_error **error);
/* CORDON_PERMIT_FILESYSTEM allows every path until one is listed. Taking away the last one allows none. */
bool cordon_budget_allow_path(cordon_budget *budget, const char *path, cordon_error **error);
bool cordon_budget_revoke_path(cordon_budget *budget, const char *path, cordon_error **error);
/* Judges where the path leads, through ".." and links. It need not exist. */
bool cordon_budget_check_path(cordon_budget *budget, const char *path, cordon_error **error);
/* A charge that would pass the limit changes nothing, and fails with the code "exceeded". */
bool cordon_budget_charge_memory(cordon_budget *budget, uint64_t bytes, cordon_error **error);
bool cordon_budget_charge_cpu_time(cordon_budget *budget, uint64_t nanoseconds, cordon_error **error);
/* Stops at zero. */
void cordon_budget_release_memory(cordon_budget *budget, uint64_t bytes);
bool cordon_budget_check_deadline(const cordon_budget *budget, cordon_error **error);
cordon_budget_usage cordon_budget_snapshot(cordon_budget *budget);
/* Checks the deadline, calls back on this thread, charges its CPU time and checks again. It never interrupts. */
bool cordon_budget_run(cordon_budget *budget, cordon_budget_callback *callback, void *context, cordon_error **error);
void cordon_budget_free(cordon_budget *budget);

/* Stages: the changes of runs with the option "stage". The configuration says whose workspace is meant. */

typedef enum {
    CORDON_DIFF_PATCH,
    CORDON_DIFF_STAT,
    CORDON_DIFF_JSON
} cordon_diff_format;

typedef unsigned cordon_review_flags;
#define CORDON_REVIEW_SKIP_IGNORED 0x01U /* what git would ignore is left out, and stays in the stage */
#define CORDON_REVIEW_FOLD_IGNORED 0x02U /* CORDON_DIFF_STAT gives each ignored folder one line */

/* Text to free(). length may be NULL. It works while a sandbox holds the stage. */
char *cordon_stage_diff(const cordon_config *config, const char *name, cordon_diff_format format, size_t *length,
                        cordon_error **error);
/* paths is a NULL-terminated list that starts at the working directory, or NULL for all. A refusal changes nothing. */
bool cordon_stage_apply(const cordon_config *config, const char *name, const char *const *paths, cordon_error **error);
/* Both with paths, as for cordon_stage_apply, and flags. */
char *cordon_stage_diff_with(const cordon_config *config, const char *name, cordon_diff_format format,
                             const char *const *paths, cordon_review_flags flags, size_t *length, cordon_error **error);
bool cordon_stage_apply_with(const cordon_config *config, const char *name, const char *const *paths,
                             cordon_review_flags flags, cordon_error **error);
/* name may also be an id from cordon_stage_list_all. */
bool cordon_stage_discard(const cordon_config *config, const char *name, cordon_error **error);
/* Text to free(): a name a line, or a JSON array. */
char *cordon_stage_list(const cordon_config *config, bool as_json, cordon_error **error);
/* The same for all workspaces, with the remote changes that could not be applied. Each has an id. */
char *cordon_stage_list_all(const cordon_config *config, bool as_json, cordon_error **error);

/* MCP. docs/mcp.md describes the tools. */

/*
 * Opens a sandbox and offers it to one client, until input ends, output is closed or stop_fd (or -1) is readable. It
 * then cancels what runs and closes the sandbox, but no descriptor. Callbacks may run on several threads at once.
 */
bool cordon_mcp_serve(const cordon_config *config, int input_fd, int output_fd, int stop_fd, cordon_error **error);
/* Also offers search and execute, over the servers of this file (or NULL). One in the workspace must be trusted. */
bool cordon_mcp_serve_with_servers(const cordon_config *config, const char *servers_path, int input_fd, int output_fd,
                                   int stop_fd, cordon_error **error);

/* The HTTP server. docs/server.md describes it. */

/*
 * Serves sandboxes with this configuration until stop_fd (or -1) is readable, and then ends them. options is NULL, or
 * a NULL-terminated list of "NAME=VALUE", or "NAME" for a switch. Once it listens, it writes "export" lines to
 * output_fd.
 */
bool cordon_serve(const cordon_config *config, const char *const *options, int output_fd, int stop_fd,
                  cordon_error **error);
/* Lists those options. NULL past the last. */
const cordon_option *cordon_serve_option_at(size_t index);

/* As cp -r does. On the host, neither follows a link. docs/sandboxes.md gives the rules. */
bool cordon_sandbox_copy_in(cordon_sandbox *sandbox, const char *host_path, const char *path, cordon_error **error);
bool cordon_sandbox_copy_out(cordon_sandbox *sandbox, const char *path, const char *host_path, cordon_error **error);

/* Terminals. docs/sandboxes.md describes them. */

typedef void cordon_start_callback(void *context);

/* Gives the command a terminal of the sandbox's own. stdin is typed into it, and all that it shows is stdout. */
void cordon_request_set_terminal(cordon_request *request, uint16_t rows, uint16_t columns);
/* Safe from any thread and from a signal handler. */
void cordon_request_resize(cordon_request *request, uint16_t rows, uint16_t columns);
/* Called once the command has started, before any of its output: the time to put a terminal in raw mode. */
void cordon_request_set_start_callback(cordon_request *request, cordon_start_callback *callback, void *context);

/* Named sandboxes, which a keeper process owns. docs/sandboxes.md describes them. */

/* Returns when the sandbox is ready. It lasts until it is stopped, or has been idle for the option "idle". */
bool cordon_sandbox_start(const char *name, const cordon_config *config, cordon_error **error);
/* Every call on a sandbox works on this handle. cordon_sandbox_close only detaches: let its calls return first. */
cordon_sandbox *cordon_sandbox_attach(const char *name, cordon_error **error);
/* As cordon_sandbox_shutdown. The closing notices also go to the log callback of config, which may be NULL. */
cordon_result *cordon_sandbox_stop_with_result(const char *name, const cordon_config *config, cordon_error **error);
/* The same, but false if that result has an error. */
bool cordon_sandbox_stop(const char *name, cordon_error **error);
/* As cordon_sandbox_shutdown_to_image, with the notices of cordon_sandbox_stop_with_result. */
cordon_result *cordon_sandbox_stop_to_image(const char *name, const char *image, const cordon_config *config,
                                            cordon_error **error);
/* What the sandbox has said, also after its end: a line of text, or of JSON, for each. Release it with free(). */
char *cordon_sandbox_logs(const char *name, bool as_json, cordon_error **error);
/* This user's named sandboxes, as JSON. Release it with free(). */
char *cordon_sandbox_list(cordon_error **error);
/* For an attached sandbox: takes the options directory, env, env-file and timeout, and the log callback. */
bool cordon_request_configure(cordon_request *request, const cordon_config *config, cordon_error **error);
/* Removes the files of keepers that were killed. removed may be NULL. */
bool cordon_gc_names(size_t *removed, cordon_error **error);

/* Detached commands, and what a running sandbox uses. docs/processes.md describes them, and the JSON. */

/*
 * Starts a command that goes on after this call, and returns its process id, or 0. It has ended when all that it
 * started has. The request is copied; it takes no descriptor or output callback. The last 1 MiB of output is kept.
 */
uint64_t cordon_sandbox_spawn(cordon_sandbox *sandbox, const cordon_request *request, cordon_error **error);
/* Memory, CPU time and traffic as they are now, as a JSON object. Release it with free(). */
char *cordon_sandbox_usage(cordon_sandbox *sandbox, cordon_error **error);
/* The same under "usage", and under "processes" every command that runs, and the detached ones that have ended. */
char *cordon_sandbox_processes(cordon_sandbox *sandbox, cordon_error **error);
/*
 * Sends a signal to a command's process group. 0 ends the command and all that it started, and waits for that if it
 * is detached. A command that has already ended is no failure.
 */
bool cordon_sandbox_kill(cordon_sandbox *sandbox, uint64_t id, int signal_number, cordon_error **error);
/* Waits up to wait_ms for a detached command. *result is NULL if it still runs, and else the caller's to free. */
bool cordon_sandbox_wait(cordon_sandbox *sandbox, uint64_t id, uint32_t wait_ms, cordon_result **result,
                         cordon_error **error);

/* A reader's place in a detached command's output. It starts as zeros. */
typedef struct {
    uint64_t position; /* counts the bytes of both streams */
    uint64_t skipped;  /* bytes before those of the latest call that were no longer kept */
    bool has_ended;    /* the command has ended, and all is read */
} cordon_cursor;

/*
 * Passes the output past the cursor to the callback, up to limit bytes (0 is no limit), and moves the cursor. If there
 * is none yet, it waits up to wait_ms. Returning false from the callback ends the call after that piece.
 */
bool cordon_sandbox_read_output(cordon_sandbox *sandbox, uint64_t id, cordon_cursor *cursor, size_t limit,
                                uint32_t wait_ms, cordon_output_callback *callback, void *context,
                                cordon_error **error);
/* The same for a named sandbox that has ended. */
bool cordon_sandbox_read_saved_output(const char *name, uint64_t id, cordon_cursor *cursor,
                                      cordon_output_callback *callback, void *context, cordon_error **error);

/* Reads what cordon_sandbox_logs gives, as it grows. */
typedef struct cordon_follower cordon_follower;

cordon_follower *cordon_follower_new(const char *name, bool as_json, cordon_error **error);
/* The new lines, to free(); "" if there is none within wait_ms. *has_ended says that no more will come. */
char *cordon_follower_read(cordon_follower *follower, uint32_t wait_ms, bool *has_ended, cordon_error **error);
void cordon_follower_free(cordon_follower *follower);

/* Coding agents. docs/agents.md describes profiles. */

typedef struct cordon_agent cordon_agent;

/* Reads the profile and finds the program. It takes a copy of the configuration, whose options win over the profile. */
cordon_agent *cordon_agent_new(const char *profile, const cordon_config *config, cordon_error **error);
/* The agent's command, for cordon_sandbox_run. arguments is NULL-terminated, or NULL. */
cordon_request *cordon_agent_request(const cordon_agent *agent, const char *const *arguments, cordon_error **error);
/* Starts a named sandbox, which ends with this process at the latest. The handle belongs to the agent. */
cordon_sandbox *cordon_agent_start(cordon_agent *agent, cordon_error **error);
/* The name that cordon_agent_start chose. */
const char *cordon_agent_sandbox_name(const cordon_agent *agent);
/* As cordon_sandbox_stop_with_result. */
cordon_result *cordon_agent_stop(cordon_agent *agent, cordon_error **error);
/* Also ends the sandbox, without waiting for it. */
void cordon_agent_free(cordon_agent *agent);
/*
 * Starts a sandbox for only the commands of an agent. The caller then runs the agent on the host, with the arguments,
 * environment and directory below, and ends with cordon_agent_stop. arguments is NULL-terminated, or NULL.
 */
cordon_agent *cordon_agent_start_outside(const char *profile, const cordon_config *config, const char *const *arguments,
                                         cordon_error **error);
const char *const *cordon_agent_host_argv(const cordon_agent *agent);
const char *const *cordon_agent_host_environment(const cordon_agent *agent);
const char *cordon_agent_host_directory(const cordon_agent *agent);
/* The tools of such an agent that no sandbox holds, in words for its user. */
const char *cordon_agent_unconfined(const cordon_agent *agent);
/* The profiles, and where their programs are. config may be NULL. */
cordon_answer *cordon_agent_list(const cordon_config *config, cordon_error **error);

/* Code that calls tools. docs/code.md describes programs, limits and error codes. */

/* Tools, limits, a stash and a pool of warm workers. Runs may come from many threads; set it up before the first. */
typedef struct cordon_code cordon_code;
typedef struct cordon_program cordon_program;
/* One tool call or resource read. */
typedef struct cordon_call cordon_call;

/* Runs on a thread of the library's, several at once, and answers before it returns. */
typedef void cordon_call_callback(void *context, cordon_call *call);

/* Takes a copy of the configuration, which gives the backend, the image and the audit log. */
cordon_code *cordon_code_new(const cordon_config *config, cordon_error **error);
/* option is a limit, such as "timeout_ms", or "pool_min", "pool_max" or "stash". */
bool cordon_code_set(cordon_code *code, const char *option, const char *value, cordon_error **error);
/* description and input_schema_json may be NULL. */
bool cordon_code_add_tool(cordon_code *code, const char *server, const char *tool, const char *description,
                          const char *input_schema_json, cordon_call_callback *callback, void *context,
                          cordon_error **error);
bool cordon_code_add_resources(cordon_code *code, const char *server, cordon_call_callback *callback, void *context,
                               cordon_error **error);
/* Starts the MCP servers of an "mcpServers" file, and adds their tools and resources. */
bool cordon_code_add_servers(cordon_code *code, const char *path, cordon_error **error);
/* A program that has called one strict group cannot call another. */
bool cordon_code_set_group(cordon_code *code, const char *server, const char *group, bool is_strict,
                           cordon_error **error);
/* stdout is the result as JSON; stderr has the logs, then the failure's message. A program serves one run at a time. */
cordon_result *cordon_code_run(cordon_code *code, cordon_program *program, cordon_error **error);
/* Let every run return first. It waits for the callbacks in progress, all of which are abandoned by then. */
void cordon_code_free(cordon_code *code);

/* language is "js" or "python". */
cordon_program *cordon_program_new(const char *language, const char *source, cordon_error **error);
/* A search program gets only the manifest. */
void cordon_program_set_search(cordon_program *program, bool is_search);
/* Safe from any thread and from a signal handler. A program that was cancelled stays cancelled. */
void cordon_program_cancel(cordon_program *program);
void cordon_program_free(cordon_program *program);

const char *cordon_call_server(const cordon_call *call);
/* The tool, or the resource's URI. */
const char *cordon_call_name(const cordon_call *call);
/* A JSON object. */
const char *cordon_call_arguments(const cordon_call *call);
/* Its program has ended, so nobody waits for the answer. */
bool cordon_call_is_abandoned(const cordon_call *call);
/* The first answer or failure counts. Both copy their text. code is a word such as "TOOL_ERROR". */
void cordon_call_answer(cordon_call *call, const char *json);
void cordon_call_fail(cordon_call *call, const char *code, const char *message);

/* WebAssembly. docs/wasm.md describes it. */

/* For cordon_run. argv is the path of a WASI preview 1 module, then its arguments. A fuel of 0 is no limit. */
cordon_request *cordon_request_new_wasm(const char *const *argv, uint64_t fuel, cordon_error **error);
/* As cordon_explain, for a module. */
cordon_answer *cordon_explain_wasm(cordon_manager *manager, const char *workspace, uint64_t fuel, cordon_error **error);

/* The store of images. config gives the caller and the callbacks. docs/images.md describes names and sources. */

bool cordon_image_pull(const cordon_config *config, const char *reference, cordon_error **error);
/* source is a root file system or an OCI layout (folder or tar), a `docker save` file, "docker:REF", or "-": stdin. */
bool cordon_image_import(const cordon_config *config, const char *source, const char *name, cordon_error **error);
/* Writes an OCI archive. file may be "-" for stdout. */
bool cordon_image_save(const cordon_config *config, const char *name, const char *file, cordon_error **error);
/* A JSON array of objects with name, id, size, layers and stored, sorted by name. The caller frees it. */
char *cordon_image_list(const cordon_config *config, cordon_error **error);
/* Removes the name, and the layers that no other image and no sandbox uses. */
bool cordon_image_remove(const cordon_config *config, const char *name, cordon_error **error);

/* Homes, which the option "home" makes */

/* A JSON array of objects with name, path, used and in_use, sorted by name. The caller frees it. */
char *cordon_home_list(const cordon_config *config, cordon_error **error);
/* Removes a home with all that it holds. Refuses while a sandbox uses it. */
bool cordon_home_remove(const cordon_config *config, const char *name, cordon_error **error);

/* Housekeeping */

/* Removes what this user's killed runs left behind on this machine. removed may be NULL. */
bool cordon_gc(cordon_manager *manager, size_t *removed, cordon_error **error);
/* Removes the caches of every workspace, except those that a run is using. The counts may be NULL. */
bool cordon_gc_caches(size_t *dropped, size_t *in_use, cordon_error **error);
/* Pins the present content of a policy file, which lets it reach outside the workspace that it lies in. */
bool cordon_trust(const char *path, cordon_error **error);

#ifdef __cplusplus
}
#endif

#endif
