/*
 * The compute engine: inline data, reports and launches. A launch is counted and completed, but its
 * shader is not run.
 *
 * The driver's source lacks Hopper's methods and the layout of a launch's descriptor, the QMD. The
 * figures for those are from clc6c0qmd.h, clcbc0.h and clcbc0qmd.h in NVIDIA's open-gpu-doc.
 */
#include "engine.h"

#include <class/clc6c0.h>

enum {
	HOPPER_PAYLOAD_LOWER = 0x158,
	HOPPER_PAYLOAD_UPPER = 0x15c,
	HOPPER_ADDRESS_LOWER = 0x160,
	HOPPER_ADDRESS_UPPER = 0x164,
	HOPPER_REPORT_EXECUTE = 0x168,
};
#define QMD_WORDS 64
#define LONG_QMD_WORDS 96
#define MAX_CHAIN 4096

static const enum reduction reductions[] = {
	[NVC6C0_SET_REPORT_SEMAPHORE_D_REDUCTION_OP_RED_ADD] = ADD,
	[NVC6C0_SET_REPORT_SEMAPHORE_D_REDUCTION_OP_RED_MIN] = MINIMUM,
	[NVC6C0_SET_REPORT_SEMAPHORE_D_REDUCTION_OP_RED_MAX] = MAXIMUM,
	[NVC6C0_SET_REPORT_SEMAPHORE_D_REDUCTION_OP_RED_INC] = INCREMENT,
	[NVC6C0_SET_REPORT_SEMAPHORE_D_REDUCTION_OP_RED_DEC] = DECREMENT,
	[NVC6C0_SET_REPORT_SEMAPHORE_D_REDUCTION_OP_RED_AND] = AND,
	[NVC6C0_SET_REPORT_SEMAPHORE_D_REDUCTION_OP_RED_OR] = OR,
	[NVC6C0_SET_REPORT_SEMAPHORE_D_REDUCTION_OP_RED_XOR] = XOR,
};

/* A field that lies within one word, by its first bit and its width. */
static u32 bits(const u32 *words, u32 first, u32 width)
{
	return words[first / 32] >> first % 32 & GENMASK(width - 1, 0);
}

/* Each of these releases a QMD's semaphores, and gives the address of the next QMD or 0. */
static u64 complete_ampere(struct channel *channel, const u32 *qmd)
{
	for (u32 i = 0, at = 736; i < 2; i++, at += 96)
		if (bits(qmd, 138 + i, 1))
			release_semaphore(channel, (struct release){
				.address = join(bits(qmd, at + 32, 8), bits(qmd, at, 32)),
				.reduction = reductions[bits(qmd, at + 52, 3)],
				.is_reduced = bits(qmd, at + 58, 1),
				.has_timestamp = !bits(qmd, at + 63, 1),
				.value = bits(qmd, at + 64, 32),
			});
	return bits(qmd, 141, 1) ? (u64)bits(qmd, 480, 32) << 8 : 0;
}

static u64 complete_hopper(struct channel *channel, const u32 *qmd)
{
	for (u32 flags = 320, at = 640; flags < 368; flags += 16, at += 128)
		if (bits(qmd, flags, 1))
			release_semaphore(channel, (struct release){
				.has_timestamp = !bits(qmd, flags + 1, 2),
				.is_reduced = bits(qmd, flags + 4, 1),
				.reduction = reductions[bits(qmd, flags + 5, 3)],
				.is_wide = bits(qmd, flags + 12, 1),
				.address = join(bits(qmd, at + 32, 25), bits(qmd, at, 32)),
				.value = join(bits(qmd, flags + 12, 1) ? bits(qmd, at + 96, 32) : 0,
					      bits(qmd, at + 64, 32)),
			});
	return bits(qmd, 368, 1) ? (u64)bits(qmd, 448, 32) << 8 : 0;
}

static void launch(struct channel *channel, u64 address)
{
	u32 qmd[QMD_WORDS];

	for (int i = 0; address && i < MAX_CHAIN; i++) {
		gpu_read(channel, address, qmd, sizeof(qmd));
		atomic_long_inc(&gauges[LAUNCHES]);
		u32 major_version = bits(qmd, 580, 4);
		address = (major_version == 4 ? complete_hopper : complete_ampere)(channel, qmd);
	}
}

static void load_inline_qmd(struct channel *channel, u32 method)
{
	u32 *compute = channel->compute;
	u32 *upper = &LAST(compute, NVC6C0_SET_INLINE_QMD_ADDRESS_A);
	u32 words = bits(upper, 30, 1) ? LONG_QMD_WORDS : QMD_WORDS;
	u64 address = join(bits(upper, 0, 9), LAST(compute, NVC6C0_SET_INLINE_QMD_ADDRESS_B)) << 8;

	if (method == NVC6C0_LOAD_INLINE_QMD_DATA(words - 1)) {
		gpu_write(channel, address, &LAST(compute, NVC6C0_LOAD_INLINE_QMD_DATA(0)), words * 4);
		launch(channel, address);
	}
}

static void load_inline_data(struct channel *channel, u32 data)
{
	u32 *compute = channel->compute, flags = LAST(compute, NVC6C0_LAUNCH_DMA);
	u64 line = LAST(compute, NVC6C0_LINE_LENGTH_IN), total = line * LAST(compute, NVC6C0_LINE_COUNT);
	u64 *done = &channel->inline_bytes_done;

	for (u64 used = 0, part; used < sizeof(data) && *done < total; used += part, *done += part) {
		part = min(sizeof(data) - used, line - *done % line);
		gpu_write(channel, LAST_ADDRESS(compute, NVC6C0_OFFSET_OUT_UPPER) + *done % line +
					   *done / line * LAST(compute, NVC6C0_PITCH_OUT),
			  (u8 *)&data + used, part);
	}
	if (*done == total && FLD_TEST_DRF(C6C0, _LAUNCH_DMA, _COMPLETION_TYPE, _RELEASE_SEMAPHORE, flags))
		release_semaphore(channel, (struct release){
			.address = LAST_ADDRESS(compute, NVC6C0_SET_I2M_SEMAPHORE_A),
			.value = LAST(compute, NVC6C0_SET_I2M_SEMAPHORE_C),
			.has_timestamp = FLD_TEST_DRF(C6C0, _LAUNCH_DMA, _SEMAPHORE_STRUCT_SIZE, _FOUR_WORDS, flags),
		});
}

static void report_as_ampere(struct channel *channel, u32 data)
{
#define FIELD(name) DRF_VAL(C6C0, _SET_REPORT_SEMAPHORE_D, name, data)
	bool is_trap = FIELD(_OPERATION) != NVC6C0_SET_REPORT_SEMAPHORE_D_OPERATION_RELEASE;

	if (!is_trap)
		release_semaphore(channel, (struct release){
			.address = LAST_ADDRESS(channel->compute, NVC6C0_SET_REPORT_SEMAPHORE_A),
			.value = LAST(channel->compute, NVC6C0_SET_REPORT_SEMAPHORE_C),
			.has_timestamp = FIELD(_STRUCTURE_SIZE) == NVC6C0_SET_REPORT_SEMAPHORE_D_STRUCTURE_SIZE_FOUR_WORDS,
			.is_reduced = FIELD(_REDUCTION_ENABLE),
			.reduction = reductions[FIELD(_REDUCTION_OP)],
		});
	if (is_trap || FIELD(_AWAKEN_ENABLE))
		raise_interrupt();
}

static void report_as_hopper(struct channel *channel, u32 data)
{
	u32 *compute = channel->compute;
	bool is_release = !bits(&data, 0, 2), awakens = bits(&data, 2, 1), is_wide = bits(&data, 12, 1),
	     traps = bits(&data, 13, 2);

	if (is_release)
		release_semaphore(channel, (struct release){
			.address = join(LAST(compute, HOPPER_ADDRESS_UPPER), LAST(compute, HOPPER_ADDRESS_LOWER)),
			.value = join(is_wide ? LAST(compute, HOPPER_PAYLOAD_UPPER) : 0,
				      LAST(compute, HOPPER_PAYLOAD_LOWER)),
			.is_wide = is_wide,
			.has_timestamp = !bits(&data, 3, 2),
			.is_reduced = bits(&data, 6, 1),
			.reduction = reductions[bits(&data, 7, 3)],
		});
	if (!is_release || awakens || traps)
		raise_interrupt();
}

static bool schedules(u32 method, u32 data)
{
	if (method == NVC6C0_SEND_SIGNALING_PCAS_B)
		return DRF_VAL(C6C0, _SEND_SIGNALING_PCAS_B, _SCHEDULE, data);
	switch (DRF_VAL(C6C0, _SEND_SIGNALING_PCAS2_B, _PCAS_ACTION, data)) {
	case NVC6C0_SEND_SIGNALING_PCAS2_B_PCAS_ACTION_SCHEDULE:
	case NVC6C0_SEND_SIGNALING_PCAS2_B_PCAS_ACTION_INVALIDATE_COPY_SCHEDULE:
	case NVC6C0_SEND_SIGNALING_PCAS2_B_PCAS_ACTION_PREFETCH_SCHEDULE:
	case NVC6C0_SEND_SIGNALING_PCAS2_B_PCAS_ACTION_INVALIDATE_PREFETCH_COPY_SCHEDULE:
	case NVC6C0_SEND_SIGNALING_PCAS2_B_PCAS_ACTION_INVALIDATE_PREFETCH_COPY_FORCE_REQUIRE_SCHEDULING:
		return true;
	}
	return false;
}

void run_compute_method(struct channel *channel, u32 method, u32 data)
{
	LAST(channel->compute, method) = data;
	switch (method) {
	case NVC6C0_LAUNCH_DMA:
		channel->inline_bytes_done = 0;
		break;
	case NVC6C0_LOAD_INLINE_DATA:
		load_inline_data(channel, data);
		break;
	case NVC6C0_SET_REPORT_SEMAPHORE_D:
		report_as_ampere(channel, data);
		break;
	case HOPPER_REPORT_EXECUTE:
		report_as_hopper(channel, data);
		break;
	case NVC6C0_LOAD_INLINE_QMD_DATA(QMD_WORDS - 1):
	case NVC6C0_LOAD_INLINE_QMD_DATA(LONG_QMD_WORDS - 1):
		load_inline_qmd(channel, method);
		break;
	case NVC6C0_SEND_SIGNALING_PCAS_B:
	case NVC6C0_SEND_SIGNALING_PCAS2_B:
		if (schedules(method, data))
			launch(channel, (u64)LAST(channel->compute, NVC6C0_SEND_PCAS_A) << 8);
	}
}
