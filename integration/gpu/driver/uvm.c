/* nvidia-uvm. Its ioctl numbers are bare, with no size in them. */
#include "sim.h"

#include <linux/file.h>

#include <uvm_linux_ioctl.h>

#define ANY_PROCESS ((void *)1)

/* Addresses that were set aside for mappings. UVM_FREE names one by its base. */
struct external_range {
	struct list_head link;
	u64 base, length;
};

static int open(struct inode *inode, struct file *file)
{
	struct space *space = kzalloc(sizeof(*space), GFP_KERNEL);

	if (!space)
		return -ENOMEM;
	INIT_LIST_HEAD(&space->ranges);
	INIT_LIST_HEAD(&space->mappings);
	file->private_data = space;
	atomic_long_inc(&gauges[FILES]);
	return 0;
}

static int release(struct inode *inode, struct file *file)
{
	struct space *space = file->private_data;
	struct external_range *range, *next;

	unbind_channels(space);
	unmap_range(space, NULL, 0, U64_MAX);
	list_for_each_entry_safe(range, next, &space->ranges, link)
		kfree(range);
	kfree(space);
	atomic_long_dec(&gauges[FILES]);
	return 0;
}

static void open_area(struct vm_area_struct *area)
{
	get_memory(area->vm_private_data);
}

static void close_area(struct vm_area_struct *area)
{
	unmap_range(area->vm_file->private_data, NULL, area->vm_start, area->vm_end - area->vm_start);
	put_memory(area->vm_private_data);
}

static const struct vm_operations_struct area_operations = { .open = open_area, .close = close_area };

/* Managed memory and semaphore pools, which the CPU and the GPUs have at one address. */
static int mmap(struct file *file, struct vm_area_struct *area)
{
	struct space *space = file->private_data;
	u64 size = area->vm_end - area->vm_start;

	if (!space->owner)
		return -EBADFD;
	if (space->owner != ANY_PROCESS && space->owner != current->mm)
		return -EOPNOTSUPP;
	if (area->vm_start != area->vm_pgoff << PAGE_SHIFT)
		return -EINVAL;
	struct memory *memory = new_memory(size);
	int error = memory ? map_pages(area, 0, memory, 0, vma_pages(area)) : -ENOMEM;
	if (error) {
		put_memory(memory);
		return error;
	}
	vm_flags_set(area, VM_DONTCOPY);
	area->vm_ops = &area_operations;
	area->vm_private_data = memory;
	map_range(space, NULL, area->vm_start, size, memory, 0);
	return 0;
}

static NV_STATUS initialize(struct space *space, UVM_INITIALIZE_PARAMS *request)
{
	bool is_shared = request->flags & UVM_INIT_FLAGS_MULTI_PROCESS_SHARING_MODE;

	cmpxchg(&space->owner, NULL, is_shared ? ANY_PROCESS : current->mm);
	return NV_OK;
}

static NV_STATUS initialize_mm(UVM_MM_INITIALIZE_PARAMS *request)
{
	struct file *main __free(fput) = fget(request->uvmFd);
	struct space *space = main && main->f_op == &uvm_operations ? main->private_data : NULL;

	if (!space || !space->owner)
		return NV_ERR_INVALID_ARGUMENT;
	return space->owner == ANY_PROCESS ? NV_WARN_NOTHING_TO_DO : NV_OK;
}

static struct gpu *gpu_by_uuid(NvProcessorUuid *uuid)
{
	for_each_gpu(gpu)
		if (!memcmp(uuid, gpu->uuid, sizeof(gpu->uuid)))
			return gpu;
	return NULL;
}

static NV_STATUS register_gpu(UVM_REGISTER_GPU_PARAMS *request)
{
	struct gpu *gpu = gpu_by_uuid(&request->gpu_uuid);

	if (!gpu)
		return NV_ERR_GPU_UUID_NOT_FOUND;
	return is_open_in_caller(gpu) ? NV_OK : NV_ERR_INSUFFICIENT_PERMISSIONS;
}

/* Any client of the calling process's will do, on whatever file. */
static NV_STATUS use_client(u32 handle)
{
	struct client *client = any_client(handle);

	return client && client->pid == current->tgid ? NV_OK : NV_ERR_INSUFFICIENT_PERMISSIONS;
}

static NV_STATUS bind(struct space *space, u32 client, u32 handle)
{
	NV_STATUS status = use_client(client);
	struct object *object = status ? NULL : find_object(any_client(client), handle);

	if (!object || !object->channel)
		return status ?: NV_ERR_INVALID_CHANNEL;
	bind_channel(object->channel, space);
	return NV_OK;
}

static NV_STATUS create_range(struct space *space, UVM_CREATE_EXTERNAL_RANGE_PARAMS *request)
{
	struct external_range *range = kmalloc(sizeof(*range), GFP_KERNEL);

	if (!range)
		return NV_ERR_NO_MEMORY;
	*range = (struct external_range){ .base = request->base, .length = request->length };
	list_add(&range->link, &space->ranges);
	return NV_OK;
}

/* A semaphore pool is freed so too, and lasts here until it is unmapped. */
static NV_STATUS free_range(struct space *space, u64 base)
{
	struct external_range *range;

	list_for_each_entry(range, &space->ranges, link) {
		if (range->base == base) {
			unmap_range(space, NULL, base, range->length);
			list_del(&range->link);
			kfree(range);
			break;
		}
	}
	return NV_OK;
}

static NV_STATUS map_external(struct space *space, UVM_MAP_EXTERNAL_ALLOCATION_PARAMS *request)
{
	NV_STATUS status = use_client(request->hClient);
	struct object *object = status ? NULL : find_object(any_client(request->hClient), request->hMemory);

	if (!object || !object->memory)
		return status ?: NV_ERR_OBJECT_NOT_FOUND;
	if (request->gpuAttributesCount > ARRAY_SIZE(request->perGpuAttributes))
		return NV_ERR_INVALID_ARGUMENT;
	for (u32 i = 0; i < request->gpuAttributesCount; i++) {
		struct gpu *gpu = gpu_by_uuid(&request->perGpuAttributes[i].gpuUuid);
		if (!gpu)
			return NV_ERR_INVALID_DEVICE;
		map_range(space, gpu, request->base, request->length, object->memory, request->offset);
	}
	return NV_OK;
}

static NV_STATUS unmap_external(struct space *space, UVM_UNMAP_EXTERNAL_PARAMS *request)
{
	struct gpu *gpu = gpu_by_uuid(&request->gpuUuid);

	if (!gpu)
		return NV_ERR_INVALID_DEVICE;
	unmap_range(space, gpu, request->base, request->length);
	return NV_OK;
}

/* Nothing moves, but the caller may wait for the semaphore. */
static NV_STATUS migrate(struct space *space, UVM_MIGRATE_PARAMS *request)
{
	if (request->semaphoreAddress)
		write_word(space, request->semaphoreAddress, request->semaphorePayload);
	return NV_OK;
}

/* The real driver holds its caller's mmap_lock through these two. */
static void lock_address_space(unsigned int number)
{
	if (number == UVM_INITIALIZE) {
		mmap_write_lock(current->mm);
		mmap_write_unlock(current->mm);
	} else if (number == UVM_MIGRATE) {
		mmap_read_lock(current->mm);
		wait_if_held(number);
		mmap_read_unlock(current->mm);
	}
}

#define ROUTE(name, status)                                                              \
	case name: {                                                                     \
		name##_PARAMS *request = memdup_user((void __user *)argument, sizeof(*request)); \
		if (IS_ERR(request))                                                     \
			return PTR_ERR(request);                                         \
		mutex_lock(&big_lock);                                                   \
		request->rmStatus = status;                                              \
		mutex_unlock(&big_lock);                                                 \
		long left = copy_to_user((void __user *)argument, request, sizeof(*request)); \
		kfree(request);                                                          \
		return left ? -EFAULT : 0;                                               \
	}

static long ioctl(struct file *file, unsigned int number, unsigned long argument)
{
	struct space *space = file->private_data;

	if (number > UVM_IOCTL_BASE(80) && number != UVM_INITIALIZE && number != UVM_DEINITIALIZE)
		return -EINVAL;
	record(UVM, number);
	lock_address_space(number);
	switch (number) {
	ROUTE(UVM_INITIALIZE, initialize(space, request))
	ROUTE(UVM_MM_INITIALIZE, initialize_mm(request))
	ROUTE(UVM_REGISTER_GPU, register_gpu(request))
	ROUTE(UVM_REGISTER_GPU_VASPACE, use_client(request->hClient))
	ROUTE(UVM_REGISTER_CHANNEL, bind(space, request->hClient, request->hChannel))
	ROUTE(UVM_UNREGISTER_CHANNEL, bind(NULL, request->hClient, request->hChannel))
	ROUTE(UVM_CREATE_EXTERNAL_RANGE, create_range(space, request))
	ROUTE(UVM_FREE, free_range(space, request->base))
	ROUTE(UVM_MAP_EXTERNAL_ALLOCATION, map_external(space, request))
	ROUTE(UVM_UNMAP_EXTERNAL, unmap_external(space, request))
	ROUTE(UVM_MIGRATE, migrate(space, request))
	}
	/* The others succeed and do nothing. */
	return 0;
}

const struct file_operations uvm_operations = {
	.owner = THIS_MODULE, .open = open, .release = release, .mmap = mmap,
	.unlocked_ioctl = ioctl, .compat_ioctl = ioctl,
};
