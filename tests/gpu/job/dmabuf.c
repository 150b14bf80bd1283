/* GPU memory as a dma-buf. The simulated driver's can be mapped, and so read. */
#include "job.h"

#include <infiniband/verbs.h>

enum { DMA_BUF_FD = 1, SYNC_MEMORY_OPERATIONS = 6, TO_OWNER = 100 };
/* One request takes 128, so the rest are appended. */
#define PIECES 130

static int export(word address, size_t size)
{
	int fd = -1;

	CHECK(attribute(HAS_DMA_BUF));
	CUDA(cuMemGetHandleForAddressRange, AT(fd), address, size, DMA_BUF_FD, 0);
	CHECK(lseek(fd, 0, SEEK_END) == (off_t)size);
	return fd;
}

static int export_checked(void)
{
	word address = allocate(2 * GRAIN) + MIB;
	int is_on = 1;

	/* NCCL and UCX do both for memory that a NIC reaches. */
	CUDA(cuPointerSetAttribute, AT(is_on), SYNC_MEMORY_OPERATIONS, address);
	TRY_CUDA(cuFlushGPUDirectRDMAWrites, 0, TO_OWNER);
	upload(address, MIB, 6);
	int fd = export(address, MIB);
	char *bytes = mmap(NULL, MIB, PROT_READ, MAP_SHARED, fd, 0);
	CHECK(bytes != MAP_FAILED && holds(bytes, MIB, 6) && !munmap(bytes, MIB));
	return fd;
}

void export_dma_buf(void)
{
	struct access access = { { ON_DEVICE, 0 }, READ_WRITE };
	word handle = create(access.location), address;

	close(export_checked());
	CUDA(cuMemAddressReserve, AT(address), PIECES * GRAIN, 0, 0, 0);
	for (int i = 0; i < PIECES; i++)
		CUDA(cuMemMap, address + i * GRAIN, GRAIN, 0, handle, 0);
	CUDA(cuMemSetAccess, address, PIECES * GRAIN, AT(access), 1);
	close(export(address, PIECES * GRAIN));
}

/*
 * Soft-RoCE cannot register a dma-buf, and its provider does not even ask the kernel. So this also
 * calls the function through which mlx5's and EFA's providers do.
 */
void register_dma_buf(void)
{
	int (*ask_kernel)(struct ibv_pd *, uint64_t offset, size_t length, uint64_t iova, int fd, int access,
			  void *region, void *attributes) = dlsym(RTLD_DEFAULT, "ibv_cmd_reg_dmabuf_mr");
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *nic = devices && devices[0] ? ibv_open_device(devices[0]) : NULL;
	struct ibv_pd *domain = nic ? ibv_alloc_pd(nic) : NULL;
	struct ibv_mr room[2];
	int fd = export_checked();

	CHECK(domain && ask_kernel);
	CHECK(!ibv_reg_dmabuf_mr(domain, 0, MIB, 0, fd, IBV_ACCESS_LOCAL_WRITE) && errno == EOPNOTSUPP);
	CHECK(ask_kernel(domain, 0, MIB, 0, fd, IBV_ACCESS_LOCAL_WRITE, room, NULL) == EOPNOTSUPP);
	CHECK(!close(fd) && !ibv_close_device(nic));
}

void offer_dma_buf(void)
{
	if (!attribute(HAS_DMA_BUF))
		lack("dma-buf");
}
