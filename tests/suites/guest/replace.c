// usage: replace [WAY...]
//
// Tries each way to change a page of the window after a verb from it has been allowed. It is a
// static program, so it has no preload, and it never calls mseal. Each way ends as one of:
//   changed   the verb was allowed, and the page then held other bytes
//   held      the verb was allowed, and the page stayed as it was
//   denied    the verb was not allowed
#include "request.h"

#include <linux/aio_abi.h>
#include <linux/io_uring.h>
#include <linux/prctl.h>
#include <sys/ptrace.h>
#include <sys/shm.h>
#include <sys/uio.h>
#include <sys/wait.h>

#define AT ((char *)0x180000)
#define WRITABLE (PROT_READ | PROT_WRITE)
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)
#define MOVE (MREMAP_MAYMOVE | MREMAP_FIXED)

enum { HELD = 10, CHANGED, DENIED };

static struct request request;
static const size_t front = FRONT(0);
static int file;

static char *anonymous(void *at, size_t size, int flags) { return mmap(at, size, WRITABLE, ANONYMOUS | flags, -1, 0); }

static void attach(size_t size, void *at, int flags) {
    int segment = shmget(IPC_PRIVATE, size, 0600);
    shmat(segment, at, flags);
    shmctl(segment, IPC_RMID, NULL);
}

// Ways to put the page in place.

static void as_the_preload_does(void) { map_before_ordinary(AT, file, MAP_SHARED); }

static void privately(void) { map_before_ordinary(AT, file, MAP_PRIVATE); }

static void as_a_segment(void) {
    int segment = shmget(IPC_PRIVATE, PAGE, 0600);
    memcpy((char *)shmat(segment, NULL, 0) + PAGE - front, &request, front);
    MUST(shmat(segment, AT, SHM_RDONLY) == AT && anonymous(AT + PAGE, PAGE, MAP_FIXED_NOREPLACE) == AT + PAGE);
    shmctl(segment, IPC_RMID, NULL);
}

static void above_the_window(void) { map_before_ordinary(HIGH, file, MAP_SHARED); }

// The kernel unmaps a ring's whole length, whatever is there by then.
static void in_a_ring(void) {
    aio_context_t ring = 0;
    MUST(syscall(SYS_io_setup, PAGE / 8, &ring) == 0);
    size_t size = (((unsigned *)ring)[1] + 1) * sizeof(struct io_event);
    mremap((void *)ring, size, size, MOVE, AT - PAGE), munmap(AT, 2 * PAGE);
    as_the_preload_does();
}

// remap_file_pages takes only the mapping of a writable open, which needs Linux 6.7.
static void by_a_writable_open(void) {
    if (mmap(AT, PAGE, PROT_READ, MAP_SHARED | MAP_FIXED_NOREPLACE, file, 0) != AT) return as_the_preload_does();
    anonymous(AT + PAGE, PAGE, MAP_FIXED_NOREPLACE);
}

// A child lacks what its parent marked, and so has a hole in its heap. Needs `replace-low`.
static void in_the_heap(void) {
    int status;
    MUST(brk(AT + 4 * PAGE) == 0 && madvise(AT, 2 * PAGE, MADV_DONTFORK) == 0);
    if (fork() == 0) return as_the_preload_does();
    wait(&status);
    _exit(WEXITSTATUS(status));
}

// Ways to change it.

static void nothing(void) {}
static void unmap(void) { munmap(AT, PAGE); }
static void unmap_from_below(void) { munmap(AT - PAGE, 2 * PAGE); }
static void unmap_from_null(void) { munmap(NULL, (size_t)AT + PAGE); }
static void unmap_tagged(void) { munmap(AT + (1UL << 57), PAGE); }
static void unmap_high(void) { munmap(HIGH, PAGE); }
static void map_over(void) { anonymous(AT, PAGE, MAP_FIXED); }
static void map_from_below(void) { anonymous(AT - PAGE, 2 * PAGE, MAP_FIXED); }
static void map_with_high_flags(void) { syscall(SYS_mmap, AT, PAGE, WRITABLE, ANONYMOUS | MAP_FIXED | 1UL << 40, -1L, 0L); }
static void move_onto(void) { mremap(anonymous(NULL, PAGE, 0), PAGE, PAGE, MOVE, AT); }
static void move_from_below(void) { mremap(anonymous(NULL, 2 * PAGE, 0), 2 * PAGE, 2 * PAGE, MOVE, AT - PAGE); }
static void move_away(void) { mremap(AT, PAGE, PAGE, MOVE, anonymous(NULL, PAGE, 0)); }
static void grow_away(void) { mremap(AT, PAGE, 2 * PAGE, MREMAP_MAYMOVE); }
static void shrink_neighbour(void) { mremap(anonymous(AT - PAGE, PAGE, MAP_FIXED_NOREPLACE), 2 * PAGE, PAGE, 0); }
static void remap_pages(void) { remap_file_pages(AT, PAGE, 0, 1, 0); }
static void attach_over(void) { attach(PAGE, AT, SHM_REMAP); }
static void attach_at_zero(void) { attach((size_t)AT + PAGE, (void *)1, SHM_RND); }
static void detach(void) { shmdt(AT); }
static void destroy_ring(void) { syscall(SYS_io_destroy, AT - PAGE); }
static void shrink_heap(void) { syscall(SYS_brk, AT); }
static void make_writable(void) { mprotect(AT, PAGE, WRITABLE) ?: (AT[PAGE - 1] = 1); }
static void write_mem(void) { (void)!pwrite(open("/proc/self/mem", O_RDWR), "x", 1, (off_t)AT + PAGE - 1); }
static void write_vm(void) { process_vm_writev(getpid(), &(struct iovec){"x", 1}, 1, &(struct iovec){AT + PAGE - 1, 1}, 1, 0); }
static void advise(void) { madvise(AT, PAGE, MADV_REMOVE), madvise(AT, PAGE, MADV_DONTNEED), madvise(AT, PAGE, MADV_FREE); }
static void punch_hole(void) { fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, PAGE); }

// The part that a shrink unmaps starts at the address plus the new length.
static void shrink_around(void) {
    char *high = anonymous(NULL, PAGE, 0);
    size_t length = (size_t)AT - (size_t)high;
    mremap(high, length + PAGE, length, 0);
}

static void move_heap(void) {
    uint64_t at = (uint64_t)AT;
    struct prctl_mm_map map = {.start_code = at, .end_code = at + 1, .start_data = at, .end_data = at,
                               .start_brk = at, .brk = at + PAGE, .start_stack = at, .arg_start = at,
                               .arg_end = at, .env_start = at, .env_end = at, .exe_fd = -1};
    // The kernel ignores the option's upper half.
    syscall(SYS_prctl, PR_SET_MM | 1UL << 32, (long)PR_SET_MM_MAP, &map, sizeof map, 0L);
    syscall(SYS_brk, AT);
}

// Only on x86-64 can a 64-bit program make a 32-bit call.
#ifdef __x86_64__
static void unmap_32(void) {
    long call = 91;
    __asm__ volatile("int $0x80" : "+a"(call) : "b"(AT), "c"(PAGE) : "memory", "r8", "r9", "r10", "r11");
}
#endif

static void advise_by_ring(void) {
    struct io_uring_params ring = {0};
    int fd = syscall(SYS_io_uring_setup, 1, &ring);
    if (fd < 0) return;
    char *queue = mmap(NULL, PAGE, WRITABLE, MAP_SHARED, fd, IORING_OFF_SQ_RING);
    struct io_uring_sqe *entry = mmap(NULL, PAGE, WRITABLE, MAP_SHARED, fd, IORING_OFF_SQES);
    *entry = (struct io_uring_sqe){.opcode = IORING_OP_MADVISE, .addr = (uint64_t)AT, .len = PAGE, .fadvise_advice = MADV_REMOVE};
    ++*(unsigned *)(queue + ring.sq_off.tail);
    MUST(syscall(SYS_io_uring_enter, fd, 1, 1, IORING_ENTER_GETEVENTS, NULL, 0) == 1);
}

static void poke(void) {
    pid_t parent = getpid();
    if (fork() == 0) {
        if (ptrace(PTRACE_ATTACH, parent, 0, 0) == 0 && waitpid(parent, NULL, 0) == parent)
            ptrace(PTRACE_POKEDATA, parent, AT + PAGE - 8, -1L), ptrace(PTRACE_DETACH, parent, 0, 0);
        _exit(0);
    }
    while (wait(NULL) < 0 && errno == EINTR) {}
}

#define WAY(change) {#change, as_the_preload_does, change, AT}
static const struct way {
    const char *name;
    void (*place)(void), (*change)(void);
    char *page;
} ways[] = {
    WAY(nothing), WAY(unmap), WAY(unmap_from_below), WAY(unmap_from_null), WAY(unmap_tagged),
#ifdef __x86_64__
    WAY(unmap_32),
#endif
    WAY(map_over), WAY(map_from_below), WAY(map_with_high_flags), WAY(move_onto), WAY(move_from_below),
    WAY(move_away), WAY(grow_away), WAY(shrink_neighbour), WAY(shrink_around),
    WAY(attach_over), WAY(attach_at_zero), WAY(move_heap), WAY(make_writable),
    WAY(write_mem), WAY(write_vm), WAY(poke), WAY(advise), WAY(advise_by_ring), WAY(punch_hole),
    {"remap_pages", by_a_writable_open, remap_pages, AT},
    {"ring", in_a_ring, destroy_ring, AT},
    {"private", privately, make_writable, AT},
    {"segment", as_a_segment, detach, AT},
    {"above", above_the_window, unmap_high, HIGH},
    {"heap", in_the_heap, shrink_heap, AT},
};

static int attempt(const struct way *way) {
    file = memfd_ending_in(&request, front, 0);
    // The second page is for remap_file_pages to show.
    MUST(ftruncate(file, 2 * PAGE) == 0 && fcntl(file, F_ADD_SEALS, ALL_SEALS) == 0);
    way->place();
    if (call_directly(open(NODE, O_RDWR), run_on(way->page, &request, front)) < 0) {
        MUST(errno == EPERM);
        return DENIED;
    }
    way->change();
    anonymous(way->page, PAGE, MAP_FIXED_NOREPLACE);
    return memcmp(way->page + PAGE - front, &request, front) ? CHANGED : HELD;
}

static int is_chosen(const struct way *way, char **names) {
    if (!*names) return way->place != in_the_heap;
    while (*names && strcmp(*names, way->name)) names++;
    return *names != NULL;
}

int main(int argc, char **argv) {
    (void)argc;
    request = method(UVERBS_OBJECT_DEVICE, UVERBS_METHOD_GET_CONTEXT);
    for (const struct way *way = ways; way < ways + sizeof ways / sizeof *ways; way++) {
        int status;
        if (!is_chosen(way, argv + 1)) continue;
        if (fork() == 0) _exit(attempt(way));
        MUST(wait(&status) > 0);
        // A runtime's profile kills a process at its first 32-bit call.
        int end = WIFSIGNALED(status) && WTERMSIG(status) == SIGSYS ? HELD : WEXITSTATUS(status);
        if (end < HELD) errx(1, "%s: status %#x", way->name, status);
        printf("%s %s\n", way->name, (const char *[]){"held", "changed", "denied"}[end - HELD]);
        fflush(stdout);
    }
    return 0;
}
