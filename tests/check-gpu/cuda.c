/*
 * Uses a GPU through libcuda alone, so that it builds without the CUDA toolkit.
 *
 * With the argument "name" it stops after naming the devices, as a simulated GPU would not
 * give the kernel's result.
 */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SIZE (2 << 20)
#define ATTRIBUTE_DMA_BUF_SUPPORTED 124
#define HANDLE_TYPE_DMA_BUF_FD 1
#define MEMORY_ATTACH_GLOBAL 1

static const char add_one[] =
	".version 6.0\n.target sm_50\n.address_size 64\n"
	".visible .entry add_one(.param .u64 word) {\n"
	"  .reg .u64 %address; .reg .u32 %value;\n"
	"  ld.param.u64 %address, [word]; ld.u32 %value, [%address];\n"
	"  add.u32 %value, %value, 1; st.u32 [%address], %value; ret;\n"
	"}\n";

static void *library;

static void expect(int holds, const char *what)
{
	if (!holds) {
		printf("FAILED: %s\n", what);
		exit(1);
	}
}

/* Every argument used here is an integer or a pointer, and so travels as a machine word. */
typedef int function(uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t,
		     uintptr_t, uintptr_t, uintptr_t, uintptr_t);

static void call(const char *name, const uintptr_t a[11])
{
	function *found = (function *)dlsym(library, name);
	expect(found != NULL, name);
	int error = found(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10]);
	if (error)
		printf("CUDA error %d\n", error);
	expect(!error, name);
}
#define CUDA(name, ...) call(#name, (uintptr_t[11]){ __VA_ARGS__ })
#define AT(variable) (uintptr_t)&(variable)

static void launch(uintptr_t kernel, uintptr_t word)
{
	void *arguments[] = { &word };

	CUDA(cuLaunchKernel, kernel, 1, 1, 1, 1, 1, 1, 0, 0, AT(arguments));
	CUDA(cuCtxSynchronize, 0);
}

static void work(int device)
{
	uintptr_t context, module, kernel, memory, managed;
	uint32_t *host = aligned_alloc(SIZE, SIZE);
	int has_dma_buf = 0, fd = -1;

	CUDA(cuCtxCreate_v2, AT(context), 0, device);
	puts("made a context");
	expect(host != NULL, "aligned_alloc");
	memset(host, 0, SIZE);
	CUDA(cuMemHostRegister_v2, AT(*host), SIZE, 0);
	puts("pinned host memory");

	*host = 41;
	CUDA(cuMemAlloc_v2, AT(memory), SIZE);
	CUDA(cuMemcpyHtoD_v2, memory, AT(*host), SIZE);
	CUDA(cuModuleLoadData, AT(module), AT(add_one));
	CUDA(cuModuleGetFunction, AT(kernel), module, AT("add_one"));
	launch(kernel, memory);
	CUDA(cuMemcpyDtoH_v2, AT(*host), memory, SIZE);
	expect(*host == 42, "the kernel's result");
	puts("ran a kernel");

	CUDA(cuMemAllocManaged, AT(managed), SIZE, MEMORY_ATTACH_GLOBAL);
	*(uint32_t *)managed = 6;
	launch(kernel, managed);
	expect(*(uint32_t *)managed == 7, "the result in managed memory");
	puts("used managed memory");

	CUDA(cuDeviceGetAttribute, AT(has_dma_buf), ATTRIBUTE_DMA_BUF_SUPPORTED, device);
	if (has_dma_buf)
		CUDA(cuMemGetHandleForAddressRange, AT(fd), memory, SIZE, HANDLE_TYPE_DMA_BUF_FD, 0);
	puts(fd >= 0 ? "exported a dma-buf" : "this GPU exports no dma-buf");
}

int main(int count, char **arguments)
{
	int devices = 0, device = 0;
	char name[128];

	setvbuf(stdout, NULL, _IOLBF, 0);
	library = dlopen("libcuda.so.1", RTLD_NOW);
	expect(library != NULL, dlerror());
	CUDA(cuInit, 0);
	CUDA(cuDeviceGetCount, AT(devices));
	for (int i = 0; i < devices; i++) {
		unsigned char uuid[16];
		CUDA(cuDeviceGet, AT(device), i);
		CUDA(cuDeviceGetName, AT(name), sizeof(name), device);
		CUDA(cuDeviceGetUuid, AT(uuid), device);
		printf("device %d: %s (GPU-%02x%02x%02x%02x)\n", i, name, uuid[0], uuid[1], uuid[2], uuid[3]);
	}
	if (count < 2 || strcmp(arguments[1], "name"))
		work(device);
	return 0;
}
