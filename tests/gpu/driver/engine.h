/* What a channel and the engines behind it share. All of it runs under engine_lock. */
#pragma once

#include "sim.h"

#include <nvmisc.h>

#define HOST_METHODS 0x40
#define METHODS 0x1000
#define SUBCHANNELS 8

struct channel {
	struct list_head link;
	struct gpu *gpu;
	struct space *space;
	/* The page in which the client says how far it has filled the ring. */
	struct memory *userd;
	u64 userd_offset;
	u64 ring;
	u32 ring_size, ring_get;
	/* What is left of the push buffer that the last entry named. */
	u64 next_word, upper_bits;
	u32 words_left;
	/* The last header in that buffer. */
	u32 operation, subchannel, method, data_left;
	u32 classes[SUBCHANNELS];
	u64 inline_bytes_done;
	/* The last value of each method, by its offset over 4. */
	u32 host[HOST_METHODS], copy[METHODS], compute[METHODS];
};

#define LAST(engine, method) ((engine)[(method) / 4])
/* Most addresses come as two methods, the upper half first. */
#define LAST_ADDRESS(engine, upper) join(LAST(engine, upper), LAST(engine, (upper) + 4))

static inline u64 join(u32 upper, u32 lower)
{
	return (u64)upper << 32 | lower;
}

/* In the order of the host's and the copy engine's methods. */
enum reduction { MINIMUM, MAXIMUM, XOR, AND, OR, ADD, INCREMENT, DECREMENT };

struct release {
	u64 address, value;
	bool is_wide, has_timestamp, is_reduced;
	enum reduction reduction;
};

/* channel.c */
void raise_interrupt(void);

/* space.c */
extern struct mutex engine_lock;
/* The result is good to the end of its page. */
void *translate(struct space *space, struct gpu *gpu, u64 address);
void gpu_read(struct channel *channel, u64 address, void *to, u64 size);
void gpu_write(struct channel *channel, u64 address, const void *from, u64 size);

/* semaphore.c */
void release_semaphore(struct channel *channel, struct release release);
/* It gives false while the channel must wait. */
bool run_semaphore_method(struct channel *channel, u32 method, u32 data);

void run_copy_method(struct channel *channel, u32 method, u32 data);
void run_compute_method(struct channel *channel, u32 method, u32 data);
