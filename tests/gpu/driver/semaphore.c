/* Semaphores: how an engine reports work done, and how a channel waits for another. */
#include "engine.h"

#include <class/clc56f.h>

static void *find(struct channel *channel, u64 address, bool is_wide)
{
	return translate(channel->space, channel->gpu, ALIGN_DOWN(address, is_wide ? 8 : 4));
}

static u64 load(struct channel *channel, u64 address, bool is_wide)
{
	void *there = find(channel, address, is_wide);

	return is_wide ? READ_ONCE(*(u64 *)there) : READ_ONCE(*(u32 *)there);
}

static u64 reduce(enum reduction reduction, u64 old, u64 value)
{
	switch (reduction) {
	case MINIMUM: return min(old, value);
	case MAXIMUM: return max(old, value);
	case XOR: return old ^ value;
	case AND: return old & value;
	case OR: return old | value;
	case ADD: return old + value;
	case INCREMENT: return old >= value ? 0 : old + 1;
	default: return !old || old > value ? value : old - 1;
	}
}

void release_semaphore(struct channel *channel, struct release it)
{
	if (it.is_reduced)
		it.value = reduce(it.reduction, load(channel, it.address, it.is_wide), it.value);
	if (it.has_timestamp)
		*(u64 *)find(channel, it.address + 8, true) = ktime_get_real_ns();
	/* Whoever sees the value must see the work. */
	smp_wmb();
	if (it.is_wide || it.has_timestamp)
		WRITE_ONCE(*(u64 *)find(channel, it.address, true), it.is_wide ? it.value : (u32)it.value);
	else
		WRITE_ONCE(*(u32 *)find(channel, it.address, false), it.value);
}

/* The older form, of 32 bits. */
static bool run_semaphore_d(struct channel *channel, u32 data)
{
#define FIELD(name) DRF_VAL(C56F, _SEMAPHORED, name, data)
	struct release it = {
		.address = LAST_ADDRESS(channel->host, NVC56F_SEMAPHOREA),
		.value = LAST(channel->host, NVC56F_SEMAPHOREC),
		.has_timestamp = FIELD(_RELEASE_SIZE) == NVC56F_SEMAPHORED_RELEASE_SIZE_16BYTE,
		.is_reduced = FIELD(_OPERATION) == NVC56F_SEMAPHORED_OPERATION_REDUCTION,
		.reduction = FIELD(_REDUCTION),
	};
	u32 now = load(channel, it.address, false);

	switch (FIELD(_OPERATION)) {
	case NVC56F_SEMAPHORED_OPERATION_ACQUIRE: return now == it.value;
	case NVC56F_SEMAPHORED_OPERATION_ACQ_GEQ: return (s32)(now - it.value) >= 0;
	case NVC56F_SEMAPHORED_OPERATION_ACQ_AND: return now & it.value;
	}
	release_semaphore(channel, it);
	return true;
#undef FIELD
}

static bool run_sem_execute(struct channel *channel, u32 data)
{
#define FIELD(name) DRF_VAL(C56F, _SEM_EXECUTE, name, data)
	u32 *host = channel->host;
	bool is_wide = FIELD(_PAYLOAD_SIZE);
	struct release it = {
		.address = join(LAST(host, NVC56F_SEM_ADDR_HI), LAST(host, NVC56F_SEM_ADDR_LO)),
		.value = join(is_wide ? LAST(host, NVC56F_SEM_PAYLOAD_HI) : 0, LAST(host, NVC56F_SEM_PAYLOAD_LO)),
		.is_wide = is_wide,
		.has_timestamp = FIELD(_RELEASE_TIMESTAMP),
		.is_reduced = FIELD(_OPERATION) == NVC56F_SEM_EXECUTE_OPERATION_REDUCTION,
		.reduction = FIELD(_REDUCTION),
	};
	u64 now = load(channel, it.address, is_wide);
	int unused_bits = is_wide ? 0 : 32;

	switch (FIELD(_OPERATION)) {
	case NVC56F_SEM_EXECUTE_OPERATION_ACQUIRE: return now == it.value;
	case NVC56F_SEM_EXECUTE_OPERATION_ACQ_STRICT_GEQ: return now >= it.value;
	case NVC56F_SEM_EXECUTE_OPERATION_ACQ_CIRC_GEQ: return (s64)((now - it.value) << unused_bits) >= 0;
	case NVC56F_SEM_EXECUTE_OPERATION_ACQ_AND: return now & it.value;
	case NVC56F_SEM_EXECUTE_OPERATION_ACQ_NOR: return ~(now | it.value) << unused_bits;
	}
	release_semaphore(channel, it);
	return true;
#undef FIELD
}

bool run_semaphore_method(struct channel *channel, u32 method, u32 data)
{
	return method == NVC56F_SEMAPHORED ? run_semaphore_d(channel, data) : run_sem_execute(channel, data);
}
