/* The GPUs' addresses in one open of nvidia-uvm. */
#include "engine.h"

struct mapping {
	struct list_head link;
	/* NULL if every GPU has it. */
	struct gpu *gpu;
	u64 base, end, offset;
	struct memory *memory;
};

/* It guards spaces and channels, and is never held while a process's addresses are touched. */
DEFINE_MUTEX(engine_lock);

static void add(struct space *space, struct mapping mapping)
{
	struct mapping *kept = kmalloc(sizeof(*kept), GFP_KERNEL | __GFP_NOFAIL);

	*kept = mapping;
	get_memory(kept->memory);
	list_add(&kept->link, &space->mappings);
}

/* What lies on either side of the range stays mapped. */
static void cut(struct space *space, struct gpu *gpu, u64 base, u64 end)
{
	struct mapping *old, *next;

	list_for_each_entry_safe(old, next, &space->mappings, link) {
		if ((gpu && old->gpu != gpu) || old->end <= base || old->base >= end)
			continue;
		if (old->base < base)
			add(space, (struct mapping){ {}, old->gpu, old->base, base, old->offset, old->memory });
		if (old->end > end)
			add(space, (struct mapping){ {}, old->gpu, end, old->end, old->offset + end - old->base,
						     old->memory });
		list_del(&old->link);
		put_memory(old->memory);
		kfree(old);
	}
}

void map_range(struct space *space, struct gpu *gpu, u64 base, u64 length, struct memory *memory,
	       u64 offset)
{
	guard(mutex)(&engine_lock);
	cut(space, gpu, base, base + length);
	add(space, (struct mapping){ {}, gpu, base, base + length, offset, memory });
}

void unmap_range(struct space *space, struct gpu *gpu, u64 base, u64 length)
{
	guard(mutex)(&engine_lock);
	cut(space, gpu, base, base + length);
}

/* A fault is counted, and then reads zeros. */
void *translate(struct space *space, struct gpu *gpu, u64 address)
{
	static u8 nowhere[PAGE_SIZE];
	struct mapping *mapping;

	list_for_each_entry(mapping, &space->mappings, link) {
		if ((mapping->gpu && mapping->gpu != gpu) || address < mapping->base || address >= mapping->end)
			continue;
		void *found = memory_at(mapping->memory, mapping->offset + address - mapping->base);
		/* The next access is likely to be near. */
		list_move(&mapping->link, &space->mappings);
		if (found)
			return found;
		break;
	}
	atomic_long_inc(&gauges[FAULTS]);
	pr_warn_ratelimited("gpusim: a GPU faults at %#llx\n", address);
	return memset(nowhere, 0, sizeof(nowhere)) + offset_in_page(address);
}

static void transfer(struct channel *channel, u64 address, void *buffer, u64 size, bool is_write)
{
	for (u64 part; size; address += part, buffer += part, size -= part) {
		void *there = translate(channel->space, channel->gpu, address);
		part = min(size, PAGE_SIZE - offset_in_page(address));
		memcpy(is_write ? there : buffer, is_write ? buffer : there, part);
	}
}

void gpu_read(struct channel *channel, u64 address, void *to, u64 size)
{
	transfer(channel, address, to, size, false);
}

void gpu_write(struct channel *channel, u64 address, const void *from, u64 size)
{
	transfer(channel, address, (void *)from, size, true);
}

void write_word(struct space *space, u64 address, u32 value)
{
	guard(mutex)(&engine_lock);
	WRITE_ONCE(*(u32 *)translate(space, NULL, address & ~3ull), value);
}
