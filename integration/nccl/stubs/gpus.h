/* The pretend GPUs, which the stubs for CUDA and NVML share. */
#pragma once

#define MAX_GPUS 64
#define MAX_NVLINKS 18
#define BUS_ID_SIZE 16

struct gpu {
	char bus_id[BUS_ID_SIZE];
	int sm, gpudirect, dma_buf, peer_access, multicast;
	int c2c_links, c2c_megabytes;
	int nvlinks;
	char nvlink_peers[MAX_NVLINKS][BUS_ID_SIZE];
};

extern struct gpu gpus[MAX_GPUS];
extern int gpu_count;

/* Reads a line for each GPU, with the fields above in order. Gives 0 on success. */
int read_gpus(const char *path);

/* Gives the index of the GPU at a bus id, or -1. */
int find_gpu(const char *bus_id);
