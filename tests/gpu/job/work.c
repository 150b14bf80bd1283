/* Kernels, waiting for them, and the contexts that they run in. */
#include "job.h"

enum { NON_BLOCKING = 1, BLOCKING_SYNC = 1, SCHEDULE_BLOCKING = 4, ROUNDS = 5 };

static const char add_one[] =
	".version 6.0\n.target sm_50\n.address_size 64\n"
	".visible .entry add_one(.param .u64 counter) {\n"
	"  .reg .u64 %at; ld.param.u64 %at, [counter]; red.add.u32 [%at], 1; ret;\n"
	"}\n";

static word kernel(void)
{
	static word module, function;

	if (!function) {
		CUDA(cuModuleLoadData, AT(module), AT(add_one));
		CUDA(cuModuleGetFunction, AT(function), module, AT("add_one"));
	}
	return function;
}

static void launch_on(word stream, word counter)
{
	void *arguments[] = { &counter };

	for (int i = 0; i < ROUNDS; i++)
		CUDA(cuLaunchKernel, kernel(), 1, 1, 1, 1, 1, 1, 0, stream, AT(arguments));
}

void launch(void)
{
	word counter = allocate(MIB);
	void *arguments[] = { &counter };

	/* This is a kernel too. */
	CUDA(cuMemsetD32_v2, counter, 0, MIB / 4);
	launch_on(0, counter);
	CUDA(cuLaunchCooperativeKernel, kernel(), 1, 1, 1, 1, 1, 1, 0, 0, AT(arguments));
	CUDA(cuCtxSynchronize, 0);
}

void launch_graph(void)
{
	word counter = allocate(4), stream, graph, instance;

	kernel();
	CUDA(cuStreamCreate, AT(stream), NON_BLOCKING);
	CUDA(cuStreamBeginCapture_v2, stream, 0);
	launch_on(stream, counter);
	CUDA(cuStreamEndCapture, stream, AT(graph));
	CUDA(cuGraphInstantiateWithFlags, AT(instance), graph, 0);
	for (int i = 0; i < 2; i++)
		CUDA(cuGraphLaunch, instance, stream);
	CUDA(cuStreamSynchronize, stream);
	CUDA(cuGraphExecDestroy, instance);
}

static void count_call(void *calls)
{
	++*(volatile int *)calls;
}

/* These waits sleep in poll, until the GPU interrupts. */
void wait_blocking(void)
{
	word address = allocate(MIB), host, stream, event;
	volatile int calls = 0;

	CUDA(cuMemAllocHost_v2, AT(host), MIB);
	CUDA(cuStreamCreate, AT(stream), NON_BLOCKING);
	CUDA(cuEventCreate, AT(event), BLOCKING_SYNC);
	for (int i = 0; i < ROUNDS; i++) {
		CUDA(cuMemcpyHtoDAsync_v2, address, host, MIB, stream);
		CUDA(cuLaunchHostFunc, stream, (word)count_call, AT(calls));
		CUDA(cuEventRecord, event, stream);
		CUDA(cuEventSynchronize, event);
		CHECK(calls == i + 1);
	}
}

void set_limits(void)
{
	enum { STACK = 0, HEAP = 2, L2_FETCH = 5, L2_PERSISTING = 6, PREFER_SHARED = 1 };
	word fetch = 0, handle;

	CUDA(cuCtxSetLimit, STACK, 4096);
	CUDA(cuCtxSetLimit, HEAP, 16 * MIB);
	CUDA(cuCtxSetLimit, L2_FETCH, 128);
	CUDA(cuCtxGetLimit, AT(fetch), L2_FETCH);
	CHECK(fetch == 128);
	CUDA(cuCtxSetLimit, L2_PERSISTING, 4 * MIB);
	CUDA(cuCtxResetPersistingL2Cache, 0);
	CUDA(cuCtxSetCacheConfig, PREFER_SHARED);
	CUDA(cuProfilerStart, 0);
	CUDA(cuProfilerStop, 0);
	/* Frameworks read them all. Some numbers are unused. */
	for (int which = 1, value; which < 150; which++)
		TRY_CUDA(cuDeviceGetAttribute, AT(value), which, 0);
	if (dlsym(libcuda, "cuDeviceRegisterAsyncNotification")) {
		CUDA(cuDeviceRegisterAsyncNotification, 0, (word)count_call, 0, AT(handle));
		CUDA(cuDeviceUnregisterAsyncNotification, 0, handle);
	}
}

static void copy_within(word other)
{
	CUDA(cuCtxPushCurrent_v2, other);
	round_trip(allocate(MIB), malloc(MIB), MIB);
	CUDA(cuCtxPopCurrent_v2, AT(other));
}

/* A context on some of the GPU's multiprocessors. */
void use_green_context(void)
{
	enum { MULTIPROCESSORS = 1, DEFAULT_STREAM = 1 };
	static _Alignas(8) char all[512], part[512], rest[512];
	unsigned int parts = 1;
	word description, green, other;

	NEEDS(cuGreenCtxCreate);
	CUDA(cuDeviceGetDevResource, 0, AT(all), MULTIPROCESSORS);
	CUDA(cuDevSmResourceSplitByCount, AT(part), AT(parts), AT(all), AT(rest), 0, 8);
	CUDA(cuDevResourceGenerateDesc, AT(description), AT(part), 1);
	CUDA(cuGreenCtxCreate, AT(green), description, 0, DEFAULT_STREAM);
	CUDA(cuCtxFromGreenCtx, AT(other), green);
	copy_within(other);
	CUDA(cuGreenCtxDestroy, green);
}

/* The one that CUDA's runtime uses. */
void use_primary_context(void)
{
	word primary;

	CUDA(cuDevicePrimaryCtxSetFlags_v2, 0, SCHEDULE_BLOCKING);
	CUDA(cuDevicePrimaryCtxRetain, AT(primary), 0);
	copy_within(primary);
	CUDA(cuDevicePrimaryCtxRelease_v2, 0);
}
