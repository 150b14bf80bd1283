/* The parts of libibverbs' structs that NCCL reads, so that a user needs no headers of it. */
#pragma once

#include <stdint.h>

struct device {
	void *unused[2];
	int node_type, transport;
	char name[64], node_name[64], node_path[256], path[256];
};

struct context {
	struct device *device;
	/* All null, which tells NCCL that there are no extended calls. */
	char rest[320];
};

struct device_attributes {
	char firmware[64];
	uint64_t node_guid, system_guid;
	char before_queues[28];
	int max_queue_pairs;
	char before_ports[115];
	uint8_t ports;
};

struct port_attributes {
	int state, max_mtu, active_mtu, gid_table_size;
	char before_width[27];
	uint8_t width, speed, physical_state, link_layer, flags;
};
