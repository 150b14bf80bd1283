/* The ranges of addresses that one open of nvidia-uvm has set aside, and the CPU's mappings of them. */
#include "uvm.h"

struct uvm_range {
	struct list_head link;
	enum range_kind kind;
	u64 base, end;
	/* Of a semaphore pool, how much the CPU has mapped. */
	u64 mapped;
};

/* munmap takes it, so it is never held while a process's addresses are touched. */
static DEFINE_MUTEX(range_lock);

/* A range that has some of these addresses. */
static struct uvm_range *find(struct space *space, u64 base, u64 end)
{
	struct uvm_range *range;

	list_for_each_entry(range, &space->ranges, link)
		if (range->base < end && base < range->end)
			return range;
	return NULL;
}

static void insert(struct space *space, enum range_kind kind, u64 base, u64 end)
{
	struct uvm_range *range = kmalloc(sizeof(*range), GFP_KERNEL | __GFP_NOFAIL);

	*range = (struct uvm_range){ .kind = kind, .base = base, .end = end };
	list_add(&range->link, &space->ranges);
}

static void erase(struct uvm_range *range)
{
	list_del(&range->link);
	kfree(range);
}

static bool is_aligned(u64 base, u64 length)
{
	return PAGE_ALIGNED(base | length) && base && base + length > base;
}

NV_STATUS create_range(struct space *space, enum range_kind kind, u64 base, u64 length)
{
	guard(mutex)(&range_lock);
	if (!is_aligned(base, length))
		return NV_ERR_INVALID_ADDRESS;
	if (find(space, base, base + length))
		return NV_ERR_UVM_ADDRESS_IN_USE;
	insert(space, kind, base, base + length);
	return NV_OK;
}

bool is_within(struct space *space, enum range_kind kind, u64 base, u64 length)
{
	struct uvm_range *range;
	u64 at = base;

	guard(mutex)(&range_lock);
	do {
		range = find(space, at, at + 1);
		if (!range || range->kind != kind)
			return false;
		at = range->end;
	} while (kind == MANAGED && at < base + length);
	return is_aligned(base, length) && base + length <= at;
}

NV_STATUS validate_range(struct space *space, u64 base, u64 length)
{
	guard(mutex)(&range_lock);
	struct uvm_range *range = find(space, base, base + 1);
	return range && range->base == base && range->end == base + length ? NV_OK : NV_ERR_INVALID_ADDRESS;
}

/* Only munmap frees managed memory. */
NV_STATUS free_range(struct space *space, UVM_FREE_PARAMS *request)
{
	guard(mutex)(&range_lock);
	struct uvm_range *range = find(space, request->base, request->base + 1);
	if (!range || range->kind == MANAGED || range->base != request->base)
		return NV_ERR_INVALID_ADDRESS;
#if HEADERS_BRANCH < 590
	if (range->end != request->base + request->length)
		return NV_ERR_INVALID_ADDRESS;
#endif
	if (range->mapped)
		return NV_ERR_INVALID_ARGUMENT;
	unmap_range(space, NULL, range->base, range->end - range->base);
	erase(range);
	return NV_OK;
}

void free_ranges(struct space *space)
{
	struct uvm_range *range, *next;

	list_for_each_entry_safe(range, next, &space->ranges, link)
		erase(range);
}

/* An area is a semaphore pool, if it is exactly at one, or else new managed memory. */
static int claim(struct space *space, u64 base, u64 end)
{
	guard(mutex)(&range_lock);
	struct uvm_range *range = find(space, base, end);
	if (!range)
		insert(space, MANAGED, base, end);
	else if (range->kind == SEMAPHORE_POOL && range->base == base && range->end == end)
		range->mapped += end - base;
	else
		return -EADDRINUSE;
	return 0;
}

/* What lies on either side of a managed area stays. */
static void give_up(struct space *space, u64 base, u64 end)
{
	guard(mutex)(&range_lock);
	struct uvm_range *range = find(space, base, end);
	if (WARN_ON_ONCE(!range))
		return;
	if (range->kind == SEMAPHORE_POOL) {
		range->mapped -= end - base;
		return;
	}
	if (range->base < base)
		insert(space, MANAGED, range->base, base);
	if (end < range->end)
		insert(space, MANAGED, end, range->end);
	erase(range);
}

static void open_area(struct vm_area_struct *area)
{
	get_memory(area->vm_private_data);
}

static void close_area(struct vm_area_struct *area)
{
	struct space *space = area->vm_file->private_data;

	unmap_range(space, NULL, area->vm_start, area->vm_end - area->vm_start);
	give_up(space, area->vm_start, area->vm_end);
	put_memory(area->vm_private_data);
}

static const struct vm_operations_struct area_operations = { .open = open_area, .close = close_area };

/* The CPU and the GPUs have such an area at one address. */
int map_uvm_area(struct space *space, struct vm_area_struct *area)
{
	u64 size = area->vm_end - area->vm_start;
	int error = claim(space, area->vm_start, area->vm_end);

	if (error)
		return error;
	struct memory *memory = new_memory(size);
	error = memory ? map_pages(area, 0, memory, 0, vma_pages(area)) : -ENOMEM;
	if (error) {
		put_memory(memory);
		give_up(space, area->vm_start, area->vm_end);
		return error;
	}
	vm_flags_set(area, VM_DONTCOPY);
	area->vm_ops = &area_operations;
	area->vm_private_data = memory;
	map_range(space, NULL, area->vm_start, size, memory, 0);
	return 0;
}
