/* nvidia-uvm. Its ioctl numbers are bare, with no size in them. */
#include "sim.h"

#include <linux/file.h>

#include <uvm_linux_ioctl.h>

/* A file's private data is NULL, this, or the one address space that may map it. */
#define SHARED ((void *)1)

static int open(struct inode *inode, struct file *file)
{
	atomic_long_inc(&gauges[FILES]);
	return 0;
}

static int release(struct inode *inode, struct file *file)
{
	atomic_long_dec(&gauges[FILES]);
	return 0;
}

static vm_fault_t fault(struct vm_fault *access)
{
	access->page = alloc_page(GFP_KERNEL | __GFP_ZERO);
	return access->page ? 0 : VM_FAULT_OOM;
}

static const struct vm_operations_struct area_operations = { .fault = fault };

static int mmap(struct file *file, struct vm_area_struct *area)
{
	if (!file->private_data)
		return -EBADFD;
	if (file->private_data != SHARED && file->private_data != current->mm)
		return -EOPNOTSUPP;
	area->vm_ops = &area_operations;
	return 0;
}

static NV_STATUS initialize(struct file *file, UVM_INITIALIZE_PARAMS *request)
{
	bool is_shared = request->flags & UVM_INIT_FLAGS_MULTI_PROCESS_SHARING_MODE;

	cmpxchg(&file->private_data, NULL, is_shared ? SHARED : current->mm);
	return NV_OK;
}

static NV_STATUS initialize_mm(struct file *file, UVM_MM_INITIALIZE_PARAMS *request)
{
	struct file *main = fget(request->uvmFd);
	NV_STATUS status = NV_ERR_INVALID_ARGUMENT;

	if (main && main->f_op == &uvm_operations && main->private_data)
		status = main->private_data == SHARED ? NV_WARN_NOTHING_TO_DO : NV_OK;
	if (main)
		fput(main);
	return status;
}

static NV_STATUS register_gpu(struct file *file, UVM_REGISTER_GPU_PARAMS *request)
{
	for_each_gpu(gpu)
		if (!memcmp(&request->gpu_uuid, gpu->uuid, sizeof(gpu->uuid)))
			return is_open_in_caller(gpu) ? NV_OK : NV_ERR_INSUFFICIENT_PERMISSIONS;
	return NV_ERR_GPU_UUID_NOT_FOUND;
}

/* Any client of the calling process's will do, on whatever file. */
static NV_STATUS use_client(u32 handle)
{
	struct client *client = any_client(handle);

	return client && client->pid == current->tgid ? NV_OK : NV_ERR_INSUFFICIENT_PERMISSIONS;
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
	if (number > UVM_IOCTL_BASE(80) && number != UVM_INITIALIZE && number != UVM_DEINITIALIZE)
		return -EINVAL;
	record(UVM, number);
	switch (number) {
	ROUTE(UVM_INITIALIZE, initialize(file, request))
	ROUTE(UVM_MM_INITIALIZE, initialize_mm(file, request))
	ROUTE(UVM_REGISTER_GPU, register_gpu(file, request))
	ROUTE(UVM_REGISTER_GPU_VASPACE, use_client(request->hClient))
	ROUTE(UVM_REGISTER_CHANNEL, use_client(request->hClient))
	ROUTE(UVM_MAP_EXTERNAL_ALLOCATION, use_client(request->hClient))
	}
	/* The others succeed and do nothing. */
	return 0;
}

const struct file_operations uvm_operations = {
	.owner = THIS_MODULE, .open = open, .release = release, .mmap = mmap,
	.unlocked_ioctl = ioctl, .compat_ioctl = ioctl,
};
