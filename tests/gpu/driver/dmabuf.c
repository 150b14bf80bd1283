/* NV_ESC_EXPORT_TO_DMABUF_FD. Unlike most real ones, these dma-bufs can be mapped, for tests to read. */
#include "sim.h"

#include <linux/dma-buf.h>

#include "../dmabuf-570.h"

MODULE_IMPORT_NS(DMA_BUF);

struct export {
	u32 count;
	struct piece {
		struct memory *memory;
		unsigned long first, count;
	} pieces[];
};

static struct sg_table *map_for_device(struct dma_buf_attachment *to, enum dma_data_direction way)
{
	return ERR_PTR(-EOPNOTSUPP);
}

static void unmap_for_device(struct dma_buf_attachment *to, struct sg_table *table,
			     enum dma_data_direction way)
{
}

static int mmap(struct dma_buf *buffer, struct vm_area_struct *area)
{
	struct export *export = buffer->priv;
	unsigned long at = 0;

	for (struct piece *piece = export->pieces; piece < export->pieces + export->count; piece++) {
		if (!piece->memory || area->vm_pgoff || at + piece->count > vma_pages(area) ||
		    map_pages(area, at, piece->memory, piece->first, piece->count))
			return -EINVAL;
		at += piece->count;
	}
	return 0;
}

static void release(struct dma_buf *buffer)
{
	struct export *export = buffer->priv;

	for (u32 i = 0; i < export->count; i++)
		put_memory(export->pieces[i].memory);
	kfree(export);
	atomic_long_dec(&gauges[DMA_BUFS]);
}

static const struct dma_buf_ops operations = {
	.map_dma_buf = map_for_device, .unmap_dma_buf = unmap_for_device, .mmap = mmap,
	.release = release,
};

static struct dma_buf *create(struct dma_buf_570 *request)
{
	struct export *export = kzalloc(struct_size(export, pieces, request->totalObjects),
					GFP_KERNEL | __GFP_NOWARN);
	DEFINE_DMA_BUF_EXPORT_INFO(info);

	if (!export)
		return ERR_PTR(-ENOMEM);
	export->count = request->totalObjects;
	info.ops = &operations;
	info.size = request->totalSize;
	info.flags = O_RDWR;
	info.priv = export;
	struct dma_buf *buffer = dma_buf_export(&info);
	if (IS_ERR(buffer))
		kfree(export);
	else
		atomic_long_inc(&gauges[DMA_BUFS]);
	return buffer;
}

/* Like the real driver, this never asks whose the client is. */
static NV_STATUS fill(struct gpu *gpu, struct export *export, struct dma_buf_570 *request)
{
	struct client *client = any_client(request->hClient);

	if (!client)
		return NV_ERR_INVALID_CLIENT;
	if ((u64)request->index + request->numObjects > export->count)
		return NV_ERR_INVALID_ARGUMENT;
	for (u32 i = 0; i < request->numObjects; i++) {
		struct object *object = find_object(client, request->handles[i]);
		struct piece *piece = &export->pieces[request->index + i];
		if (!object || !object->memory || object->gpu != gpu)
			return NV_ERR_OBJECT_NOT_FOUND;
		if (piece->memory)
			return NV_ERR_IN_USE;
		*piece = (struct piece){ get_memory(object->memory), request->offsets[i] >> PAGE_SHIFT,
					 request->sizes[i] >> PAGE_SHIFT };
	}
	return NV_OK;
}

static NV_STATUS export(struct gpu *gpu, struct dma_buf_570 *request)
{
	if (!request->totalSize || !request->numObjects || request->fd < -1 ||
	    request->numObjects > NV_DMABUF_EXPORT_MAX_HANDLES || request->mappingType > 1)
		return NV_ERR_INVALID_ARGUMENT;
	struct dma_buf *buffer = request->fd == -1 ? create(request) : dma_buf_get(request->fd);
	if (IS_ERR(buffer))
		return NV_ERR_OPERATING_SYSTEM;
	NV_STATUS status = buffer->ops == &operations ? fill(gpu, buffer->priv, request) :
							NV_ERR_INVALID_ARGUMENT;
	if (status == NV_OK && request->fd == -1) {
		int fd = dma_buf_fd(buffer, O_CLOEXEC);
		if (fd >= 0) {
			request->fd = fd;
			return NV_OK;
		}
		status = NV_ERR_OPERATING_SYSTEM;
	}
	dma_buf_put(buffer);
	return status;
}

int export_dma_buf(struct gpu *gpu, void *data, size_t size)
{
	static struct dma_buf_570 widened; /* Under the big lock, and too large for the stack. */
	nv_ioctl_export_to_dma_buf_fd_t *old = data;
	struct dma_buf_570 *new = data;

	if (strcmp(version, "570") > 0) {
		if (size != sizeof(*new))
			return -EINVAL;
		new->status = export(gpu, new);
		return 0;
	}
	if (size != sizeof(*old))
		return -EINVAL;
	COPY_DMA_BUF_REQUEST(&widened, old);
	old->status = export(gpu, &widened);
	old->fd = widened.fd;
	return 0;
}
