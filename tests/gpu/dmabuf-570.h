/* The layout of a dma-buf export from driver 570 on, whose headers Debian lacks. */
#pragma once

#include <nv-ioctl.h>

struct dma_buf_570 {
	int fd;
	NvU32 hClient, totalObjects, numObjects, index;
	NvU64 totalSize;
	NvU8 mappingType;
	NvU32 handles[NV_DMABUF_EXPORT_MAX_HANDLES];
	NvU64 offsets[NV_DMABUF_EXPORT_MAX_HANDLES], sizes[NV_DMABUF_EXPORT_MAX_HANDLES];
	NvU32 status;
};
_Static_assert(sizeof(struct dma_buf_570) == 2608, "the size in NVIDIA's published headers");

/* From either layout to the other. */
#define COPY_DMA_BUF_REQUEST(to, from)                                      \
	do {                                                                \
		(to)->fd = (from)->fd;                                      \
		(to)->hClient = (from)->hClient;                            \
		(to)->totalObjects = (from)->totalObjects;                  \
		(to)->numObjects = (from)->numObjects;                      \
		(to)->index = (from)->index;                                \
		(to)->totalSize = (from)->totalSize;                        \
		memcpy((to)->handles, (from)->handles, sizeof((to)->handles)); \
		memcpy((to)->offsets, (from)->offsets, sizeof((to)->offsets)); \
		memcpy((to)->sizes, (from)->sizes, sizeof((to)->sizes));    \
	} while (0)
