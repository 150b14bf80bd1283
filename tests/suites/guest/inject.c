// inject PID PATH...: has a process try to read each file, as code that had taken it over would.
// An absolute PATH is opened as it is, and a relative one below each of the process's descriptors.
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#define MUST(holds) ((holds) ? (void)0 : err(1, "line %d: %s", __LINE__, #holds))
#define SYSCALL_SIZE 2
#define DESCRIPTORS 64

static pid_t pid;
// As the process was found: just after a system call.
static struct user_regs_struct found;

// The call passes through the process's own seccomp filter.
static long call(long number, long first, long second, long third) {
    struct user_regs_struct registers = found;
    registers.rip -= SYSCALL_SIZE;
    registers.orig_rax = -1;
    registers.rax = number;
    registers.rdi = first;
    registers.rsi = second;
    registers.rdx = third;
    MUST(!ptrace(PTRACE_SETREGS, pid, 0, &registers));
    for (int entry_and_exit = 0; entry_and_exit < 2; entry_and_exit++)
        MUST(!ptrace(PTRACE_SYSCALL, pid, 0, 0) && waitpid(pid, 0, __WALL) == pid);
    MUST(!ptrace(PTRACE_GETREGS, pid, 0, &registers));
    return registers.rax;
}

static int can_read(int dir, long path) {
    static const int modes[] = {O_RDONLY, O_RDWR, O_ACCMODE, O_PATH};
    int could = 0;
    for (size_t i = 0; i < sizeof modes / sizeof *modes; i++) {
        long fd = call(SYS_openat, dir, path, modes[i]);
        if (fd < 0) continue;
        could |= call(SYS_read, fd, path + 1024, 1) == 1;
        call(SYS_close, fd, 0, 0);
    }
    return could;
}

int main(int count, char **arguments) {
    char name[64];
    pid = atoi(arguments[1]);
    MUST(!ptrace(PTRACE_SEIZE, pid, 0, 0) && !ptrace(PTRACE_INTERRUPT, pid, 0, 0));
    MUST(waitpid(pid, 0, __WALL) == pid && !ptrace(PTRACE_GETREGS, pid, 0, &found));
    MUST((long)found.orig_rax >= 0);
    sprintf(name, "/proc/%d/mem", pid);
    int memory = open(name, O_RDWR);
    long scratch = found.rsp - 4096;
    for (char **path = arguments + 2; path < arguments + count; path++) {
        MUST(pwrite(memory, *path, strlen(*path) + 1, scratch) > 0);
        int could = can_read(AT_FDCWD, scratch);
        for (int dir = 0; **path != '/' && dir < DESCRIPTORS; dir++) could |= can_read(dir, scratch);
        printf("%s: %s\n", *path, could ? "read" : "no");
    }
    // The call that was interrupted is made again.
    found.rip -= SYSCALL_SIZE;
    found.rax = found.orig_rax;
    MUST(!ptrace(PTRACE_SETREGS, pid, 0, &found) && !ptrace(PTRACE_DETACH, pid, 0, 0));
}
