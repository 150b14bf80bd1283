// Raw requests on uverbs0, laid out by the kernel's own headers.
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/ib_user_ioctl_verbs.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define NODE "/dev/infiniband/uverbs0"
#ifdef __x86_64__
#define PAGE 4096
#else
#define PAGE getpagesize()
#endif
#define SYS_MSEAL 462
// A free address above the window.
#define HIGH ((char *)0x500000000)
#define ALL_SEALS (F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW)
// The size of a header and that many attributes.
#define FRONT(count) (sizeof(struct ib_uverbs_ioctl_hdr) + (count) * sizeof(struct ib_uverbs_attr))
#define MUST(holds) ((holds) ? (void)0 : err(1, "line %d: %s", __LINE__, #holds))

struct request {
    struct ib_uverbs_ioctl_hdr header;
    struct ib_uverbs_attr attrs[12];
};

static inline void report(const char *what, long result) {
    printf("%s: %s\n", what, result < 0 ? strerrorname_np(errno) : "ok");
    fflush(stdout);
}

static inline void fact(const char *what, int holds) { printf("%s: %s\n", what, holds ? "yes" : "no"); }

static inline struct request method(uint16_t object, uint16_t id) {
    return (struct request){.header = {.length = sizeof(struct ib_uverbs_ioctl_hdr),
                                       .object_id = object,
                                       .method_id = id,
                                       .driver_id = RDMA_DRIVER_RXE}};
}

static inline void add(struct request *request, uint16_t id, uint16_t length, uint64_t data) {
    request->attrs[request->header.num_attrs++] =
        (struct ib_uverbs_attr){.attr_id = id, .len = length, .data = data};
    request->header.length += sizeof(struct ib_uverbs_attr);
}

static inline int call(int fd, struct request request) { return ioctl(fd, RDMA_VERBS_IOCTL, &request); }

static inline struct request command(uint64_t id) {
    struct request request = method(UVERBS_OBJECT_DEVICE, UVERBS_METHOD_INVOKE_WRITE);
    add(&request, UVERBS_ATTR_WRITE_CMD, 8, id);
    return request;
}

static inline int get_context(int fd) { return call(fd, method(UVERBS_OBJECT_DEVICE, UVERBS_METHOD_GET_CONTEXT)); }

// Returns the new handle. They count up from 0 within a context.
static inline int alloc_pd(int fd) {
    struct ib_uverbs_alloc_pd_resp response = {0};
    struct request request = command(IB_USER_VERBS_CMD_ALLOC_PD);
    add(&request, UVERBS_ATTR_CORE_IN, sizeof(struct ib_uverbs_alloc_pd), 0);
    add(&request, UVERBS_ATTR_CORE_OUT, sizeof response, (uintptr_t)&response);
    return call(fd, request) < 0 ? -1 : (int)response.pd_handle;
}

static inline int open_context(void) {
    int fd = open(NODE, O_RDWR);
    MUST(get_context(fd) == 0);
    return fd;
}

// Bypasses the preload.
static inline int call_directly(int fd, void *request) { return syscall(SYS_ioctl, fd, RDMA_VERBS_IOCTL, request); }

// Where the kernel has no mseal, the fence does its job in the window.
static inline char *sealed(char *page) {
    MUST(syscall(SYS_MSEAL, page, (size_t)PAGE, 0UL) == 0 || errno == ENOSYS);
    return page;
}

// Fills a page of `file`, ending it with `size` of these bytes.
static inline int fill(int file, const void *bytes, size_t size) {
    MUST(ftruncate(file, PAGE) == 0 && pwrite(file, bytes, size, PAGE - size) == (ssize_t)size);
    return file;
}

static inline int memfd_ending_in(const void *bytes, size_t size, int seals) {
    int file = fill(memfd_create("test", MFD_ALLOW_SEALING), bytes, size);
    MUST(fcntl(file, F_ADD_SEALS, seals) == 0);
    return file;
}

// Two free pages in the window, far above the preload's.
static inline char *low_address(void) {
    static size_t next = 0x170;
    return (char *)((next -= 2) * PAGE);
}

// Maps `file` read-only at a free address, and an ordinary page after it unless one is there.
static inline char *map_before_ordinary(char *page, int file, int flags) {
    char path[32];
    // Before Linux 6.7, a sealed memfd can be mapped only through a read-only open.
    sprintf(path, "/proc/self/fd/%d", file);
    MUST(mmap(page, PAGE, PROT_READ, flags | MAP_FIXED_NOREPLACE, open(path, O_RDONLY), 0) == page);
    mmap(page + PAGE, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
    return page;
}

// Completes a request whose first `front` bytes end `page`.
static inline struct request *run_on(char *page, const struct request *request, size_t front) {
    memcpy(page + PAGE, (const char *)request + front, sizeof *request - front);
    return (struct request *)(page + PAGE - front);
}
