/* Steps that wait for the test, which makes a file in the current directory. */
#include "job.h"

#include <limits.h>

struct uuid {
	unsigned char bytes[16];
};

static FILE *await_file(const char *name)
{
	FILE *file;

	printf("waiting for %s\n", name);
	while (!(file = fopen(name, "r")))
		usleep(100000);
	return file;
}

void hold_memory(void)
{
	allocate(100 * MIB);
	fclose(await_file("done"));
}

/* Prints where NCCL would find the GPU: by libcuda's bus id, below its bus in /sys. */
static void locate(struct uuid *uuid)
{
	char id[16], path[64], place[PATH_MAX];

	CUDA(cuDeviceGetUuid, AT(*uuid), 0);
	CUDA(cuDeviceGetPCIBusId, AT(id), sizeof(id), 0);
	sprintf(path, "/sys/class/pci_bus/%.7s/../../%s", id, id);
	printf("GPU-%02x, by the id %s, is at %s\n", uuid->bytes[0], id,
	       realpath(path, place) ? basename(place) : "no place");
}

/* Lets go of its GPU, and takes the one whose UUID it then finds in the file `moved`. */
void be_moved(void)
{
	struct {
		struct uuid old, new;
	} pair;
	/* CUcheckpointRestoreArgs. The other calls' arguments are all zero. */
	struct {
		void *pairs;
		unsigned int count;
		char reserved[52];
	} restoring = { .pairs = &pair, .count = 1 }, none = {};
	word address = allocate(MIB), created = map(create((struct location){ ON_DEVICE, 0 }), GRAIN);

	NEEDS(cuCheckpointProcessLock);
	upload(address, MIB, 10);
	upload(created, GRAIN, 11);
	locate(&pair.old);
	CUDA(cuCheckpointProcessLock, getpid(), AT(none));
	CUDA(cuCheckpointProcessCheckpoint, getpid(), AT(none));

	FILE *file = await_file("moved");
	for (size_t i = 0; i < sizeof(pair.new); i++)
		CHECK(fscanf(file, "%2hhx", &pair.new.bytes[i]) == 1);
	CHECK(!fclose(file) && !unlink("moved"));
	CUDA(cuCheckpointProcessRestore, getpid(), AT(restoring));
	CUDA(cuCheckpointProcessUnlock, getpid(), AT(none));
	CHECK(gpu_holds(address, MIB, 10) && gpu_holds(created, GRAIN, 11));
	locate(&pair.new);
}

/* Keeps bytes on two GPUs while others move it. At each file `check` it says where they are. */
void keep_bytes(void)
{
	word contexts[2] = { context }, addresses[2];
	struct uuid uuid;

	CUDA(cuCtxCreate_v2, AT(contexts[1]), 0, 1);
	for (int gpu = 0; gpu < 2; gpu++) {
		CUDA(cuCtxSetCurrent, contexts[gpu]);
		upload(addresses[gpu] = allocate(MIB), MIB, 20 + gpu);
	}
	for (;;) {
		fclose(await_file("check"));
		for (int gpu = 0; gpu < 2; gpu++) {
			CUDA(cuCtxSetCurrent, contexts[gpu]);
			CHECK(gpu_holds(addresses[gpu], MIB, 20 + gpu));
			CUDA(cuDeviceGetUuid, AT(uuid), gpu);
			printf("bytes on GPU-%02x\n", uuid.bytes[0]);
		}
		CHECK(!unlink("check"));
	}
}
