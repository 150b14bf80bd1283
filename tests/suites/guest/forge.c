// usage: forge [unchanged]
//
// Makes one allowed request from pages that only look sealed, and prints each result.
// Unless told not to, it also tries to change a page that is sealed.
#include "request.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/shm.h>
#include <sys/uio.h>
#include <sys/wait.h>

#define GENUINE ((char *)(0x80L * PAGE))
#define MARKER ((char *)0x10000)

enum { DEVICE = 100, FILE_OF_PAGE, FILE_OF_MARKER };

static int fd;
static struct request request;
static const size_t front = FRONT(1);

static int memfd(int seals) { return memfd_ending_in(&request, front, seals); }

static void try(const char *what, char *page) { report(what, call_directly(fd, run_on(page, &request, front))); }

static char *anonymous(int flags) {
    char *page = map_before_ordinary(low_address(), -1, flags | MAP_ANONYMOUS);
    MUST(mprotect(page, PAGE, PROT_READ | PROT_WRITE) == 0);
    memcpy(page + PAGE - front, &request, front);
    MUST(mprotect(page, PAGE, PROT_READ) == 0);
    return page;
}

static void forgeries(void) {
    report("ordinary memory", call_directly(fd, &request));
    try("private memory", sealed(anonymous(MAP_PRIVATE)));
    try("shared memory", sealed(anonymous(MAP_SHARED)));
    try("private mapping", sealed(map_before_ordinary(low_address(), memfd(ALL_SEALS), MAP_PRIVATE)));
    try("no mseal", map_before_ordinary(HIGH, memfd(ALL_SEALS), MAP_SHARED));
    try("no write seal", sealed(map_before_ordinary(low_address(), memfd(ALL_SEALS & ~F_SEAL_WRITE), MAP_SHARED)));
    try("no shrink seal", sealed(map_before_ordinary(low_address(), memfd(ALL_SEALS & ~F_SEAL_SHRINK), MAP_SHARED)));
    int later = F_SEAL_FUTURE_WRITE | F_SEAL_SHRINK | F_SEAL_GROW;
    try("future write seal", sealed(map_before_ordinary(low_address(), memfd(later), MAP_SHARED)));
    int file = fill(open("/dev/shm", O_TMPFILE | O_RDWR, 0600), &request, front);
    try("a file", sealed(map_before_ordinary(low_address(), file, MAP_SHARED)));

    for (size_t part = 8; part < front; part += 24) {
        char *page = sealed(map_before_ordinary(low_address(), memfd_ending_in(&request, part, ALL_SEALS), MAP_SHARED));
        report(part < FRONT(0) ? "half a header" : "half an attribute", call_directly(fd, run_on(page, &request, part)));
    }
}

static void changes(int file) {
    char byte = 0, *last = GENUINE + PAGE - 1, *elsewhere = HIGH;
    int changed = mprotect(GENUINE, PAGE, PROT_READ | PROT_WRITE) == 0;
    changed |= munmap(GENUINE, PAGE) == 0;
    changed |= mmap(GENUINE, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED;
    changed |= mremap(elsewhere, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, GENUINE) != MAP_FAILED;
    changed |= mremap(GENUINE, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, elsewhere) != MAP_FAILED;
    changed |= remap_file_pages(GENUINE, PAGE, 0, 1, 0) == 0;
    int segment = shmget(IPC_PRIVATE, PAGE, 0600);
    changed |= shmat(segment, GENUINE, SHM_REMAP) != (void *)-1;
    shmctl(segment, IPC_RMID, NULL);
    changed |= madvise(GENUINE, PAGE, MADV_REMOVE) == 0;
    changed |= fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, PAGE) == 0;
    changed |= pwrite(file, &byte, 1, 0) == 1;
    changed |= pwrite(open("/proc/self/mem", O_RDWR), &byte, 1, (off_t)last) == 1;
    changed |= process_vm_writev(getpid(), &(struct iovec){&byte, 1}, 1, &(struct iovec){last, 1}, 1, 0) == 1;
    fact("it could be changed", changed);
}

static void *wait_for_good(void *unused) {
    for (;;) pause();
    return unused;
}

// The same file at the same address, in an address space that could write to it.
static void left_over(const char *what, int file) {
    mmap(MARKER, PAGE, PROT_NONE, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
    MUST(pthread_create(&(pthread_t){0}, NULL, wait_for_good, NULL) == 0);
    try(what, map_before_ordinary(GENUINE, file, MAP_PRIVATE));
}

// A memfd in the marker's place outlasts an exec, through its descriptor.
static void false_marker(char *program, int is_first) {
    MUST(!is_first || dup2(fill(memfd_create("dev/zero", 0), "", 0), FILE_OF_MARKER) >= 0);
    MUST(mmap(MARKER, PAGE, PROT_NONE, MAP_SHARED | MAP_FIXED_NOREPLACE, FILE_OF_MARKER, 0) == MARKER);
    if (!is_first) return try("after an exec with a false marker", map_before_ordinary(GENUINE, FILE_OF_PAGE, MAP_PRIVATE));
    try("genuine with a false marker", sealed(map_before_ordinary(GENUINE, FILE_OF_PAGE, MAP_SHARED)));
    execl(program, program, "false marker", "second", NULL);
}

static int keep_space(void *unused) { return wait_for_good(unused) != NULL; }

static void *exec_again(void *program) {
    try("genuine in a second thread", GENUINE);
    execl(program, program, "after a second thread's exec", NULL);
    exit(1);
}

// With a second thread, the worker remembers what is sealed. Either thread then makes an exec, while
// another process keeps the old address space alive.
static void exec_with_threads(char *program, void *(*second)(void *)) {
    static char stack[1 << 16];
    pthread_t thread;
    pid_t child = fork();
    if (child == 0) {
        MUST(setpgid(0, 0) == 0 && clone(keep_space, stack + sizeof stack, CLONE_VM | SIGCHLD, NULL) > 0);
        MUST(pthread_create(&thread, NULL, wait_for_good, NULL) == 0);
        try("genuine beside a thread", GENUINE);
        if (second) MUST(pthread_create(&thread, NULL, second, program) == 0), pause();
        execl(program, program, "after an exec beside a thread", NULL);
    }
    MUST(waitpid(child, NULL, 0) == child && kill(-child, SIGKILL) == 0);
}

int main(int argc, char **argv) {
    static struct ib_uverbs_alloc_pd_resp response;
    setvbuf(stdout, NULL, _IONBF, 0);
    request = command(IB_USER_VERBS_CMD_ALLOC_PD);
    add(&request, UVERBS_ATTR_CORE_IN, sizeof(struct ib_uverbs_alloc_pd), 0);
    add(&request, UVERBS_ATTR_CORE_OUT, sizeof response, (uintptr_t)&response);
    fd = DEVICE;
    if (argc == 3) return false_marker(argv[0], !strcmp(argv[2], "first")), 0;
    if (argc == 2 && strcmp(argv[1], "unchanged")) return left_over(argv[1], FILE_OF_PAGE), 0;

    MUST(dup2(open_context(), DEVICE) >= 0 && dup2(memfd(ALL_SEALS), FILE_OF_PAGE) >= 0);
    forgeries();
    MUST(sealed(map_before_ordinary(GENUINE, FILE_OF_PAGE, MAP_SHARED)) == GENUINE);
    try("genuine", GENUINE);
    if (argc == 1) changes(FILE_OF_PAGE);
    try("remapped", map_before_ordinary(HIGH + 2 * PAGE, FILE_OF_PAGE, MAP_SHARED));

    // The child's thread id has a sealed page, and then loses it while the old space lives on.
    if (vfork() == 0) {
        try("genuine in a vfork", GENUINE);
        execl(argv[0], argv[0], "after its exec", NULL);
        _exit(1);
    }
    wait(NULL);
    if (fork() == 0) return execl(argv[0], argv[0], "false marker", "first", NULL);
    wait(NULL);
    exec_with_threads(argv[0], NULL);
    exec_with_threads(argv[0], exec_again);
    MUST(madvise(GENUINE, PAGE, MADV_DONTFORK) == 0);
    if (fork() == 0) return left_over("not inherited by a fork", FILE_OF_PAGE), 0;
    wait(NULL);
    try("genuine still", GENUINE);
    execl(argv[0], argv[0], "after an exec", NULL);
    return 1;
}
