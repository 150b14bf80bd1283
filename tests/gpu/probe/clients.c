/* Root clients, and the objects in them. */
#include "probe.h"

#include <class/cl0000.h>
#include <ctrl/ctrl00fd.h>

static void choose_handles(int fd)
{
	static const NvU32 classes[] = { NV01_ROOT, NV01_ROOT_NON_PRIV, NV01_ROOT_CLIENT };
	static const NvU32 wishes[] = { 0xc1d0e001, 0xe002, 0xc1e0e003, 0x1234e004, 0xffffffff };

	for_each(class, classes) {
		NVOS21_PARAMETERS request = { .hClass = *class };
		int answer = STATUS(fd, NV_ESC_RM_ALLOC, request, status);
		field("handle %#x...", request.hObjectNew >> 20);
		field("class %#x", request.hClass);
		report(answer, "class %#x with the short struct", *class);
	}
	for_each(wish, wishes) {
		NvU32 handle = 0;
		int answer = rm_alloc((struct client){ fd, *wish }, 0, &handle, NV01_ROOT_CLIENT, NULL);
		field("handle %#x", handle);
		report(answer, "the chosen handle %#x", *wish);
	}
	NV0000_ALLOC_PARAMETERS parameters = { .hClient = 0xc1d0e005 };
	NvU32 handle = 0xc1d0e006;
	int answer = rm_alloc((struct client){ fd }, 0, &handle, NV01_ROOT_CLIENT, &parameters);
	field("handle %s", handle >> 12 == 0xc1d0e ? "as wished" : "of the driver's choice");
	field("%s in the parameters", parameters.hClient == handle ? "the same" : "another");
	report(answer, "a wish in hObjectNew and in the parameters");
	report(rm_alloc((struct client){ fd }, 0, &(NvU32){ 0 }, NV01_ROOT_CLIENT, BAD_POINTER), "bad parameters");
}

void probe_clients(void)
{
	struct client own = new_client(0xc1d0e010), elsewhere = { open_control(), own.handle };

	topic = "client";
	choose_handles(own.fd);
	report(alloc_root(own.fd, own.handle), "a handle that is in use");
	report(alloc_root(elsewhere.fd, own.handle), "a handle that is in use on another file");
	report(ping(own), "control");
	report(ping((struct client){ dup(own.fd), own.handle }), "control on a dup of its fd");
	report(ping(elsewhere), "control on another file");
	report(alloc_multicast(elsewhere, own.handle, OBJECT + 1), "alloc on another file");
	report(rm_free(elsewhere, own.handle), "free on another file");
	IN_CHILD {
		report(ping(own), "control in a child");
		report(alloc_multicast(own, own.handle, OBJECT + 1), "alloc in a child");
		report(ping((struct client){ open_control(), own.handle }), "control on a child's own file");
		report(alloc_root(own.fd, 0xc1d0e011), "a child's, on the parent's file");
	}
	report(ping((struct client){ own.fd, 0xc1d0e011 }), "control once that child has ended");

	static const NvU32 missing[] = { 0, UNUSED_CLIENT };
	for_each(handle, missing) {
		struct client none = { own.fd, *handle };
		report(ping(none), "control of the unused %#x", *handle);
		report(alloc_multicast(none, *handle, OBJECT), "alloc in the unused %#x", *handle);
		report(rm_free(none, *handle), "free of the unused %#x", *handle);
	}
	report(rm_free(own, own.handle), "free");
	report(ping(own), "control once freed");
	report(rm_free(own, own.handle), "free once freed");
	report(alloc_root(elsewhere.fd, own.handle), "its handle once freed");
	REQUIRE(!close(elsewhere.fd));
	report(alloc_root(own.fd, own.handle), "its handle once closed");
}

static void duplicate(struct client own)
{
	struct client second = new_client(0);

	report(rm_dup(own, 0x200, own.handle, OBJECT), "dup within a client");
	report(rm_dup(second, 0x200, own.handle, OBJECT), "dup from a client on another file");
	report(rm_dup(second, 0x200, own.handle, OBJECT), "dup to a handle that is in use");
	report(rm_dup(second, 0x201, own.handle, UNUSED_OBJECT), "dup of no object");
	report(rm_dup(second, 0x201, UNUSED_CLIENT, OBJECT), "dup from no client");
	report(rm_dup((struct client){ second.fd, own.handle }, 0x201, own.handle, OBJECT), "dup on another file");
	IN_CHILD
		report(rm_dup(new_client(0), 0x200, own.handle, OBJECT), "dup from another process");
	report(rm_share(own, UNUSED_OBJECT), "share of no object");
	report(rm_share((struct client){ second.fd, own.handle }, OBJECT), "share on another file");
	report(rm_share(own, OBJECT), "share");
	IN_CHILD
		report(rm_dup(new_client(0), 0x200, own.handle, OBJECT), "dup from another process once shared");
}

void probe_objects(void)
{
	struct client own = new_client(0);
	NV00FD_ALLOCATION_PARAMETERS odd = { .allocSize = PAGE, .numGpus = 2 };
	NV00FD_CTRL_GET_INFO_PARAMS info = {};

	topic = "object";
	report(alloc_multicast(own, own.handle, 0), "a handle of the driver's choice");
	report(alloc_multicast(own, own.handle, OBJECT), "a handle that is in use");
	report(alloc_multicast(own, own.handle, own.handle), "its client's handle");
	report(alloc_multicast(own, UNUSED_OBJECT, OBJECT + 1), "no parent");
#define ALLOC(class, parameters) rm_alloc(own, own.handle, &(NvU32){ 0 }, class, parameters)
	report(ALLOC(NV_MEMORY_MULTICAST_FABRIC, &odd), "multicast memory of a small page");
	report(ALLOC(NV_MEMORY_MULTICAST_FABRIC, NULL), "null parameters");
	report(ALLOC(NV_MEMORY_MULTICAST_FABRIC, BAD_POINTER), "bad parameters");
	report(ALLOC(0x7777, NULL), "an unknown class");
	report(ALLOC(NV01_DEVICE_0, &(NV0080_ALLOC_PARAMETERS){}), "a device that is not there");
	report(ALLOC(NV20_SUBDEVICE_0, NULL), "a subdevice with no device");
	report(ALLOC(NV01_MEMORY_LOCAL_USER, &(NV_MEMORY_ALLOCATION_PARAMS){ .size = PAGE }), "GPU memory with no device");
	report(CONTROL(own, OBJECT, NV00FD_CTRL_CMD_GET_INFO, info), "multicast memory that no GPU has joined");
	duplicate(own);
	report(rm_free(own, OBJECT), "free");
	report(rm_free(own, OBJECT), "free once freed");
	report(CONTROL(own, OBJECT, NV00FD_CTRL_CMD_GET_INFO, info), "control once freed");
	report(alloc_multicast(own, own.handle, OBJECT), "its handle once freed");
}
