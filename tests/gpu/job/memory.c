/* Each kind of memory, and copies to and from it. */
#include "job.h"

enum { PORTABLE = 1, DEVICE_MAPPED = 2, WRITE_COMBINED = 4 };
enum { ATTACH_GLOBAL = 1, ATTACH_SINGLE = 4 };
enum { NON_BLOCKING = 1, WAIT_EQUAL = 1, CPU = -1 };

/* libcuda puts small copies in the push buffer, and stages large ones. */
void copy_pageable(void)
{
	word address = allocate(2 * MIB);
	char *host = malloc(2 * MIB);

	for (size_t size = 8; size <= 2 * MIB; size *= 8)
		round_trip(address, host, size);
	CUDA(cuMemFree_v2, address);
}

static void through_registered(word address, char *host, size_t size, int flags)
{
	CUDA(cuMemHostRegister_v2, (word)host, size, flags);
	round_trip(address, host, size);
	CUDA(cuMemHostUnregister, (word)host);
}

void copy_pinned(void)
{
	word address = allocate(MIB);
	char *host = aligned_alloc(4096, MIB);

	through_registered(address, host, MIB, PORTABLE | DEVICE_MAPPED);
	through_registered(address, host + 100, 5000, 0);
	through_registered(address, mmap(NULL, MIB, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0),
			   MIB, 0);
	for (int flags = 0; flags <= WRITE_COMBINED; flags += WRITE_COMBINED) {
		CUDA(cuMemHostAlloc, AT(host), MIB, flags);
		round_trip(address, host, MIB);
		CUDA(cuMemFreeHost, (word)host);
	}
	CUDA(cuMemFree_v2, address);
}

/* One stream uploads, and the other downloads once it is told to. */
void copy_on_streams(void)
{
	word up, down, uploaded, downloaded, address = allocate(MIB), flag = allocate(4);
	char *pinned;
	float milliseconds;

	CUDA(cuStreamCreate, AT(up), NON_BLOCKING);
	CUDA(cuStreamCreateWithPriority, AT(down), NON_BLOCKING, -1);
	CUDA(cuEventCreate, AT(uploaded), 0);
	CUDA(cuEventCreate, AT(downloaded), 0);
	CUDA(cuMemAllocHost_v2, AT(pinned), 2 * MIB);
	char *hosts[] = { pinned, malloc(2 * MIB) };
	for (int i = 0; i < 2; i++) {
		CUDA(cuMemcpyHtoDAsync_v2, address, (word)fill(hosts[i], MIB, i), MIB, up);
		CUDA(cuEventRecord, uploaded, up);
		CUDA(cuStreamWaitEvent, down, uploaded, 0);
		CUDA(cuMemcpyDtoHAsync_v2, (word)hosts[i] + MIB, address, MIB, down);
		CUDA(cuEventRecord, downloaded, down);
		CUDA(cuEventSynchronize, downloaded);
		CHECK(holds(hosts[i] + MIB, MIB, i));
	}
	CUDA(cuEventElapsedTime, AT(milliseconds), uploaded, downloaded);

	CUDA(cuStreamWaitValue32_v2, down, flag, 77, WAIT_EQUAL);
	CUDA(cuMemcpyDtoHAsync_v2, (word)pinned + MIB, address, MIB, down);
	CUDA(cuMemcpyHtoDAsync_v2, address, (word)fill(pinned, MIB, 2), MIB, up);
	CUDA(cuStreamWriteValue32_v2, up, flag, 77, 0);
	CUDA(cuStreamSynchronize, down);
	CHECK(holds(pinned + MIB, MIB, 2));
	CUDA(cuStreamDestroy_v2, up);
	CUDA(cuStreamDestroy_v2, down);
}

/* Two addresses for one allocation. */
void map_created(void)
{
	word handle = create((struct location){ ON_DEVICE, 0 });
	word first = map(handle, GRAIN), second = map(handle, GRAIN);

	upload(first, GRAIN, 3);
	CUDA(cuMemUnmap, first, GRAIN);
	CUDA(cuMemAddressFree, first, GRAIN);
	CHECK(gpu_holds(second, GRAIN, 3));
	CUDA(cuMemUnmap, second, GRAIN);
	CUDA(cuMemRelease, handle);
}

void map_on_host(void)
{
	struct access access = { { ON_HOST_NODE, 0 }, READ_WRITE };
	word address = map(create(access.location), GRAIN);

	CUDA(cuMemSetAccess, address, GRAIN, AT(access), 1);
	upload(address, GRAIN, 4);
	CHECK(holds((void *)address, GRAIN, 4));
}

/* As memory that Vulkan has exported is opened. */
void map_external(void)
{
	enum { OPAQUE_FD = 1 };
	/* CUDA_EXTERNAL_MEMORY_HANDLE_DESC and _BUFFER_DESC */
	struct {
		int type;
		word fd, name, size;
		unsigned int flags, reserved[16];
	} whole = { .type = OPAQUE_FD, .size = GRAIN };
	struct {
		word offset, size;
		unsigned int flags, reserved[16];
	} part = { .size = GRAIN };
	word handle = create((struct location){ ON_DEVICE, 0 }), memory, address;

	upload(map(handle, GRAIN), MIB, 12);
	CUDA(cuMemExportToShareableHandle, AT(whole.fd), handle, POSIX_FD, 0);
	CUDA(cuImportExternalMemory, AT(memory), AT(whole));
	CUDA(cuExternalMemoryGetMappedBuffer, AT(address), memory, AT(part));
	CHECK(gpu_holds(address, MIB, 12));
	CUDA(cuDestroyExternalMemory, memory);
}

/* NCCL and PyTorch try this first. With no IMEX channel, they expect one of these errors. */
void try_fabric(void)
{
	enum { FABRIC = 8, NOT_PERMITTED = 800, NOT_SUPPORTED = 801 };
	struct properties properties = { .type = PINNED, .handle_types = FABRIC, .location = { ON_DEVICE, 0 } };
	int is_offered = 0;
	word handle;

	if (!TRY_CUDA(cuDeviceGetAttribute, AT(is_offered), HAS_FABRIC_HANDLES, 0) && is_offered) {
		int error = TRY_CUDA(cuMemCreate, AT(handle), GRAIN, AT(properties), 0);
		CHECK(error == NOT_PERMITTED || error == NOT_SUPPORTED);
	}
}

void use_managed(void)
{
	word address, stream;

	CUDA(cuMemAllocManaged, AT(address), MIB, ATTACH_GLOBAL);
	fill((void *)address, MIB, 5);
	/* Read-mostly, a preferred place and access by a device: each set and unset. */
	for (int advice = 1; advice <= 6; advice++)
		CUDA(cuMemAdvise, address, MIB, advice, 0);
	CUDA(cuStreamCreate, AT(stream), 0);
	CUDA(cuMemPrefetchAsync, address, MIB, 0, stream);
	CUDA(cuMemPrefetchAsync, address, MIB, CPU, stream);
	CUDA(cuStreamAttachMemAsync, stream, address, 0, ATTACH_SINGLE);
	CUDA(cuStreamSynchronize, stream);
	CHECK(holds((void *)address, MIB, 5));
	CUDA(cuMemFree_v2, address);
}

void discard(void)
{
	word address, stream, size = GRAIN, first = 0;
	struct location device = { ON_DEVICE, 0 };

	NEEDS(cuMemDiscardBatchAsync);
	CUDA(cuMemAllocManaged, AT(address), size, ATTACH_GLOBAL);
	CUDA(cuStreamCreate, AT(stream), NON_BLOCKING);
	CUDA(cuMemDiscardBatchAsync, AT(address), AT(size), 1, 0, stream);
	CUDA(cuMemDiscardAndPrefetchBatchAsync, AT(address), AT(size), 1, AT(device), AT(first), 1, 0, stream);
	CUDA(cuStreamSynchronize, stream);
}

/* Maps and unmaps one tile of a sparse array. */
void map_sparse(void)
{
	enum { UNSIGNED_8 = 1, SPARSE = 0x40, TILE_POOL = 1, MAP = 1, UNMAP = 2 };
	struct {
		size_t width, height, depth;
		int format, channels, flags;
	} shape = { 1024, 1024, 0, UNSIGNED_8, 4, SPARSE };
	struct properties properties = { PINNED, 0, { ON_DEVICE, 0 }, .usage = TILE_POOL };
	/* CUarrayMapInfo */
	struct {
		int resource_type;
		word array;
		int part_type;
		_Alignas(8) unsigned int level;
		unsigned int layer, x, y, z, width, height, depth;
		int operation, handle_type;
		word handle, offset;
		unsigned int devices, flags, reserved[2];
	} tile = { .width = 128, .height = 128, .depth = 1, .operation = MAP, .devices = 1 };

	CUDA(cuArray3DCreate_v2, AT(tile.array), AT(shape));
	CUDA(cuMemCreate, AT(tile.handle), GRAIN, AT(properties), 0);
	CUDA(cuMemMapArrayAsync, AT(tile), 1, 0);
	tile.operation = UNMAP;
	tile.handle = 0;
	CUDA(cuMemMapArrayAsync, AT(tile), 1, 0);
	CUDA(cuCtxSynchronize, 0);
	CUDA(cuArrayDestroy, tile.array);
}
