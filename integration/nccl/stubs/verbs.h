/* The structs of libibverbs that the stubs fill in, so that a build needs no headers of it. */
#pragma once

#include <pthread.h>
#include <stdint.h>

struct device {
	void *unused[2];
	int node_type, transport;
	char name[64], node_name[64], node_path[256], path[256];
};

struct context {
	struct device *device;
	void *operations[32];
	int command_fd, event_fd, completion_vectors;
	pthread_mutex_t mutex;
	/* Null, which tells a caller that there are no extended calls. */
	void *extended;
};

struct device_attributes {
	char firmware[64];
	uint64_t node_guid, system_guid;
	char before_vendor[16];
	uint32_t vendor, part, hardware_version;
	int max_queue_pairs;
	char before_ports[115];
	uint8_t ports;
};

struct port_attributes {
	int state, max_mtu, active_mtu, gid_table_size;
	char before_pkeys[16];
	uint16_t pkey_table_size, lid, manager_lid;
	char before_width[5];
	uint8_t width, speed, physical_state, link_layer, flags;
};

#define IBDEV "/sys/class/infiniband/%s"
