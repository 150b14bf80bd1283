/* The NVML calls that NCCL makes. It does without those that are missing here. */
#include <stdint.h>
#include <string.h>

#include "gpus.h"

enum { SUCCESS = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NOT_FOUND = 6 };

int nvmlInit_v2(void) { return SUCCESS; }
int nvmlShutdown(void) { return SUCCESS; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = gpu_count; return SUCCESS; }
int nvmlDeviceGetIndex(struct gpu *gpu, unsigned *index) { *index = gpu - gpus; return SUCCESS; }

const char *nvmlErrorString(int error)
{
	return error ? "refused by gpugate's stub" : "Success";
}

int nvmlDeviceGetHandleByIndex(int index, struct gpu **gpu)
{
	if (index < 0 || index >= gpu_count)
		return NOT_FOUND;
	*gpu = &gpus[index];
	return SUCCESS;
}

int nvmlDeviceGetHandleByPciBusId(const char *bus_id, struct gpu **gpu)
{
	return nvmlDeviceGetHandleByIndex(find_gpu(bus_id), gpu);
}

int nvmlDeviceGetCudaComputeCapability(struct gpu *gpu, int *major, int *minor)
{
	*major = gpu->sm / 10;
	*minor = gpu->sm % 10;
	return SUCCESS;
}

int nvmlDeviceGetP2PStatus(struct gpu *a, struct gpu *b, int kind, int *status)
{
	enum { OK = 0, GPU_NOT_SUPPORTED = 2 };
	(void)kind;
	*status = a->peer_access && b->peer_access ? OK : GPU_NOT_SUPPORTED;
	return SUCCESS;
}

int nvmlDeviceGetNvLinkState(struct gpu *gpu, int link, unsigned *is_up)
{
	*is_up = link < gpu->nvlinks;
	return *is_up ? SUCCESS : NOT_SUPPORTED;
}

int nvmlDeviceGetNvLinkCapability(struct gpu *gpu, int link, int capability, unsigned *has)
{
	(void)capability;
	return nvmlDeviceGetNvLinkState(gpu, link, has);
}

/* NCCL's struct is shorter than NVML's own, and it reads only the text at its start. */
int nvmlDeviceGetNvLinkRemotePciInfo(struct gpu *gpu, int link, char *info)
{
	if (link >= gpu->nvlinks)
		return INVALID_ARGUMENT;
	memcpy(info, gpu->nvlink_peers[link], BUS_ID_SIZE);
	return SUCCESS;
}

struct field {
	unsigned id;
	int link;
	int64_t timestamp, latency;
	int type, result;
	uint64_t value;
};

int nvmlDeviceGetFieldValues(struct gpu *gpu, int count, struct field *fields)
{
	enum { NVLINK_STATE = 165, C2C_LINKS = 170, C2C_STATE = 171, C2C_BANDWIDTH = 172 };
	for (struct field *field = fields; field < fields + count; field++) {
		field->result = SUCCESS;
		switch (field->id) {
		case NVLINK_STATE: field->value = field->link < gpu->nvlinks; break;
		case C2C_LINKS: field->value = gpu->c2c_links; break;
		case C2C_STATE: field->value = field->link < gpu->c2c_links; break;
		case C2C_BANDWIDTH: field->value = gpu->c2c_megabytes; break;
		default: field->result = NOT_SUPPORTED;
		}
	}
	return SUCCESS;
}
