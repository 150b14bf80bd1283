#include <stdio.h>
#include <strings.h>

#include "gpus.h"

struct gpu gpus[MAX_GPUS];
int gpu_count;

int read_gpus(const char *path)
{
	FILE *file = fopen(path, "r");
	if (!file)
		return -1;
	for (struct gpu *gpu = gpus; gpu < gpus + MAX_GPUS; gpu++, gpu_count++) {
		if (fscanf(file, "%15s %d %d %d %d %d %d %d %d", gpu->bus_id, &gpu->sm, &gpu->gpudirect,
			   &gpu->dma_buf, &gpu->peer_access, &gpu->multicast, &gpu->c2c_links,
			   &gpu->c2c_megabytes, &gpu->nvlinks) != 9 || gpu->nvlinks > MAX_NVLINKS)
			break;
		for (int link = 0; link < gpu->nvlinks; link++)
			if (fscanf(file, "%15s", gpu->nvlink_peers[link]) != 1)
				gpu->nvlinks = link;
	}
	int is_whole = feof(file);
	fclose(file);
	return is_whole && gpu_count ? 0 : -1;
}

int find_gpu(const char *bus_id)
{
	for (int index = 0; index < gpu_count; index++)
		if (!strcasecmp(gpus[index].bus_id, bus_id))
			return index;
	return -1;
}
