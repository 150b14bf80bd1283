// usage: crowd [pages]
//
// Uses the preload from threads, children and signal handlers at once, and counts its pages.
#include "request.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/wait.h>

enum { THREADS = 12, DEVICE = 100 };

static atomic_bool over;
static atomic_int rounds, handled;
static atomic_bool taken[256];

// A result that went to the wrong caller shows as a handle that two hold, or one that is not there.
static void round_trip(void) {
    int handle = alloc_pd(DEVICE);
    MUST(handle >= 0 && handle < 256 && !atomic_exchange(&taken[handle], 1));
    taken[handle] = 0;
    struct request destroy = method(UVERBS_OBJECT_PD, UVERBS_METHOD_PD_DESTROY);
    add(&destroy, UVERBS_ATTR_DESTROY_PD_HANDLE, 0, handle);
    MUST(call(DEVICE, destroy) == 0);
    rounds++;
}

static void handle(int number) {
    int error = errno;
    round_trip();
    MUST(errno == error);
    handled += number == SIGUSR1;
}

static void *work(void *unused) {
    while (!over) round_trip();
    return unused;
}

static int child_succeeds(char *program) {
    pid_t child = fork();
    if (child == 0) {
        memset(taken, 0, sizeof taken);
        round_trip();
        if (program) execl(program, program, "once", NULL);
        _exit(program != NULL);
    }
    int status;
    return waitpid(child, &status, 0) == child && status == 0;
}

static int preloads_pages(void) {
    FILE *maps = fopen("/proc/self/maps", "r");
    int count = 0;
    for (char line[512]; fgets(line, sizeof line, maps);) count += strstr(line, "memfd:gpugate") != NULL;
    fclose(maps);
    return count;
}

int main(int argc, char **argv) {
    if (argc == 2 && !strcmp(argv[1], "once")) return round_trip(), 0;
    MUST(dup2(open_context(), DEVICE) >= 0);
    signal(SIGUSR1, handle);

    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) MUST(pthread_create(&threads[i], NULL, work, NULL) == 0);
    int children = 0;
    for (int i = 0; i < 2 * THREADS; i++) {
        pthread_kill(threads[i % THREADS], SIGUSR1);
        children += child_succeeds(i % 2 ? argv[0] : NULL);
    }
    while (rounds < 1500 || handled < THREADS) usleep(1000);
    over = 1;
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    if (argc == 2) return printf("%d\n", preloads_pages()), 0;
    printf("children that made verbs: %d\n", children);
    // One to open the context, and at most four copies each of the other two requests.
    fact("at most 9 pages", preloads_pages() <= 9);

    for (int id = 100; id < 700; id++) MUST(call(DEVICE, command(id)) < 0 && errno == EOPNOTSUPP);
    printf("pages after 600 kinds of request: %d\n", preloads_pages());
    round_trip();
    report("a new kind then", call(DEVICE, method(UVERBS_OBJECT_DEVICE, UVERBS_METHOD_QUERY_CONTEXT)));
    return 0;
}
