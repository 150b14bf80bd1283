/* A raw client of NVIDIA's driver. Its layouts come from NVIDIA's headers. */
#pragma once

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <nvtypes.h>

#include <class/cl0080.h>
#include <ctrl/ctrl0000/ctrl0000gpu.h>
#include <ctrl/ctrl2080/ctrl2080gpu.h>
#include <g_allclasses.h>
#include <nv-ioctl.h>
#include <nv-unix-nvos-params-wrappers.h>
#include <nv_escape.h>
#include <nvos.h>
#include <uvm_linux_ioctl.h>

#define PAGE 4096
/* The control that tests have the driver hold. */
#define SLOW NV2080_CTRL_CMD_GPU_QUERY_COMPUTE_MODE_RULES
#define NUMBER(escape, size) _IOC(_IOC_READ | _IOC_WRITE, NV_IOCTL_MAGIC, escape, size)
#define ESCAPE(fd, escape, request) ioctl(fd, NUMBER(escape, sizeof(request)), &(request))
#define REQUIRE(condition)                                                                 \
	do {                                                                               \
		if (!(condition)) {                                                        \
			fprintf(stderr, "%s:%d: %s (%m)\n", __FILE__, __LINE__, #condition); \
			exit(1);                                                           \
		}                                                                          \
	} while (0)

/* A client, with the first GPU that the driver lists. */
struct session {
	int control, gpu;
	char path[32];
	NvU32 id, client, device, subdevice;
};

/* These give the driver's status, or minus the errno. */
int alloc(struct session *s, NvU32 parent, NvU32 *handle, NvU32 class, void *parameters);
int control(struct session *s, NvU32 object, NvU32 command, void *parameters, size_t size);
int pin(struct session *s, void *page, NvU32 *handle);
/* Puts a page at that index of a dma-buf of `total` pages, which is made if *fd is -1. */
int export_page(struct session *s, NvU32 client, NvU32 memory, NvU32 index, NvU32 total, int *fd);

/* A handle of 0 leaves the choice to the driver. */
struct session begin(NvU32 handle);
void end(struct session *s);
int open_device(const char *path);
NvU32 gpu_page(struct session *s);
char *map(struct session *s, NvU32 memory);
char *map_managed_page(int uvm);

/* The simulated driver's journal. */
long gauge(const char *name);
void order(const char *text);
void await_file(const char *path);

typedef void scenario(char **arguments);
scenario use_memory, fail_exports, register_dma_buf, export_foreign, hold_client, share, use_imex;
scenario use_instance;
scenario name_gpus, get_round, storm, hold_up, await_event, be_restored, pin_page, hand_over;
scenario touch, churn, hoard, babble, abandon, hold_up_uvm, terminate;
scenario use_pageable, outrun;
