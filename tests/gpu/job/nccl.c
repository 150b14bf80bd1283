/* NCCL, as a program with one process for all its GPUs starts it. */
#include "job.h"

enum { MAX_GPUS = 8, FLOAT = 7, SUM = 0 };

/* The collective is launched and completes, but its kernels compute nothing. */
void start_nccl(void)
{
	void *nccl = dlopen("libnccl.so.2", RTLD_NOW);
	word communicators[MAX_GPUS], contexts[MAX_GPUS], buffers[MAX_GPUS];
	int count = 0, error;

	if (!nccl)
		fail("%s", dlerror());
#define NCCL(name, ...)                                                         \
	if ((error = ((int (*)())dlsym(nccl, #name))(__VA_ARGS__)))               \
	fail("error %d in %s", error, #name)
	CUDA(cuDeviceGetCount, AT(count));
	NCCL(ncclCommInitAll, communicators, count, NULL);
	for (int i = 0; i < count; i++) {
		CUDA(cuDevicePrimaryCtxRetain, AT(contexts[i]), i);
		CUDA(cuCtxSetCurrent, contexts[i]);
		buffers[i] = allocate(MIB);
	}
	NCCL(ncclGroupStart);
	for (int i = 0; i < count; i++)
		NCCL(ncclAllReduce, buffers[i], buffers[i], MIB / sizeof(float), FLOAT, SUM, communicators[i], NULL);
	NCCL(ncclGroupEnd);
	for (int i = 0; i < count; i++) {
		CUDA(cuCtxSetCurrent, contexts[i]);
		CUDA(cuCtxSynchronize, 0);
	}
	for (int i = 0; i < count; i++)
		NCCL(ncclCommDestroy, communicators[i]);
	CUDA(cuCtxSetCurrent, context);
}
