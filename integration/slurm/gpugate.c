// A SPANK plugin that runs each Slurm step with GPUs in a lease. See docs/slurm.md.
//
// Slurm loads only a plugin that was built for its own release, so each site builds this one:
//
//     cc -shared -fPIC -O2 -o gpugate.so gpugate.c
//
// It does only what must happen inside Slurm's processes, and leaves the rest to `cused slurm`.

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <slurm/slurm.h>
#include <slurm/spank.h>

SPANK_PLUGIN(gpugate, 1)

// MARK and a variable's name hold the value that a lease gave it, so that a later step can tell it
// from the user's own.
#define MARK "GPUGATE_SET_"

typedef char Number[16];

static const char *cused = "/usr/bin/cused";
static const char *config;

// slurmstepd fills this in, and each task inherits it.
static struct {
    bool has_gpus, has_lease;
    char lease[64];
    Number gpu_count, stepd;
    uint32_t task_count;
    Number *pids;
    // Each task waits for a byte on this pipe, which says whether the lease was made.
    int gate[2];
    // A file with what `cused slurm step` has printed.
    int plan;
} step;

// In a task that has entered the lease: what `cused slurm task` has printed, and then a NUL.
static char *variables;

// A run of cused.
struct helper {
    pid_t pid;
    int errors;
};

static bool failed(const char *what) {
    slurm_error("gpugate: %s: %s", what, strerror(errno));
    return false;
}

// All of a file, and then a NUL.
static char *contents(int file) {
    struct stat status;
    char *text = fstat(file, &status) ? NULL : calloc(status.st_size + 1, 1);
    if (text && pread(file, text, status.st_size, 0) == status.st_size)
        return text;
    free(text);
    return NULL;
}

// Starts `cused GROUP COMMAND` on the step's lease. It gets none of the job's environment.
static bool start(struct helper *helper, const char *group, const char *command, const char **more,
                  size_t count, int input, int output) {
    const char *argv[count + 7];
    size_t used = 0;
    argv[used++] = cused;
    argv[used++] = group;
    argv[used++] = command;
    if (config) {
        argv[used++] = "--config";
        argv[used++] = config;
    }
    argv[used++] = step.lease;
    memcpy(argv + used, more, count * sizeof *more);
    argv[used + count] = NULL;

    posix_spawn_file_actions_t files;
    helper->errors = memfd_create("gpugate-errors", MFD_CLOEXEC);
    if (helper->errors < 0 || (errno = posix_spawn_file_actions_init(&files)))
        return failed(cused);
    int error = input < 0 ? 0 : posix_spawn_file_actions_adddup2(&files, input, STDIN_FILENO);
    error = error ?: posix_spawn_file_actions_adddup2(&files, output < 0 ? helper->errors : output, STDOUT_FILENO);
    error = error ?: posix_spawn_file_actions_adddup2(&files, helper->errors, STDERR_FILENO);
    error = error ?: posix_spawn(&helper->pid, cused, &files, NULL, (char **)argv, (char *[]){NULL});
    posix_spawn_file_actions_destroy(&files);
    if (error)
        close(helper->errors);
    return !(errno = error) || failed(cused);
}

// Waits for cused's end. If it has failed, `log` gets its message.
static bool finish(struct helper *helper, void (*log)(const char *, ...)) {
    int status = -1;
    while (waitpid(helper->pid, &status, 0) < 0 && errno == EINTR) {
    }
    if (status) {
        char *text = contents(helper->errors), *rest = text;
        if (!text || !*text)
            log("gpugate: %s ended with the status %#x", cused, status);
        for (char *line; (line = strsep(&rest, "\n")) && *line;)
            log("gpugate: %s", line);
        free(text);
    }
    close(helper->errors);
    return !status;
}

static bool read_options(int count, char **options) {
    for (int i = 0; i < count; i++) {
        if (!strncmp(options[i], "cused=/", 7)) {
            cused = options[i] + 6;
        } else if (!strncmp(options[i], "config=/", 8)) {
            config = options[i] + 7;
        } else {
            slurm_error("gpugate: plugstack.conf: %s is neither cused=/PATH nor config=/PATH", options[i]);
            return false;
        }
    }
    return true;
}

// Nothing fails here, as Slurm would drain the node, or under `optional` go on without the plugin.
// A task that has GPUs and no lease ends in slurm_spank_task_init.
int slurm_spank_init(spank_t spank, int count, char **options) {
    (void)count, (void)options;
    uint32_t job, id;
    if (spank_context() != S_CTX_REMOTE || spank_get_item(spank, S_JOB_ID, &job) ||
        spank_get_item(spank, S_JOB_STEPID, &id) || id == SLURM_EXTERN_CONT)
        return 0;
    // slurmstepd has just set or removed this variable, whatever the user had.
    if (spank_getenv(spank, "SLURM_GPUS_ON_NODE", step.gpu_count, sizeof step.gpu_count) == ESPANK_ENV_NOEXIST)
        return 0;

    step.has_gpus = true;
    if (id == SLURM_BATCH_SCRIPT || id == SLURM_INTERACTIVE_STEP)
        snprintf(step.lease, sizeof step.lease, "slurm-%u-%s", job, id == SLURM_BATCH_SCRIPT ? "batch" : "interactive");
    else
        snprintf(step.lease, sizeof step.lease, "slurm-%u-%u", job, id);
    snprintf(step.stepd, sizeof step.stepd, "%d", getpid());
    step.plan = memfd_create("gpugate-plan", MFD_CLOEXEC);
    if (step.plan < 0 || pipe2(step.gate, O_CLOEXEC) || spank_get_item(spank, S_JOB_LOCAL_TASK_COUNT, &step.task_count) ||
        !(step.pids = calloc(step.task_count, sizeof *step.pids)))
        failed("cannot prepare the step");
    return 0;
}

static bool make_lease(void) {
    const char *more[step.task_count + 2];
    more[0] = step.stepd;
    more[1] = step.gpu_count;
    for (uint32_t i = 0; i < step.task_count; i++)
        more[i + 2] = step.pids[i];
    struct helper helper;
    return start(&helper, "slurm", "step", more, step.task_count + 2, -1, step.plan) && finish(&helper, slurm_error);
}

// In slurmstepd, which has just put the task into its cgroup. That tells which GPUs it has.
int slurm_spank_task_post_fork(spank_t spank, int count, char **options) {
    int index;
    pid_t pid;
    if (!step.pids)
        return 0;
    if (spank_get_item(spank, S_TASK_ID, &index) || spank_get_item(spank, S_TASK_PID, &pid))
        return -1;
    snprintf(step.pids[index], sizeof *step.pids, "%d", pid);
    if (index + 1u < step.task_count)
        return 0;

    step.has_lease = read_options(count, options) && make_lease();
    for (uint32_t i = 0; i < step.task_count; i++) {
        if (TEMP_FAILURE_RETRY(write(step.gate[1], &step.has_lease, 1)) != 1)
            return -1;
    }
    return 0;
}

static bool send_listener(int socket, int listener) {
    union {
        struct cmsghdr header;
        char room[CMSG_SPACE(sizeof listener)];
    } control = {.header = {.cmsg_len = CMSG_LEN(sizeof listener), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}};
    memcpy(CMSG_DATA(&control.header), &listener, sizeof listener);
    struct iovec text = {"{}\n", 3};
    struct msghdr message = {.msg_iov = &text, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
    return TEMP_FAILURE_RETRY(sendmsg(socket, &message, MSG_NOSIGNAL)) > 0 || failed("cannot pass on the listener");
}

// Installs the filter that comes on the socket, and sends its listener back.
static bool install_filter(int socket) {
    static struct sock_filter code[BPF_MAXINSNS];
    size_t size = 0;
    ssize_t got;
    while ((got = TEMP_FAILURE_RETRY(read(socket, (char *)code + size, sizeof code - size))) > 0)
        size += got;
    // Without a filter, cused has failed, and says why.
    if (got < 0 || !size)
        return false;
    struct sock_fprog filter = {size / sizeof *code, code};
    int flags = SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    int listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &filter);
    if (listener < 0)
        return failed("cannot install the seccomp filter");
    bool is_sent = send_listener(socket, listener);
    close(listener);
    return is_sent;
}

// The descriptors that a failure leaves open end with the task.
static bool enter_lease(spank_t spank) {
    int id, sockets[2], output = memfd_create("gpugate-variables", MFD_CLOEXEC);
    uid_t user;
    char *plan = contents(step.plan);
    if (output < 0 || !plan || spank_get_item(spank, S_TASK_ID, &id) || spank_get_item(spank, S_JOB_UID, &user) ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) || unshare(CLONE_NEWNS))
        return failed("cannot prepare the task");

    Number index, uid;
    snprintf(index, sizeof index, "%d", id);
    snprintf(uid, sizeof uid, "%u", user);
    struct helper helper;
    if (!start(&helper, "slurm", "task", (const char *[]){index, uid, plan}, 3, sockets[1], output))
        return false;
    close(sockets[1]);
    bool is_filtered = install_filter(sockets[0]);
    close(sockets[0]);
    if (!finish(&helper, slurm_error) || !is_filtered)
        return false;

    // A working directory below a new mount would still show what the mount hides. Root may be
    // refused one on NFS, which no mount has covered.
    char *directory = getcwd(NULL, 0);
    if (directory && chdir(directory) && errno == ENOENT && chdir("/"))
        return failed("cannot leave the working directory");
    return (variables = contents(output)) || failed("cannot read the lease's variables");
}

// In a task, while it is still root.
int slurm_spank_task_init_privileged(spank_t spank, int count, char **options) {
    if (!step.pids)
        return 0;
    close(step.gate[1]);
    bool has_lease = false;
    if (TEMP_FAILURE_RETRY(read(step.gate[0], &has_lease, 1)) == 1 && has_lease && read_options(count, options))
        enter_lease(spank);
    return 0;
}

// Removes one variable that came from the lease of the step in which srun or sbatch ran.
static bool forget_variable(spank_t spank) {
    char **all;
    if (spank_get_item(spank, S_JOB_ENV, &all) || !all)
        return false;
    for (; *all; all++) {
        char mark[256], value[1024];
        const char *end = strchr(*all, '=');
        if (strncmp(*all, MARK, strlen(MARK)) || !end || (size_t)(end - *all) >= sizeof mark)
            continue;
        snprintf(mark, sizeof mark, "%.*s", (int)(end - *all), *all);
        const char *name = mark + strlen(MARK);
        if (!spank_getenv(spank, name, value, sizeof value) && !strcmp(value, end + 1))
            spank_unsetenv(spank, name);
        return !spank_unsetenv(spank, mark);
    }
    return false;
}

// `entry` is NAME=VALUE, after a ! if it replaces the job's own.
static bool set_variable(spank_t spank, char *entry) {
    char *value = entry + 1, *name = strsep(&value, "="), mark[256];
    if (*entry == '!')
        return !spank_setenv(spank, name, value, true);
    snprintf(mark, sizeof mark, MARK "%s", name);
    spank_err_t error = spank_setenv(spank, name, value, false);
    return error == ESPANK_ENV_EXISTS || (!error && !spank_setenv(spank, mark, value, true));
}

// In a task, as the user, once Slurm has set its variables and before anything of the job's runs.
int slurm_spank_task_init(spank_t spank, int count, char **options) {
    (void)count, (void)options;
    while (forget_variable(spank)) {
    }
    bool is_ready = variables != NULL;
    for (char *entry = variables, *next; is_ready && *entry; entry = next) {
        next = strchr(entry, '\0') + 1;
        is_ready = set_variable(spank, entry);
    }
    if (step.has_gpus && !is_ready) {
        slurm_error("gpugate: the task does not start, as it has GPUs and no lease");
        _exit(125);
    }
    return 0;
}

// In slurmstepd. The daemon would remove the lease soon, but an epilog may need the GPUs closed now.
int slurm_spank_exit(spank_t spank, int count, char **options) {
    (void)spank, (void)count, (void)options;
    struct helper helper;
    if (step.has_lease && start(&helper, "lease", "remove", (const char *[]){"--force"}, 1, -1, -1))
        finish(&helper, slurm_info);
    return 0;
}
