// limited many|soft|hard|sandbox: makes verbs from many processes, under a limit on the size of
// files, or where memfd_create is refused.
#include "request.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

enum { PROCESSES = 70 };

// Each child lives until all have made their verbs, so that the worker knows all at once.
static void many(void) {
    int done[2], end[2], succeeded = 0;
    MUST(pipe(done) == 0 && pipe(end) == 0);
    for (int i = 0; i < PROCESSES; i++) {
        char result = 0;
        if (fork() == 0) {
            close(end[1]);
            result = alloc_pd(open_context()) >= 0;
            _exit(write(done[1], &result, 1) != 1 || read(end[0], &result, 1) != 0);
        }
        MUST(read(done[0], &result, 1) == 1);
        succeeded += result;
    }
    close(end[1]);
    while (wait(NULL) > 0) {}
    printf("%d made verbs\n", succeeded);
}

static void refuse_memfds(void) {
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_memfd_create, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EACCES),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof code / sizeof *code, code};
    MUST(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    MUST(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
}

int main(int argc, char **argv) {
    MUST(argc == 2);
    if (strcmp(argv[1], "many") == 0) return many(), 0;
    struct rlimit small = {1024, strcmp(argv[1], "soft") == 0 ? RLIM_INFINITY : 1024}, after;
    if (strcmp(argv[1], "sandbox") == 0) refuse_memfds();
    MUST(setrlimit(RLIMIT_FSIZE, &small) == 0);
    MUST(alloc_pd(open_context()) >= 0);
    MUST(getrlimit(RLIMIT_FSIZE, &after) == 0 && after.rlim_cur == small.rlim_cur);
    return 0;
}
