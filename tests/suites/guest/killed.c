// killed N: kills N children, each at another moment of an endless run of verbs.
#include "request.h"

#include <signal.h>
#include <sys/wait.h>

int main(int argc, char **argv) {
    MUST(argc == 2);
    for (int i = 0; i < atoi(argv[1]); i++) {
        int started[2], status;
        MUST(pipe(started) == 0);
        pid_t child = fork();
        if (child == 0) {
            int fd = open_context();
            MUST(alloc_pd(fd) >= 0 && write(started[1], "", 1) == 1);
            for (;;) MUST(alloc_pd(fd) >= 0);
        }
        MUST(close(started[1]) == 0 && read(started[0], &status, 1) == 1 && close(started[0]) == 0);
        usleep(i % 50 * 100);
        MUST(kill(child, SIGKILL) == 0 && waitpid(child, &status, 0) == child && WIFSIGNALED(status));
    }
    return 0;
}
