/* cuda-job STEP...: makes a context, takes the steps, and prints a line for each. */
#include "job.h"

#include <setjmp.h>
#include <stdarg.h>

static const struct {
	const char *name;
	step *take;
} steps[] = {
	{ "export-fabric", export_fabric }, { "import-fabric", import_fabric },
	{ "pageable", copy_pageable }, { "pinned", copy_pinned }, { "streams", copy_on_streams },
	{ "created", map_created }, { "host-node", map_on_host }, { "managed", use_managed },
	{ "discard", discard }, { "sparse", map_sparse }, { "dma-buf", export_dma_buf },
	{ "register", register_dma_buf }, { "offers", offer_dma_buf }, { "share-created", share_created },
	{ "share-pool", share_pool }, { "share-ipc", share_ipc }, { "receive", receive },
	{ "launch", launch }, { "graph", launch_graph }, { "blocking", wait_blocking },
	{ "limits", set_limits }, { "green", use_green_context }, { "primary", use_primary_context },
	{ "peer", copy_to_peer }, { "multicast", bind_multicast }, { "moved", be_moved },
	{ "external", map_external }, { "fabric", try_fabric },
	{ "hold", hold_memory }, { "nccl", start_nccl }, { "by-address", pin_by_address },
	{ "prefetch-pageable", prefetch_pageable }, { "offer-ipc", offer_ipc },
	{ "keep", keep_bytes },
};

void *libcuda;
word context;
static const char *current;
static jmp_buf end_of_step;
static bool has_failed;

void fail(const char *format, ...)
{
	va_list values;

	va_start(values, format);
	printf("%s: FAILED: ", current);
	vprintf(format, values);
	puts("");
	va_end(values);
	has_failed = true;
	longjmp(end_of_step, 1);
}

void lack(const char *what)
{
	printf("%s: lacks %s\n", current, what);
	longjmp(end_of_step, 1);
}

int try_call(const char *name, const word a[11])
{
	int (*found)(word, word, word, word, word, word, word, word, word, word, word) = dlsym(libcuda, name);

	if (!found)
		fail("there is no %s", name);
	return found(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10]);
}

void call(const char *name, const word arguments[11])
{
	int error = try_call(name, arguments);

	if (error)
		fail("error %d in %s", error, name);
}

static void begin(void)
{
	int version = 0;

	if (!(libcuda = dlopen("libcuda.so.1", RTLD_NOW)))
		fail("%s", dlerror());
	CUDA(cuInit, 0);
	CUDA(cuCtxCreate_v2, AT(context), 0, 0);
	CUDA(cuDriverGetVersion, AT(version));
	if (!getenv("CUDA_JOB_QUIET"))
		printf("CUDA %d.%d\n", version / 1000, version % 1000 / 10);
}

static void take(const char *name)
{
	for (size_t i = 0; i < sizeof(steps) / sizeof(*steps); i++) {
		if (!strcmp(name, steps[i].name)) {
			steps[i].take();
			if (!getenv("CUDA_JOB_QUIET"))
				printf("%s: ok\n", name);
			return;
		}
	}
	fail("there is no such step");
}

int main(int count, char **arguments)
{
	static int next;

	setvbuf(stdout, NULL, _IOLBF, 0);
	current = "context";
	if (setjmp(end_of_step))
		return 1;
	begin();
	while (++next < count)
		if (!setjmp(end_of_step))
			take(current = arguments[next]);
	current = "end";
	if (!setjmp(end_of_step))
		CUDA(cuCtxDestroy_v2, context);
	return has_failed;
}
