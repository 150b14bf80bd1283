/* nvidiactl and nvidiaN. */
#include "sim.h"

#include <linux/file.h>
#include <linux/poll.h>

#include <class/cl003e.h>
#include <class/cl0040.h>
#include <class/cl0071.h>
#include <nv-ioctl-numa.h>
#include <nv-unix-nvos-params-wrappers.h>
#include <nv_escape.h>

struct os_event {
	struct list_head link;
	struct open_file *file;
	u32 client, key;
};
static LIST_HEAD(os_events);

/* A descriptor of the calling process's, if it is one of this driver's and of that kind. */
struct file *get_frontend(int fd, bool is_control)
{
	struct file *file = fget(fd);

	if (file && (file->f_op != &frontend_operations ||
		     is_control != !((struct open_file *)file->private_data)->gpu)) {
		fput(file);
		return NULL;
	}
	return file;
}

static int open(struct inode *inode, struct file *file)
{
	struct open_file *own;

	if (iminor(inode) != CONTROL_MINOR && iminor(inode) >= gpu_count)
		return -ENODEV;
	if (!(own = kzalloc(sizeof(*own), GFP_KERNEL)))
		return -ENOMEM;
	own->gpu = iminor(inode) == CONTROL_MINOR ? NULL : &gpus[iminor(inode)];
	init_waitqueue_head(&own->readers);
	file->private_data = own;
	atomic_long_inc(&gauges[FILES]);
	return 0;
}

/* Those of a file, or with no file those of a client. */
void free_os_events(struct open_file *file, u32 client)
{
	struct os_event *event, *next;

	list_for_each_entry_safe(event, next, &os_events, link) {
		if (file ? event->file == file : event->client == client) {
			list_del(&event->link);
			kfree(event);
		}
	}
}

static int release(struct inode *inode, struct file *file)
{
	struct open_file *own = file->private_data;

	mutex_lock(&big_lock);
	free_clients(own);
	free_os_events(own, 0);
	mutex_unlock(&big_lock);
	put_memory(own->mapped);
	free_exports(own->exports);
	if (own->control)
		fput(own->control);
	kfree(own);
	atomic_long_dec(&gauges[FILES]);
	return 0;
}

static int mmap(struct file *file, struct vm_area_struct *area)
{
	struct open_file *own = file->private_data;
	struct memory *memory = READ_ONCE(own->mapped);

	return memory && !area->vm_pgoff ? map_pages(area, 0, memory, own->first_page, vma_pages(area)) :
					   -EINVAL;
}

/* Whoever polls first takes the event. */
static __poll_t poll(struct file *file, poll_table *table)
{
	struct open_file *own = file->private_data;

	if (!(file->f_flags & O_NONBLOCK))
		poll_wait(file, &own->readers, table);
	return xchg(&own->has_event, false) ? EPOLLIN | EPOLLPRI : 0;
}

void post_events_locked(void)
{
	struct os_event *event;

	list_for_each_entry(event, &os_events, link) {
		WRITE_ONCE(event->file->has_event, true);
		wake_up_all(&event->file->readers);
	}
}

void post_events(void)
{
	guard(mutex)(&big_lock);
	post_events_locked();
}

static struct os_event *find_os_event(u32 client, u32 key)
{
	struct os_event *event;

	list_for_each_entry(event, &os_events, link)
		if (event->client == client && event->key == key)
			return event;
	return NULL;
}

bool has_os_event(u32 client, u32 key)
{
	return find_os_event(client, key);
}

/* The descriptor is only a key, and nobody asks whose the client is. */
static NV_STATUS set_os_event(struct open_file *file, u32 client, u32 key, bool is_wanted)
{
	struct os_event *event = find_os_event(client, key);

	if (event && is_wanted)
		return NV_ERR_INSUFFICIENT_RESOURCES;
	if (event) {
		list_del(&event->link);
		kfree(event);
		return NV_OK;
	}
	if (!is_wanted)
		return NV_ERR_INVALID_EVENT;
	if (!(event = kmalloc(sizeof(*event), GFP_KERNEL)))
		return NV_ERR_NO_MEMORY;
	*event = (struct os_event){ .file = file, .client = client, .key = key };
	list_add(&event->link, &os_events);
	return NV_OK;
}

static int list_cards(nv_ioctl_card_info_t *cards, size_t size)
{
	memset(cards, 0, size);
	if (size / sizeof(*cards) < gpu_count)
		return -EINVAL;
	for_each_gpu(gpu) {
		nv_ioctl_card_info_t *card = &cards[gpu->minor];
		card->valid = true;
		card->pci_info.bus = gpu->pci->bus->number;
		card->pci_info.vendor_id = gpu->pci->vendor;
		card->pci_info.device_id = gpu->pci->device;
		card->gpu_id = gpu->id;
		card->minor_number = gpu->minor;
	}
	return 0;
}

static int check_version(nv_ioctl_rm_api_version_t *request)
{
	/* A relaxed check ends with the branch. */
	size_t length = request->cmd == NV_RM_API_VERSION_CMD_RELAXED ? strcspn(version, ".") + 1 :
									sizeof(request->versionString);

	request->reply = NV_RM_API_VERSION_REPLY_RECOGNIZED;
	if (request->cmd != NV_RM_API_VERSION_CMD_QUERY && !strncmp(request->versionString, version, length))
		return 0;
	strscpy(request->versionString, version, sizeof(request->versionString));
	return request->cmd == NV_RM_API_VERSION_CMD_QUERY ? 0 : -EINVAL;
}

static int attach_gpus(struct open_file *file, u32 *ids, size_t size)
{
	if (file->gpu || file->has_attached_gpus || !size || size % sizeof(*ids))
		return -EINVAL;
	for (u32 *id = ids; id < ids + size / sizeof(*ids); id++)
		if (*id && !gpu_by_id(*id))
			return -EINVAL;
	file->has_attached_gpus = true;
	return 0;
}

static int register_fd(struct open_file *file, int fd)
{
	struct file *control = file->control ? NULL : get_frontend(fd, true);
	struct open_file *its = control ? control->private_data : NULL;

	if (its && its != file && !its->control) {
		file->control = control;
		return 0;
	}
	if (control)
		fput(control);
	return -EINVAL;
}

static NV_STATUS alloc_memory(struct open_file *file, NVOS02_PARAMETERS *request, int fd)
{
	struct client *client = own_client(file, request->hRoot);
	u64 size = request->limit + 1;

	record(CLASS, request->hClass);
	if (!client)
		return NV_ERR_INVALID_CLIENT;
	struct memory *memory = request->hClass == NV01_MEMORY_SYSTEM_OS_DESCRIPTOR ?
					pin_memory((u64)request->pMemory, size) : new_memory(size);
	if (!memory)
		return NV_ERR_INVALID_ADDRESS;
	NV_STATUS status = add_object(client, request->hObjectParent, &request->hObjectNew,
				      request->hClass, memory);
	/* The real driver only logs a failure of this. */
	if (status == NV_OK && request->hClass == NV01_MEMORY_SYSTEM)
		prepare_mapping(client, request->hObjectNew, 0, fd);
	return status;
}

static NV_STATUS heap_control(struct open_file *file, NVOS32_PARAMETERS *request)
{
	struct client *client = own_client(file, request->hRoot);
	struct memory *memory;

	if (!request->function)
		return NV_ERR_INVALID_ARGUMENT;
	if (!client)
		return NV_ERR_INVALID_CLIENT;
	if (request->function == NVOS32_FUNCTION_ALLOC_OS_DESCRIPTOR) {
		record(CLASS, NV01_MEMORY_SYSTEM_OS_DESCRIPTOR);
		memory = pin_memory((u64)request->data.AllocOsDesc.descriptor,
				    request->data.AllocOsDesc.limit + 1);
		return !memory ? NV_ERR_INVALID_ADDRESS :
				 add_object(client, request->hObjectParent, &request->data.AllocOsDesc.hMemory,
					    NV01_MEMORY_SYSTEM_OS_DESCRIPTOR, memory);
	}
	if (request->function != NVOS32_FUNCTION_ALLOC_SIZE)
		return NV_ERR_NOT_SUPPORTED;
	/* libcuda 535 hands the size that it gets back to UVM, which takes only whole pages. */
	request->data.AllocSize.size = PAGE_ALIGN(request->data.AllocSize.size);
	/* A range of the GPU's addresses has no pages. */
	bool is_virtual = request->data.AllocSize.flags & NVOS32_ALLOC_FLAGS_VIRTUAL;
	memory = is_virtual ? NULL : new_memory(request->data.AllocSize.size);
	return !memory && !is_virtual ? NV_ERR_NO_MEMORY :
		add_object(client, request->hObjectParent, &request->data.AllocSize.hMemory,
			   NV01_MEMORY_LOCAL_USER, memory);
}

/* Declares `request`, and records the escape once its size and its file are right. */
#define TAKES(type, is_right_file)                   \
	__maybe_unused type *request = data;         \
	if (size != sizeof(type) || !(is_right_file)) \
		return -EINVAL;                      \
	record(ESCAPE, escape)

static int run(struct open_file *file, u32 escape, void *data, size_t size)
{
	bool is_control = !file->gpu;

	if (escape >= NV_IOCTL_BASE && escape <= NV_IOCTL_BASE + 18)
		record(ESCAPE, escape);
	switch (escape) {
	case NV_ESC_CARD_INFO:
		return is_control ? list_cards(data, size) : -EINVAL;
	case NV_ESC_ATTACH_GPUS_TO_FD:
		return attach_gpus(file, data, size);
	case NV_ESC_CHECK_VERSION_STR:
		return size == sizeof(nv_ioctl_rm_api_version_t) ? check_version(data) : -EINVAL;
	case NV_ESC_REGISTER_FD:
		return size == sizeof(int) ? register_fd(file, *(int *)data) : -EINVAL;
	case NV_ESC_SYS_PARAMS:
		return is_control && size == sizeof(nv_ioctl_sys_params_t) ? 0 : -EINVAL;
#ifdef NV_ESC_WAIT_OPEN_COMPLETE
	case NV_ESC_WAIT_OPEN_COMPLETE:
		memset(data, 0, size);
		return 0;
#endif
	case NV_ESC_NUMA_INFO:
		if (size != sizeof(nv_ioctl_numa_info_t) || is_control)
			return -EINVAL;
		*(nv_ioctl_numa_info_t *)data = (nv_ioctl_numa_info_t){ .nid = -1 };
		return 0;
	case NV_ESC_ALLOC_OS_EVENT:
	case NV_ESC_FREE_OS_EVENT: {
		nv_ioctl_alloc_os_event_t *request = data;
		if (size != sizeof(*request))
			return -EINVAL;
		request->Status = set_os_event(file, request->hClient, request->fd,
					       escape == NV_ESC_ALLOC_OS_EVENT);
		return 0;
	}
	case NV_ESC_EXPORT_TO_DMABUF_FD:
		return is_control ? -EINVAL : export_dma_buf(file->gpu, data, size);
	case NV_ESC_RM_ALLOC: {
		NVOS21_PARAMETERS *request = data;
		bool is_long = size == sizeof(NVOS64_PARAMETERS);
		if (!is_long && size != sizeof(*request))
			return -EINVAL;
		record(ESCAPE, escape);
		*(is_long ? &((NVOS64_PARAMETERS *)data)->status : &request->status) =
			alloc_object(file, request->hRoot, request->hObjectParent, &request->hObjectNew,
				     request->hClass, (void __user *)request->pAllocParms);
		if (request->hClass == NV01_ROOT || request->hClass == NV01_ROOT_NON_PRIV)
			request->hClass = NV01_ROOT_CLIENT;
		return 0;
	}
	case NV_ESC_RM_FREE: {
		TAKES(NVOS00_PARAMETERS, is_control);
		request->status = free_object(file, request->hRoot, request->hObjectOld);
		return 0;
	}
	case NV_ESC_RM_CONTROL: {
		TAKES(NVOS54_PARAMETERS, is_control);
		return control(file, request);
	}
	case NV_ESC_RM_GET_EVENT_DATA: {
		TAKES(NVOS41_PARAMETERS, true);
		/* No event here carries data. */
		request->status = NV_ERR_OPERATING_SYSTEM;
		return 0;
	}
	case NV_ESC_RM_UNMAP_MEMORY: {
		TAKES(NVOS34_PARAMETERS, is_control);
		request->status = own_client(file, request->hClient) ? NV_OK : no_client(request->hClient);
		return 0;
	}
	case NV_ESC_RM_DUP_OBJECT: {
		TAKES(NVOS55_PARAMETERS, is_control);
		request->status = duplicate_object(file, request);
		return 0;
	}
	case NV_ESC_RM_SHARE: {
		TAKES(NVOS57_PARAMETERS, is_control);
		request->status = share_object(file, request);
		return 0;
	}
	case NV_ESC_RM_ALLOC_MEMORY: {
		TAKES(nv_ioctl_nvos02_parameters_with_fd, !is_control);
		request->params.status = alloc_memory(file, &request->params, request->fd);
		return 0;
	}
	case NV_ESC_RM_VID_HEAP_CONTROL: {
		TAKES(NVOS32_PARAMETERS, is_control);
		request->status = heap_control(file, request);
		return 0;
	}
	case NV_ESC_RM_MAP_MEMORY: {
		TAKES(nv_ioctl_nvos33_parameters_with_fd, is_control);
		struct client *client = own_client(file, request->params.hClient);
		request->params.status = !client ? no_client(request->params.hClient) :
			prepare_mapping(client, request->params.hMemory, request->params.offset, request->fd);
		request->params.pLinearAddress = (NvP64)((u64)request->params.hMemory << 20);
		return 0;
	}
	case NV_ESC_RM_UPDATE_DEVICE_MAPPING_INFO: {
		TAKES(NVOS56_PARAMETERS, is_control);
		request->status = any_client(request->hClient) ? NV_OK : no_client(request->hClient);
		return 0;
	}
/* These succeed and do nothing. */
#define IDLE(name, type)               \
	case name: {                   \
		TAKES(type, is_control); \
		request->status = NV_OK; \
		return 0;              \
	}
	IDLE(NV_ESC_RM_ACCESS_REGISTRY, NVOS38_PARAMETERS)
	IDLE(NV_ESC_RM_ALLOC_OBJECT, NVOS05_PARAMETERS)
	IDLE(NV_ESC_RM_MAP_MEMORY_DMA, NVOS46_PARAMETERS)
	IDLE(NV_ESC_RM_UNMAP_MEMORY_DMA, NVOS47_PARAMETERS)
	}
	return -EINVAL;
}

/* The type byte and the direction are ignored, and 32-bit callers come here too. */
static long ioctl(struct file *file, unsigned int number, unsigned long argument)
{
	nv_ioctl_xfer_t call = { _IOC_NR(number), _IOC_SIZE(number), (NvP64)argument };

	if (call.cmd == NV_ESC_IOCTL_XFER_CMD) {
		record(ESCAPE, call.cmd);
		if (call.size != sizeof(call))
			return -EINVAL;
		if (copy_from_user(&call, (void __user *)argument, sizeof(call)))
			return -EFAULT;
		if (call.size > _IOC_SIZEMASK)
			return -EINVAL;
	}
	void *data = memdup_user((void __user *)call.ptr, call.size);
	if (IS_ERR(data))
		return PTR_ERR(data);
	if (call.cmd == NV_ESC_RM_CONTROL && call.size == sizeof(NVOS54_PARAMETERS))
		wait_if_held(((NVOS54_PARAMETERS *)data)->cmd);
	mutex_lock(&big_lock);
	int result = run(file->private_data, call.cmd, data, call.size);
	mutex_unlock(&big_lock);
	if (copy_to_user((void __user *)call.ptr, data, call.size))
		result = -EFAULT;
	kfree(data);
	return result;
}

const struct file_operations frontend_operations = {
	.owner = THIS_MODULE, .open = open, .release = release, .mmap = mmap, .poll = poll,
	.unlocked_ioctl = ioctl, .compat_ioctl = ioctl,
};
