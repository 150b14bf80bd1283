/* Memory: allocating, pinning and mapping it. */
#include "sim.h"

#include <linux/file.h>

#include <class/cl003e.h>

#define MAX_BYTES (4ull << 30)

static struct memory *with_room(u64 bytes, bool is_pinned)
{
	struct memory *memory;

	if (!bytes || bytes > MAX_BYTES)
		return NULL;
	memory = kvzalloc(struct_size(memory, pages, DIV_ROUND_UP(bytes, PAGE_SIZE)), GFP_KERNEL);
	if (memory) {
		kref_init(&memory->references);
		memory->is_pinned = is_pinned;
	}
	return memory;
}

/* Counts it, and gives it up unless it got all its pages. */
static struct memory *if_whole(struct memory *memory, u64 bytes)
{
	atomic_long_add(memory->count * PAGE_SIZE, &gauges[memory->is_pinned ? PINNED_BYTES : GPU_BYTES]);
	if (memory->count * PAGE_SIZE >= bytes)
		return memory;
	put_memory(memory);
	return NULL;
}

struct memory *new_memory(u64 bytes)
{
	struct memory *memory = with_room(bytes, false);

	if (!memory)
		return NULL;
	memory->count = DIV_ROUND_UP(bytes, PAGE_SIZE);
	return if_whole(memory, bytes);
}

static struct page *page_at(struct memory *memory, unsigned long index)
{
	if (index >= memory->count)
		return NULL;
	struct page *new = READ_ONCE(memory->pages[index]) ? NULL : alloc_page(GFP_KERNEL | __GFP_ZERO);
	if (new && cmpxchg(&memory->pages[index], NULL, new))
		put_page(new);
	return READ_ONCE(memory->pages[index]);
}

void *memory_at(struct memory *memory, u64 offset)
{
	struct page *page = page_at(memory, offset >> PAGE_SHIFT);

	return page ? page_address(page) + offset_in_page(offset) : NULL;
}

/* The address is the calling process's, whoever made the client. */
struct memory *pin_memory(u64 address, u64 bytes)
{
	struct memory *memory = PAGE_ALIGNED(address) ? with_room(bytes, true) : NULL;

	if (!memory)
		return NULL;
	int pinned = pin_user_pages_fast(address, DIV_ROUND_UP(bytes, PAGE_SIZE),
					 FOLL_WRITE | FOLL_LONGTERM, memory->pages);
	memory->count = max(pinned, 0);
	return if_whole(memory, bytes);
}

struct memory *get_memory(struct memory *memory)
{
	if (memory)
		kref_get(&memory->references);
	return memory;
}

static void release(struct kref *references)
{
	struct memory *memory = container_of(references, struct memory, references);

	atomic_long_sub(memory->count * PAGE_SIZE, &gauges[memory->is_pinned ? PINNED_BYTES : GPU_BYTES]);
	if (memory->is_pinned)
		unpin_user_pages(memory->pages, memory->count);
	else
		for (unsigned long i = 0; i < memory->count; i++)
			if (memory->pages[i])
				put_page(memory->pages[i]);
	kvfree(memory);
}

void put_memory(struct memory *memory)
{
	if (memory)
		kref_put(&memory->references, release);
}

/* Only the process that made the client may do this. The mmap that follows checks only the file. */
NV_STATUS prepare_mapping(struct client *client, u32 handle, u64 offset, int fd)
{
	struct object *object = find_object(client, handle);
	NV_STATUS status = NV_OK;

	if (client->pid != current->tgid)
		return NV_ERR_INVALID_CLIENT;
	if (!object)
		return NV_ERR_OBJECT_NOT_FOUND;
	if (!object->memory)
		return NV_ERR_INVALID_OBJECT_HANDLE;
	struct file *target = get_frontend(fd, object->class == NV01_MEMORY_SYSTEM);
	if (!target)
		return NV_ERR_INVALID_ARGUMENT;
	struct open_file *file = target->private_data;
	if (file->gpu && file->gpu != object->gpu) {
		status = NV_ERR_INVALID_ARGUMENT;
	} else if (file->mapped) {
		status = NV_ERR_STATE_IN_USE;
	} else {
		file->mapped = get_memory(object->memory);
		file->first_page = offset >> PAGE_SHIFT;
	}
	fput(target);
	return status;
}

int map_pages(struct vm_area_struct *area, unsigned long at, struct memory *memory,
	      unsigned long first, unsigned long count)
{
	int error = first > memory->count || count > memory->count - first ? -EINVAL : 0;

	if (!(area->vm_flags & VM_SHARED))
		return -EINVAL;
	for (unsigned long i = 0; i < count && !error; i++) {
		struct page *page = page_at(memory, first + i);
		error = !page ? -ENOMEM : remap_pfn_range(area, area->vm_start + (at + i) * PAGE_SIZE,
							  page_to_pfn(page), PAGE_SIZE, area->vm_page_prot);
	}
	return error;
}
