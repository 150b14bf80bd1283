/* Two GPUs. */
#include "job.h"

#include <pthread.h>

void copy_to_peer(void)
{
	word from = allocate(MIB), other, to;
	int can_reach = 0;

	CUDA(cuDeviceCanAccessPeer, AT(can_reach), 1, 0);
	CHECK(can_reach);
	upload(from, MIB, 9);
	CUDA(cuCtxCreate_v2, AT(other), 0, 1);
	CUDA(cuCtxEnablePeerAccess, context, 0);
	to = allocate(MIB);
	CUDA(cuMemcpyPeer, to, other, from, context, MIB);
	CHECK(gpu_holds(to, MIB, 9));
	CUDA(cuCtxDisablePeerAccess, context);
	CUDA(cuCtxDestroy_v2, other);
}

static void *add_second_gpu_late(void *group)
{
	usleep(200000);
	return (void *)(word)TRY_CUDA(cuMulticastAddDevice, (word)group, 1);
}

/* As NCCL's ranks do it: a bind waits until the last GPU has joined. */
void bind_multicast(void)
{
	/* CUmulticastObjectProp */
	struct {
		unsigned int devices;
		size_t size;
		uint64_t handle_types, flags;
	} properties = { 2, GRAIN, POSIX_FD, 0 };
	word group, imported;
	pthread_t other;
	void *error;
	int fd;

	if (!attribute(HAS_MULTICAST))
		lack("multicast");
	CUDA(cuMulticastGetGranularity, AT(properties.size), AT(properties), 0);
	CUDA(cuMulticastCreate, AT(group), AT(properties));
	CUDA(cuMemExportToShareableHandle, AT(fd), group, POSIX_FD, 0);
	CUDA(cuMemImportFromShareableHandle, AT(imported), fd, POSIX_FD);
	CUDA(cuMulticastAddDevice, group, 0);
	CHECK(!close(fd) && !pthread_create(&other, NULL, add_second_gpu_late, (void *)imported));
	CUDA(cuMulticastBindMem, group, 0, create((struct location){ ON_DEVICE, 0 }), 0, GRAIN, 0);
	CHECK(!pthread_join(other, &error) && !error);
	CUDA(cuMulticastBindMem, imported, 0, create((struct location){ ON_DEVICE, 1 }), 0, GRAIN, 0);
	map(group, properties.size);
	CUDA(cuMulticastUnbind, group, 0, 0, GRAIN);
	CUDA(cuMemRelease, group);
}
