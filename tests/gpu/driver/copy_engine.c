/* The copy engine: copies and fills of pitched lines. */
#include "engine.h"

#include <class/clc6b5.h>

/* With a remap, a line's length counts elements, whose components may be constants. */
static void copy_line(struct channel *channel, u64 to, u64 from, u64 length, u32 remap)
{
#define REMAP(name) DRF_VAL(C6B5, _SET_REMAP_COMPONENTS, name, remap)
	static u8 buffer[PAGE_SIZE];
	u32 size = REMAP(_COMPONENT_SIZE) + 1, components = REMAP(_NUM_DST_COMPONENTS) + 1;
	u32 sources[] = { REMAP(_DST_X), REMAP(_DST_Y), REMAP(_DST_Z), REMAP(_DST_W) };
	bool is_fill = sources[0] >= NVC6B5_SET_REMAP_COMPONENTS_DST_X_CONST_A;
	u64 step = rounddown(sizeof(buffer), size * components), total = length * size * components;

	for (u32 i = 0; is_fill && i < step / size; i++) {
		bool is_b = sources[i % components] == NVC6B5_SET_REMAP_COMPONENTS_DST_X_CONST_B;
		memcpy(buffer + i * size,
		       &LAST(channel->copy, is_b ? NVC6B5_SET_REMAP_CONST_B : NVC6B5_SET_REMAP_CONST_A), size);
	}
	for (u64 done = 0; done < total; done += step) {
		if (!is_fill)
			gpu_read(channel, from + done, buffer, min(step, total - done));
		gpu_write(channel, to + done, buffer, min(step, total - done));
	}
}

void run_copy_method(struct channel *channel, u32 method, u32 data)
{
#define FIELD(name) DRF_VAL(C6B5, _LAUNCH_DMA, name, data)
	u32 *copy = channel->copy;

	LAST(copy, method) = data;
	if (method != NVC6B5_LAUNCH_DMA)
		return;
	u64 lines = FIELD(_MULTI_LINE_ENABLE) ? LAST(copy, NVC6B5_LINE_COUNT) : 1;
	for (u64 i = 0; FIELD(_DATA_TRANSFER_TYPE) && i < lines; i++)
		copy_line(channel, LAST_ADDRESS(copy, NVC6B5_OFFSET_OUT_UPPER) + i * LAST(copy, NVC6B5_PITCH_OUT),
			  LAST_ADDRESS(copy, NVC6B5_OFFSET_IN_UPPER) + i * LAST(copy, NVC6B5_PITCH_IN),
			  LAST(copy, NVC6B5_LINE_LENGTH_IN),
			  FIELD(_REMAP_ENABLE) ? LAST(copy, NVC6B5_SET_REMAP_COMPONENTS) : 0);
	if (FIELD(_SEMAPHORE_TYPE))
		release_semaphore(channel, (struct release){
			.address = LAST_ADDRESS(copy, NVC6B5_SET_SEMAPHORE_A),
			.value = LAST(copy, NVC6B5_SET_SEMAPHORE_PAYLOAD),
			.has_timestamp = FIELD(_SEMAPHORE_TYPE) ==
					 NVC6B5_LAUNCH_DMA_SEMAPHORE_TYPE_RELEASE_FOUR_WORD_SEMAPHORE,
			.is_reduced = FIELD(_SEMAPHORE_REDUCTION_ENABLE),
			.reduction = FIELD(_SEMAPHORE_REDUCTION),
		});
	if (FIELD(_INTERRUPT_TYPE))
		raise_interrupt();
}
