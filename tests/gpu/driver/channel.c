/* Channels: a ring of entries, each naming a push buffer of methods. A thread polls every ring. */
#include "engine.h"

#include <linux/kthread.h>

#include <class/clc56f.h>
#include <class/clc6b5.h>
#include <class/clc86f.h>

/* The copy engine is there without being bound. */
#define COPY_SUBCHANNEL 4
/* The low byte of a class is its engine's, in every generation. */
#define IS_COPY_CLASS(class) ((u8)(class) == (u8)AMPERE_DMA_COPY_A)

static LIST_HEAD(channels);
static struct task_struct *poller;
static bool has_interrupt;

void raise_interrupt(void)
{
	has_interrupt = true;
}

/* This and the next two give false while the channel must wait. */
static bool run_host_method(struct channel *channel, u32 method, u32 data)
{
	LAST(channel->host, method) = data;
	switch (method) {
	case NVC56F_SET_OBJECT:
		channel->classes[channel->subchannel] = DRF_VAL(C56F, _SET_OBJECT, _NVCLASS, data);
		break;
	case NVC56F_NON_STALL_INTERRUPT:
		raise_interrupt();
		break;
	case NVC56F_SEMAPHORED:
	case NVC56F_SEM_EXECUTE:
		return run_semaphore_method(channel, method, data);
	}
	return true;
}

static bool run_method(struct channel *channel, u32 data)
{
	u32 class = channel->classes[channel->subchannel], method = channel->method % METHODS * 4;

	if (method < HOST_METHODS * 4)
		return run_host_method(channel, method, data);
	if (class ? IS_COPY_CLASS(class) : channel->subchannel == COPY_SUBCHANNEL)
		run_copy_method(channel, method, data);
	else
		run_compute_method(channel, method, data);
	return true;
}

static bool run_word(struct channel *channel, u32 word)
{
	if (channel->data_left) {
		if (!run_method(channel, word))
			return false;
		channel->data_left--;
		channel->method += channel->operation != NVC56F_DMA_SEC_OP_NON_INC_METHOD;
		if (channel->operation == NVC56F_DMA_SEC_OP_ONE_INC)
			channel->operation = NVC56F_DMA_SEC_OP_NON_INC_METHOD;
		return true;
	}
	channel->operation = DRF_VAL(C56F, _DMA, _SEC_OP, word);
	channel->subchannel = DRF_VAL(C56F, _DMA, _METHOD_SUBCHANNEL, word);
	channel->method = DRF_VAL(C56F, _DMA, _METHOD_ADDRESS, word);
	switch (channel->operation) {
	case NVC56F_DMA_SEC_OP_IMMD_DATA_METHOD:
		return run_method(channel, DRF_VAL(C56F, _DMA, _IMMD_DATA, word));
	case NVC56F_DMA_SEC_OP_END_PB_SEGMENT:
		channel->words_left = 1;
		break;
	case NVC56F_DMA_SEC_OP_INC_METHOD:
	case NVC56F_DMA_SEC_OP_NON_INC_METHOD:
	case NVC56F_DMA_SEC_OP_ONE_INC:
		channel->data_left = DRF_VAL(C56F, _DMA, _METHOD_COUNT, word);
	}
	return true;
}

static bool take_entry(struct channel *channel)
{
	Nvc56fControl *userd = memory_at(channel->userd, channel->userd_offset);
	u32 entry[2];

	if (!userd || channel->ring_get == userd->GPPut % channel->ring_size)
		return false;
	smp_rmb();
	gpu_read(channel, channel->ring + channel->ring_get * sizeof(entry), entry, sizeof(entry));
	channel->words_left = DRF_VAL(C56F, _GP_ENTRY1, _LENGTH, entry[1]);
	if (!channel->words_left && FLD_TEST_DRF(C86F, _GP_ENTRY1, _OPCODE, _SET_PB_SEGMENT_EXTENDED_BASE, entry[1]))
		channel->upper_bits = (u64)DRF_VAL(C86F, _GP_ENTRY0, _PB_EXTENDED_BASE_OPERAND, entry[0]) << 40;
	channel->next_word = channel->upper_bits | join(DRF_VAL(C56F, _GP_ENTRY1, _GET_HI, entry[1]),
							DRF_VAL(C56F, _GP_ENTRY0, _GET, entry[0]) << 2);
	userd->GPGet = channel->ring_get = (channel->ring_get + 1) % channel->ring_size;
	return true;
}

/* Runs it until it is empty or must wait, and says whether it moved at all. */
static bool run_channel(struct channel *channel)
{
	bool has_moved = false;

	do {
		for (; channel->words_left; channel->words_left--, channel->next_word += 4, has_moved = true)
			if (!run_word(channel, *(u32 *)translate(channel->space, channel->gpu, channel->next_word)))
				return has_moved;
	} while (take_entry(channel));
	return has_moved;
}

/* The doorbell is an ordinary page here, and tells of nothing. */
static int poll_channels(void *unused)
{
	while (!kthread_should_stop()) {
		struct channel *channel;
		bool has_moved = false, is_idle;

		scoped_guard(mutex, &engine_lock) {
			list_for_each_entry(channel, &channels, link)
				has_moved |= channel->space && run_channel(channel);
			is_idle = list_empty(&channels);
		}
		if (xchg(&has_interrupt, false))
			post_events();
		if (!has_moved)
			schedule_timeout_interruptible(is_idle ? HZ : 1);
	}
	return 0;
}

struct channel *new_channel(struct gpu *gpu, struct memory *userd, u64 userd_offset, u64 ring,
			    u32 ring_size)
{
	void *page = IS_ALIGNED(userd_offset, sizeof(Nvc56fControl)) ? memory_at(userd, userd_offset) : NULL;
	struct channel *channel = page && ring_size ? kvzalloc(sizeof(*channel), GFP_KERNEL) : NULL;

	if (!channel)
		return NULL;
	/* That place may have been another channel's. */
	memset(page, 0, sizeof(Nvc56fControl));
	channel->gpu = gpu;
	channel->userd = get_memory(userd);
	channel->userd_offset = userd_offset;
	channel->ring = ring;
	channel->ring_size = ring_size;
	atomic_long_inc(&gauges[CHANNELS]);
	scoped_guard(mutex, &engine_lock)
		list_add_tail(&channel->link, &channels);
	wake_up_process(poller);
	return channel;
}

void free_channel(struct channel *channel)
{
	if (!channel)
		return;
	scoped_guard(mutex, &engine_lock)
		list_del(&channel->link);
	put_memory(channel->userd);
	kvfree(channel);
	atomic_long_dec(&gauges[CHANNELS]);
}

void bind_channel(struct channel *channel, struct space *space)
{
	guard(mutex)(&engine_lock);
	channel->space = space;
}

void unbind_channels(struct space *space)
{
	struct channel *channel;

	guard(mutex)(&engine_lock);
	list_for_each_entry(channel, &channels, link)
		if (channel->space == space)
			channel->space = NULL;
}

int start_poller(void)
{
	poller = kthread_run(poll_channels, NULL, "gpusim");
	return PTR_ERR_OR_ZERO(poller);
}

void stop_poller(void)
{
	kthread_stop(poller);
}
