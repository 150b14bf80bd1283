/* A CUDA job on libcuda alone, so that it builds without the CUDA toolkit. */
#pragma once

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)
/* The least that cuMemCreate gives. */
#define GRAIN (2 * MIB)

/* Every argument used here is an integer, a handle or a pointer, and so travels as a word. */
typedef uintptr_t word;
#define AT(variable) ((word)&(variable))

extern void *libcuda;
/* That of device 0, which is current. */
extern word context;

/* This and a failed CHECK or CUDA end the step. */
_Noreturn void fail(const char *format, ...);
/* Ends a step that this libcuda or this machine cannot take. */
_Noreturn void lack(const char *what);
int try_call(const char *name, const word arguments[11]);
void call(const char *name, const word arguments[11]);
#define CHECK(holds) ((holds) ? (void)0 : fail("%s:%d: %s", __FILE_NAME__, __LINE__, #holds))
#define CUDA(name, ...) call(#name, (word[11]){ __VA_ARGS__ })
#define TRY_CUDA(name, ...) try_call(#name, (word[11]){ __VA_ARGS__ })
#define NEEDS(name) (dlsym(libcuda, #name) ? (void)0 : lack(#name))

enum { ON_DEVICE = 1, ON_HOST_NODE = 3 };
enum { PINNED = 1, POSIX_FD = 1, READ_WRITE = 3 };
enum { HAS_DMA_BUF = 124, HAS_FABRIC_HANDLES = 128, HAS_MULTICAST = 132 };
struct location {
	int kind, id;
};
struct access {
	struct location location;
	int flags;
};
/* CUmemAllocationProp */
struct properties {
	int type, handle_types;
	struct location location;
	void *unused;
	unsigned char compression, for_rdma;
	unsigned short usage;
	int reserved;
};

int attribute(int which);
word allocate(size_t size);
/* One GRAIN that can be exported. */
word create(struct location location);
word map(word handle, size_t size);

/* Bytes that differ with their place and with the seed. */
char *fill(void *bytes, size_t size, unsigned int seed);
bool holds(const void *bytes, size_t size, unsigned int seed);
void upload(word to, size_t size, unsigned int seed);
bool gpu_holds(word address, size_t size, unsigned int seed);
/* Copies from `host` to the GPU and back, and checks the bytes. */
void round_trip(word address, void *host, size_t size);

typedef void step(void);
step copy_pageable, copy_pinned, copy_on_streams, map_created, map_on_host, use_managed, discard;
step map_sparse, map_external, try_fabric, export_dma_buf, register_dma_buf, offer_dma_buf;
step export_fabric, import_fabric;
step share_created, share_pool, share_ipc, offer_ipc, receive;
step launch, launch_graph, wait_blocking, set_limits, use_green_context, use_primary_context;
step copy_to_peer, bind_multicast, be_moved, keep_bytes, hold_memory, start_nccl;
step pin_by_address, prefetch_pageable;
