/* UVM's ranges of addresses, as far as they work with no GPU. */
#include "uvm.h"

/* It defines the UUID that means the CPU. */
#include <nvCpuUuid.c>

#define EXTERNAL (BASE + 4 * BLOCK)
#define POOL (BASE + 8 * BLOCK)
#define NOWHERE (BASE + 12 * BLOCK)
#define ORDINARY (BASE + 16 * BLOCK)
#define AT(address, size) .base = address, .length = size
#define POLICY(address) .requestedBase = address, .length = BLOCK
#define CPU NV_PROCESSOR_UUID_CPU_DEFAULT
#define NO_GPU { { 0x11 } }

static void use_external(int fd)
{
	struct client own = new_client(0);

	topic = "external range";
	report(UVM(fd, CREATE_EXTERNAL_RANGE, AT(EXTERNAL + 1, BLOCK)), "unaligned");
	report(UVM(fd, CREATE_EXTERNAL_RANGE, AT(EXTERNAL, 0)), "empty");
	report(UVM(fd, CREATE_EXTERNAL_RANGE, AT(EXTERNAL, BLOCK)), "create");
	report(UVM(fd, CREATE_EXTERNAL_RANGE, AT(EXTERNAL + PAGE, BLOCK)), "over another");
	report(UVM(fd, CREATE_EXTERNAL_RANGE, AT(BASE, BLOCK)), "over managed memory");
	report(map_managed(fd, EXTERNAL, BLOCK), "mmap over it");
	munmap((void *)EXTERNAL, BLOCK);
	report(UVM(fd, VALIDATE_VA_RANGE, AT(EXTERNAL, BLOCK)), "validate");
	report(UVM(fd, MAP_EXTERNAL_ALLOCATION, AT(EXTERNAL, BLOCK), .hClient = own.handle, .hMemory = OBJECT), "map for no GPU");
	report(UVM(fd, MAP_EXTERNAL_ALLOCATION, AT(EXTERNAL, BLOCK), .hClient = own.handle, .hMemory = OBJECT,
		   .gpuAttributesCount = 1, .perGpuAttributes[0].gpuUuid = NO_GPU), "map for an unknown GPU");
	report(UVM(fd, MAP_EXTERNAL_ALLOCATION, AT(NOWHERE, BLOCK), .hClient = own.handle, .hMemory = OBJECT,
		   .gpuAttributesCount = 1), "map outside it");
	report(UVM(fd, UNMAP_EXTERNAL, AT(EXTERNAL, BLOCK), .gpuUuid = NO_GPU), "unmap for an unknown GPU");
	report(UVM(fd, FREE, AT(EXTERNAL, PAGE)), "free of a part");
	report(UVM(fd, FREE, AT(EXTERNAL, BLOCK)), "free");
	report(UVM(fd, FREE, AT(EXTERNAL, BLOCK)), "free twice");
}

static void use_pool(int fd)
{
	topic = "semaphore pool";
	report(UVM(fd, ALLOC_SEMAPHORE_POOL, AT(POOL, PAGE)), "alloc");
	report(UVM(fd, ALLOC_SEMAPHORE_POOL, AT(POOL, PAGE)), "alloc twice");
	report(map_managed(fd, POOL, PAGE), "mmap");
	int answer = UVM(fd, MIGRATE, AT(BASE, BLOCK), .destinationUuid = CPU, .cpuNumaNode = -1,
			 .flags = UVM_MIGRATE_FLAG_ASYNC, .semaphoreAddress = POOL + 4, .semaphorePayload = 9);
	field("it holds %d", ((volatile int *)POOL)[1]);
	report(answer, "a migration that releases it");
	report(UVM(fd, FREE, AT(POOL, PAGE)), "free while mapped");
	REQUIRE(!munmap((void *)POOL, PAGE));
	report(UVM(fd, FREE, AT(POOL, PAGE)), "free");
}

static void use_groups(int fd)
{
	UVM_CREATE_RANGE_GROUP_PARAMS group = {};

	topic = "range group";
	for (int i = 1; i <= 2; i++) {
		int answer = ERRNO(ioctl(fd, UVM_CREATE_RANGE_GROUP, &group)) ?: (int)group.rmStatus;
		field("id %llu", (unsigned long long)group.rangeGroupId);
		report(answer, "create %d", i);
	}
	report(UVM(fd, SET_RANGE_GROUP, POLICY(BASE), .rangeGroupId = 2), "set");
	report(UVM(fd, SET_RANGE_GROUP, POLICY(BASE), .rangeGroupId = 9), "set of no group");
	report(UVM(fd, SET_RANGE_GROUP, POLICY(NOWHERE), .rangeGroupId = 2), "set on no memory");
	report(UVM(fd, MIGRATE_RANGE_GROUP, .rangeGroupId = 2, .destinationUuid = CPU), "migrate");
	report(UVM(fd, DESTROY_RANGE_GROUP, .rangeGroupId = 2), "destroy");
	report(UVM(fd, DESTROY_RANGE_GROUP, .rangeGroupId = 2), "destroy twice");
}

static void use_managed(int fd, NvU64 base, const char *name)
{
	topic = name;
	report(UVM(fd, VALIDATE_VA_RANGE, AT(base, BLOCK)), "validate");
	report(UVM(fd, MIGRATE, AT(base, BLOCK), .destinationUuid = CPU, .cpuNumaNode = -1), "migrate to the CPU");
	report(UVM(fd, MIGRATE, AT(base, BLOCK), .destinationUuid = NO_GPU), "migrate to an unknown GPU");
	report(UVM(fd, SET_PREFERRED_LOCATION, POLICY(base), .preferredLocation = CPU, .preferredCpuNumaNode = -1), "prefer the CPU");
	report(UVM(fd, UNSET_PREFERRED_LOCATION, POLICY(base)), "prefer nothing");
	report(UVM(fd, SET_ACCESSED_BY, POLICY(base), .accessedByUuid = CPU), "accessed by the CPU");
	report(UVM(fd, UNSET_ACCESSED_BY, POLICY(base), .accessedByUuid = CPU), "no longer accessed");
	report(UVM(fd, ENABLE_READ_DUPLICATION, POLICY(base)), "duplicate for reads");
	report(UVM(fd, DISABLE_READ_DUPLICATION, POLICY(base)), "no longer duplicate");
	report(UVM(fd, FREE, AT(base, BLOCK)), "free");
}

static void name_gpu(int fd)
{
	topic = "UVM's unknown GPU";
	report(UVM(fd, REGISTER_GPU, .gpu_uuid = NO_GPU, .rmCtrlFd = -1), "REGISTER_GPU");
	report(UVM(fd, UNREGISTER_GPU, .gpu_uuid = NO_GPU), "UNREGISTER_GPU");
	report(UVM(fd, PAGEABLE_MEM_ACCESS_ON_GPU, .gpu_uuid = NO_GPU), "PAGEABLE_MEM_ACCESS_ON_GPU");
	report(UVM(fd, REGISTER_GPU_VASPACE, .gpuUuid = NO_GPU, .hClient = new_client(0).handle), "REGISTER_GPU_VASPACE");
	report(UVM(fd, ENABLE_PEER_ACCESS, .gpuUuidA = NO_GPU, .gpuUuidB = NO_GPU), "ENABLE_PEER_ACCESS");
}

void probe_uvm_ranges(void)
{
	int fd = start_uvm(SHARING);

	REQUIRE(!map_managed(fd, BASE, BLOCK));
	*(volatile int *)BASE = 42;
	use_managed(fd, BASE, "managed memory");
	use_managed(fd, NOWHERE, "no memory");
	REQUIRE(mmap((void *)ORDINARY, BLOCK, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) != MAP_FAILED);
	use_managed(fd, ORDINARY, "ordinary memory");
	use_groups(fd);
	use_external(fd);
	use_pool(fd);
	name_gpu(fd);

	topic = "managed memory";
	field("holds %d", *(volatile int *)BASE);
	report(ERRNO(munmap((void *)BASE + PAGE, PAGE)), "munmap of a page within it");
	report(UVM(fd, VALIDATE_VA_RANGE, AT(BASE, BLOCK)), "validate of the whole");
	report(UVM(fd, VALIDATE_VA_RANGE, AT(BASE + 2 * PAGE, BLOCK - 2 * PAGE)), "validate of what is left");
	REQUIRE(!munmap((void *)BASE, BLOCK));
	report(UVM(fd, VALIDATE_VA_RANGE, AT(BASE, PAGE)), "validate once unmapped");
}
