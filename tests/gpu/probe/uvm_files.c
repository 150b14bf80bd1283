/* The states of a file of nvidia-uvm, and who may map it. */
#include "uvm.h"

int start_uvm(NvU64 flags)
{
	int fd = open_uvm();

	REQUIRE(!UVM(fd, INITIALIZE, .flags = flags));
	return fd;
}

static int map_as(int fd, NvU64 base, NvU64 length, int protection, int kind, NvU64 offset)
{
	return ERRNO(mmap((void *)base, length, protection, kind | MAP_FIXED_NOREPLACE, fd, offset) == MAP_FAILED);
}

int map_managed(int fd, NvU64 base, NvU64 length)
{
	return map_as(fd, base, length, PROT_READ | PROT_WRITE, MAP_SHARED, base);
}

/* Maps a block, writes to it, asks the driver about it and unmaps it. */
static void use_block(int fd, const char *label)
{
	volatile int *block = (int *)BASE;
	int answer = map_managed(fd, BASE, BLOCK);

	if (!answer) {
		block[PAGE] += 42;
		field("holds %d", block[PAGE]);
		field("status %#x", UVM(fd, VALIDATE_VA_RANGE, .base = BASE, .length = BLOCK));
		REQUIRE(!munmap((void *)block, BLOCK));
	}
	report(answer, "%s", label);
}

static void use_uninitialized(int fd)
{
	topic = "UVM uninitialized";
	report(UVM(fd, PAGEABLE_MEM_ACCESS), "PAGEABLE_MEM_ACCESS");
	report(UVM(fd, CREATE_RANGE_GROUP), "CREATE_RANGE_GROUP");
	report(UVM(fd, CREATE_EXTERNAL_RANGE, .base = BASE, .length = BLOCK), "CREATE_EXTERNAL_RANGE");
	report(UVM(fd, FREE, .base = BASE, .length = BLOCK), "FREE");
	report(UVM(fd, MIGRATE), "MIGRATE");
	report(UVM(fd, UNREGISTER_GPU), "UNREGISTER_GPU");
	report(UVM(open_uvm(), MM_INITIALIZE, .uvmFd = fd), "MM_INITIALIZE");
	report(ERRNO(ioctl(fd, UVM_DEINITIALIZE, NULL)), "DEINITIALIZE");
	use_block(fd, "mmap");
}

static void initialize(NvU64 flags, const char *name)
{
	UVM_INITIALIZE_PARAMS request = { flags, -1 };
	UVM_PAGEABLE_MEM_ACCESS_PARAMS pageable = { 7, -1 };
	int fd = open_uvm(), second = open_uvm();

	topic = name;
	int answer = ERRNO(ioctl(fd, UVM_INITIALIZE, &request)) ?: (int)request.rmStatus;
	field("flags %#llx", (unsigned long long)request.flags);
	report(answer, "INITIALIZE");
	report(UVM(fd, INITIALIZE, .flags = flags), "again");
	report(UVM(fd, INITIALIZE, .flags = flags ^ UVM_INIT_FLAGS_DISABLE_HMM), "again with the other HMM flag");
	report(UVM(fd, INITIALIZE, .flags = flags ^ SHARING), "again with the other sharing flag");
	report(UVM(fd, MM_INITIALIZE, .uvmFd = fd), "MM_INITIALIZE on itself");
	report(UVM(second, MM_INITIALIZE, .uvmFd = fd), "MM_INITIALIZE");
	report(UVM(open_uvm(), MM_INITIALIZE, .uvmFd = fd), "MM_INITIALIZE on a third file");
	report(UVM(second, INITIALIZE), "INITIALIZE of the second file");
	answer = ERRNO(ioctl(fd, UVM_PAGEABLE_MEM_ACCESS, &pageable)) ?: (int)pageable.rmStatus;
	field("%u", pageable.pageableMemAccess);
	report(answer, "PAGEABLE_MEM_ACCESS");
	use_block(fd, "mmap");
	IN_CHILD
		use_block(fd, "mmap in a child");
	REQUIRE(!close(fd) && !close(second));
}

void probe_uvm_files(void)
{
	int fd = open_uvm();

	use_uninitialized(fd);
	initialize(0, "UVM with no flags");
	initialize(UVM_INIT_FLAGS_DISABLE_HMM, "UVM without HMM");
	initialize(SHARING, "UVM shared");

	topic = "UVM";
	report(UVM(fd, INITIALIZE, .flags = 0x100), "INITIALIZE with an unknown flag");
	report(ERRNO(ioctl(fd, UVM_INITIALIZE, BAD_POINTER)), "INITIALIZE with a bad pointer");
	IN_CHILD
		report(UVM(fd, INITIALIZE, .flags = SHARING), "INITIALIZE in a child");
	use_block(fd, "mmap once that child has ended");
	for_each(bad, bad_fds)
		report(UVM(open_uvm(), MM_INITIALIZE, .uvmFd = bad->fd), "MM_INITIALIZE of %s", bad->name);
	report(UVM(open_uvm(), MM_INITIALIZE, .uvmFd = open_control()), "MM_INITIALIZE of a control file");
	report(ERRNO(ioctl(fd, UVM_CREATE_RANGE_GROUP, NULL)), "a null argument");
	report(ERRNO(ioctl(fd, UVM_RESERVE_VA, &(UVM_RESERVE_VA_PARAMS){})), "a retired number");
	report(ERRNO(ioctl(fd, 199, NULL)), "an unknown number");
	report(ERRNO(ioctl(fd, NUMBER(UVM_PAGEABLE_MEM_ACCESS, 8), &(NvU64){ 0 })), "a number with a type and a size");
	report(map_as(fd, BASE, BLOCK, PROT_READ | PROT_WRITE, MAP_SHARED, 0), "mmap at another offset");
	report(map_as(fd, BASE, BLOCK, PROT_READ | PROT_WRITE, MAP_PRIVATE, BASE), "a private mmap");
	report(map_as(fd, BASE, BLOCK, PROT_READ, MAP_SHARED, BASE), "a read-only mmap");
	munmap((void *)BASE, BLOCK);
	report(ERRNO(ioctl(fd, UVM_DEINITIALIZE, NULL)), "DEINITIALIZE");
	use_block(fd, "mmap after that");
}
