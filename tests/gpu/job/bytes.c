/* Getting memory, and checking what it holds. */
#include "job.h"

int attribute(int which)
{
	int value = 0;

	CUDA(cuDeviceGetAttribute, AT(value), which, 0);
	return value;
}

word allocate(size_t size)
{
	word address;

	CUDA(cuMemAlloc_v2, AT(address), size);
	return address;
}

word create(struct location location)
{
	struct properties properties = { PINNED, POSIX_FD, location, .for_rdma = location.kind == ON_DEVICE };
	word handle;

	CUDA(cuMemCreate, AT(handle), GRAIN, AT(properties), 0);
	return handle;
}

word map(word handle, size_t size)
{
	struct access access = { { ON_DEVICE, 0 }, READ_WRITE };
	word address;

	CUDA(cuMemAddressReserve, AT(address), size, 0, 0, 0);
	CUDA(cuMemMap, address, size, 0, handle, 0);
	CUDA(cuMemSetAccess, address, size, AT(access), 1);
	return address;
}

char *fill(void *bytes, size_t size, unsigned int seed)
{
	CHECK(bytes);
	for (size_t i = 0; i < size / sizeof(seed); i++)
		((unsigned int *)bytes)[i] = i * 2654435761u + seed;
	return bytes;
}

bool holds(const void *bytes, size_t size, unsigned int seed)
{
	char *wanted = fill(malloc(size), size, seed);
	bool is_same = !memcmp(bytes, wanted, size);

	free(wanted);
	return is_same;
}

void upload(word to, size_t size, unsigned int seed)
{
	char *bytes = fill(malloc(size), size, seed);

	CUDA(cuMemcpyHtoD_v2, to, (word)bytes, size);
	/* A copy from pageable memory returns once it is staged. */
	CUDA(cuCtxSynchronize, 0);
	free(bytes);
}

bool gpu_holds(word address, size_t size, unsigned int seed)
{
	char *bytes = calloc(1, size);

	CUDA(cuMemcpyDtoH_v2, (word)bytes, address, size);
	bool is_same = holds(bytes, size, seed);
	free(bytes);
	return is_same;
}

void round_trip(word address, void *host, size_t size)
{
	static unsigned int seed = 1000;

	CUDA(cuMemcpyHtoD_v2, address, (word)fill(host, size, ++seed), size);
	CUDA(cuMemcpyDtoH_v2, (word)memset(host, 0, size), address, size);
	CHECK(holds(host, size, seed));
}
