// Makes raw requests on uverbs0, laid out by the kernel's own headers, and prints each result.
#include "request.h"

#include <linux/filter.h>
#include <linux/netlink.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/time.h>

#define UVERBS_MAJOR 231

// The preload's fstat would show the node.
static int is_real(int fd) {
    struct stat found;
    return syscall(SYS_fstat, fd, &found) == 0 && major(found.st_rdev) == UVERBS_MAJOR;
}

static void *get_context_in_thread(void *fd) {
    report("context from a thread", get_context((int)(intptr_t)fd));
    return NULL;
}

static void promotion(void) {
    int fd = open(NODE, O_RDWR | O_CLOEXEC | O_NONBLOCK), copy = dup(fd), other = open(NODE, O_RDWR);
    fact("real before", is_real(fd));
    pthread_t thread;
    pthread_create(&thread, NULL, get_context_in_thread, (void *)(intptr_t)fd);
    pthread_join(thread, NULL);
    fact("real after", is_real(fd));
    struct stat node, file;
    fact("fstat shows the node", stat(NODE, &node) == 0 && fstat(fd, &file) == 0 && file.st_rdev == node.st_rdev);
    fact("cloexec", fcntl(fd, F_GETFD) & FD_CLOEXEC);
    fact("nonblocking", fcntl(fd, F_GETFL) & O_NONBLOCK);
    fact("duplicate real before", is_real(copy));
    report("duplicate shares the context", alloc_pd(copy));
    fact("duplicate cloexec", fcntl(copy, F_GETFD) & FD_CLOEXEC);
    report("another open shares it", alloc_pd(other));
}

static void filter(void) {
    int fd = open(NODE, O_RDWR);
    report("context", get_context(fd));
    report("protection domain", alloc_pd(fd));
    struct request raw = method(UVERBS_OBJECT_QP, UVERBS_METHOD_QP_CREATE);
    add(&raw, UVERBS_ATTR_CREATE_QP_TYPE, 8, IB_UVERBS_QPT_RAW_PACKET);
    report("raw queue", call(fd, raw));
    report("with high bits", syscall(SYS_ioctl, fd, 0xabcd00000000UL | RDMA_VERBS_IOCTL, &raw));
    report("unknown method", call(fd, method(0x1000, 0x1000)));
    report("unknown command", call(fd, command(99)));
    report("bad pointer", ioctl(fd, RDMA_VERBS_IOCTL, NULL));
    report("another file", get_context(open("/dev/null", O_RDWR)));
    report("no file", get_context(999));
}

// Each way in that a container must not have. On the bare host they work.
static void other_ways(void) {
    int fd = open(NODE, O_RDWR);
    get_context(fd);
    char path[64];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    report("reopen", open(path, O_RDWR));
    for (int minor = 192; minor <= 193; minor++) {
        snprintf(path, sizeof path, "/tmp/node%d", minor);
        report("mknod", mknod(path, S_IFCHR | 0600, makedev(UVERBS_MAJOR, minor)));
        unlink(path);
    }
    report("a node among the host's files", open("/tmp/real-uverbs", O_RDWR));

    struct ib_uverbs_alloc_pd_resp response;
    struct {
        struct ib_uverbs_cmd_hdr header;
        uint64_t response;
    } legacy = {{IB_USER_VERBS_CMD_ALLOC_PD, sizeof legacy / 4, sizeof response / 4}, (uintptr_t)&response};
    report("write", write(fd, &legacy, sizeof legacy));

    // Only on x86-64 can a 64-bit program make a 32-bit call.
#ifdef __x86_64__
    struct request *low = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_32BIT, -1, 0);
    *low = method(UVERBS_OBJECT_DEVICE, UVERBS_METHOD_QUERY_CONTEXT);
    int result = 54; // ioctl on i386
    __asm__ volatile("int $0x80" : "+a"(result) : "b"(fd), "c"(RDMA_VERBS_IOCTL), "d"(low) : "memory");
    fact("32-bit call reaches the driver", result != -ENOSYS);
#endif

    report("netlink", syscall(SYS_socket, AF_NETLINK, SOCK_RAW, NETLINK_RDMA));
    report("cgroup", open("/sys/fs/cgroup/cgroup.procs", O_WRONLY));
    report("sysctl", open("/proc/sys/kernel/core_pattern", O_WRONLY));
    report("first process's root", open("/proc/1/root", O_PATH));
    report("mount namespace", unshare(CLONE_NEWNS));
    report("user namespace", unshare(CLONE_NEWUSER));

    struct sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    report("own listener", syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER,
                                   &(struct sock_fprog){1, &allow}));
}

static volatile sig_atomic_t signals_seen;
static void count_signal(int number) { signals_seen += number == SIGALRM; }

static void *write_for_ever(void *fd) {
    for (char block[4096] = {0};;)
        if (write(*(int *)fd, block, sizeof block) < 0) return NULL;
}

static void preload(void) {
    int ends[2];
    pthread_t thread;
    void *outcome = NULL;
    if (pipe(ends) == 0 && pthread_create(&thread, NULL, write_for_ever, &ends[1]) == 0) {
        pthread_cancel(thread);
        pthread_join(thread, &outcome);
    }
    fact("write can be cancelled", outcome == PTHREAD_CANCELED);

    int fd = open(NODE, O_RDWR), in_order = 0;
    get_context(fd);
    // Without SA_RESTART, an interrupted call would fail.
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = count_signal}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);
    while (in_order < 1000 && alloc_pd(fd) == in_order) in_order++;
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    fact("signals arrived", signals_seen > 0);
    printf("calls that ran once: %d\n", in_order);
}

static void wait_for_signal(void) {
    sigset_t set;
    int number;
    sigemptyset(&set);
    sigaddset(&set, SIGUSR1);
    sigwait(&set, &number);
}

// Goes a step further at each SIGUSR1.
static void steps(void) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGUSR1);
    sigprocmask(SIG_BLOCK, &set, NULL);
    int fd = open(NODE, O_RDWR);
    get_context(fd);
    report("first", alloc_pd(fd));
    wait_for_signal();
    report("second", alloc_pd(fd));
    report("closed", close(fd));
    wait_for_signal();
}

int main(int argc, char **argv) {
    const struct {
        const char *name;
        void (*run)(void);
    } cases[] = {{"promotion", promotion}, {"filter", filter}, {"other-ways", other_ways}, {"preload", preload}, {"steps", steps}};
    for (size_t i = 0; argc == 2 && i < sizeof cases / sizeof *cases; i++) {
        if (strcmp(argv[1], cases[i].name) == 0) {
            cases[i].run();
            return 0;
        }
    }
    return 2;
}
