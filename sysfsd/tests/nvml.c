/* An NVML for a gb200 view, whose answers differ from all that the preset says. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { SUCCESS = 0, NOT_SUPPORTED = 3, DRIVER_NOT_LOADED = 9, GPU_IS_LOST = 15 };

static const char *gpus[] = { "0000:15:00.0", "0000:17:00.0" };

struct pci {
	char legacy[16];
	unsigned numbers[5];
	char bus_id[32];
};

struct field {
	unsigned id, scope;
	int64_t timestamp, latency;
	int type, result;
	uint64_t value;
};

static int fill(struct pci *pci, const char *bus_id)
{
	snprintf(pci->legacy, sizeof pci->legacy, "%s", bus_id);
	snprintf(pci->bus_id, sizeof pci->bus_id, "0000%s", bus_id);
	return SUCCESS;
}

int nvmlInit_v2(void) { return getenv("NO_DRIVER") ? DRIVER_NOT_LOADED : SUCCESS; }
int nvmlShutdown(void) { return SUCCESS; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 3; return SUCCESS; }
int nvmlDeviceGetPciInfo_v3(const char **gpu, struct pci *pci) { return fill(pci, *gpu); }
int nvmlDeviceGetMinorNumber(const char **gpu, unsigned *minor) { *minor = 7 - (gpu - gpus); return SUCCESS; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, const char ***gpu)
{
	*gpu = gpus + index;
	return index < 2 ? SUCCESS : GPU_IS_LOST;
}

int nvmlDeviceGetUUID(const char **gpu, char *text, unsigned size)
{
	snprintf(text, size, "GPU-from-nvml-%d", (int)(gpu - gpus));
	return SUCCESS;
}

int nvmlDeviceGetName(const char **gpu, char *text, unsigned size)
{
	snprintf(text, size, "Model at %s", *gpu);
	return SUCCESS;
}

int nvmlDeviceGetCudaComputeCapability(void *gpu, int *major, int *minor)
{
	(void)gpu;
	*major = 10;
	*minor = 3;
	return SUCCESS;
}

/* Links 0 to 3 lead to the other GPU, 4 is down, and 5 and 6 lead to a switch in another tray. */
int nvmlDeviceGetNvLinkState(void *gpu, unsigned link, unsigned *is_up)
{
	(void)gpu;
	*is_up = link != 4;
	return link < 7 ? SUCCESS : NOT_SUPPORTED;
}

int nvmlDeviceGetNvLinkRemotePciInfo_v2(const char **gpu, unsigned link, struct pci *pci)
{
	return fill(pci, link < 4 ? gpus[gpu == gpus] : "FFFF:FF:FF.0");
}

int nvmlDeviceGetFieldValues(void *gpu, int count, struct field *fields)
{
	(void)gpu;
	for (struct field *field = fields; field < fields + count; field++) {
		field->type = 1;
		field->result = SUCCESS;
		field->value = field->id == 170 ? 3 : 1234;
	}
	return SUCCESS;
}
