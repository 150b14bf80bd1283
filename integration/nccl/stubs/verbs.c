/* The verbs that NCCL uses to list its NICs, answered from /sys. No queue is ever made. */
#define _GNU_SOURCE
#include <endian.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gpus.h"
#include "sysfs.h"
#include "verbs.h"

#define IBDEV "/sys/class/infiniband/%s"

struct device **ibv_get_device_list(int *count)
{
	struct dirent **entries;
	*count = list_class("/sys/class/infiniband", &entries);
	struct device **list = calloc(*count + 1, sizeof *list);
	for (int index = 0; list && index < *count; index++) {
		if (!(list[index] = calloc(1, sizeof **list)))
			return NULL;
		snprintf(list[index]->name, sizeof list[index]->name, "%.63s", entries[index]->d_name);
	}
	return list;
}

void ibv_free_device_list(struct device **list) { free(list); }
const char *ibv_get_device_name(struct device *device) { return device->name; }
int ibv_close_device(struct context *context) { free(context); return 0; }
int ibv_fork_init(void) { return 0; }

struct context *ibv_open_device(struct device *device)
{
	struct context *context = calloc(1, sizeof *context);
	if (context)
		context->device = device;
	return context;
}

static uint64_t parse_guid(const char *text)
{
	unsigned short part[4] = { 0 };
	sscanf(text, "%hx:%hx:%hx:%hx", &part[0], &part[1], &part[2], &part[3]);
	uint64_t guid = 0;
	for (int index = 0; index < 4; index++)
		guid = guid << 16 | part[index];
	return htobe64(guid);
}

int ibv_query_device(struct context *context, struct device_attributes *out)
{
	const char *name = context->device->name;
	memset(out, 0, sizeof *out);
	out->node_guid = parse_guid(attribute(IBDEV "/node_guid", name));
	out->system_guid = parse_guid(attribute(IBDEV "/sys_image_guid", name));
	out->max_queue_pairs = 131072;
	while (out->ports < 255 && *attribute(IBDEV "/ports/%d/state", name, out->ports + 1))
		out->ports++;
	return 0;
}

/* Verbs give a rate as a width and a speed, each one bit. This picks the nearest product. */
static void set_rate(struct port_attributes *out, double gbps)
{
	static const int lanes[] = { 1, 4, 8, 12, 2 };
	static const double per_lane[] = { 2.5, 5, 10, 10, 14, 25, 50, 100 };
	double least = -1;
	for (int width = 0; width < 5; width++) {
		for (int speed = 0; speed < 8; speed++) {
			double error = lanes[width] * per_lane[speed] - gbps;
			if (least < 0 || error * error < least) {
				least = error * error;
				out->width = 1 << width;
				out->speed = 1 << speed;
			}
		}
	}
}

int ibv_query_port(struct context *context, uint8_t port, struct port_attributes *out)
{
	enum { INFINIBAND = 1, ETHERNET = 2, MTU_4096 = 5 };
	const char *name = context->device->name;
	memset(out, 0, sizeof *out);
	out->state = atoi(attribute(IBDEV "/ports/%d/state", name, port));
	out->max_mtu = out->active_mtu = MTU_4096;
	out->gid_table_size = 1;
	set_rate(out, atof(attribute(IBDEV "/ports/%d/rate", name, port)));
	/* EFA is neither. Passing for Ethernet lets NCCL's own transport stand in for Amazon's plugin. */
	const char *layer = attribute(IBDEV "/ports/%d/link_layer", name, port);
	out->link_layer = strcmp(layer, "InfiniBand\n") ? ETHERNET : INFINIBAND;
	return 0;
}

void *ibv_alloc_pd(struct context *context) { return context; }
int ibv_dealloc_pd(void *domain) { (void)domain; return 0; }

/* NCCL tries a bad descriptor, and tells from the error whether dma-bufs are known. */
void *ibv_reg_dmabuf_mr(void)
{
	errno = gpus[0].dma_buf ? EBADF : EOPNOTSUPP;
	return NULL;
}

int ibv_get_async_event(void)
{
	for (;;)
		pause();
}

static void *refuse_pointer(void) { errno = EOPNOTSUPP; return NULL; }
static int refuse_status(void) { return errno = EOPNOTSUPP; }

/* NCCL insists that these exist, and calls them only to move data. */
#define POINTER(name) void *name(void) __attribute__((alias("refuse_pointer")))
#define STATUS(name) int name(void) __attribute__((alias("refuse_status")))
POINTER(ibv_create_cq);
POINTER(ibv_create_qp);
POINTER(ibv_event_type_str);
POINTER(ibv_reg_mr);
POINTER(ibv_reg_mr_iova2);
STATUS(ibv_ack_async_event);
STATUS(ibv_dereg_mr);
STATUS(ibv_destroy_cq);
STATUS(ibv_destroy_qp);
STATUS(ibv_modify_qp);
STATUS(ibv_query_gid);
STATUS(ibv_query_qp);
