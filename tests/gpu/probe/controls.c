/* The controls of a client: their sizes, their pointers and the pointers within them. */
#include "probe.h"

#include <ctrl/ctrl0000/ctrl0000client.h>
#include <ctrl/ctrl0000/ctrl0000system.h>

static void ask_version(struct client own, NvU32 room, void *title, const char *label)
{
	char version[256] = "", branch[256] = "";
	NV0000_CTRL_SYSTEM_GET_BUILD_VERSION_PARAMS p = { room, version, branch, title };
	int answer = CONTROL(own, own.handle, NV0000_CTRL_CMD_SYSTEM_GET_BUILD_VERSION, p);

	REQUIRE(p.pDriverVersionBuffer == version && p.pVersionBuffer == branch && p.pTitleBuffer == title);
	if (!answer)
		field("branch \"%.3s\"", version);
	report(answer, "the build's version %s", label);
}

static void ask_of_gpus(struct client own)
{
	NV0000_CTRL_GPU_GET_ATTACHED_IDS_PARAMS attached = {};
	NV0000_CTRL_GPU_GET_PROBED_IDS_PARAMS probed = {};
	NV0000_CTRL_GPU_GET_DEVICE_IDS_PARAMS instances = { 1 };
	NV0000_CTRL_GPU_ATTACH_IDS_PARAMS all = { { NV0000_CTRL_GPU_ATTACH_ALL_PROBED_IDS } };
	NV0000_CTRL_GPU_ATTACH_IDS_PARAMS one = { { 0x4300, NV0000_CTRL_GPU_INVALID_ID } };
	NV0000_CTRL_GPU_GET_ID_INFO_V2_PARAMS info = { 0x4300 };
	NV0000_CTRL_GPU_GET_PCI_INFO_PARAMS pci = { 0x4300 };
	NV0000_CTRL_GPU_GET_UUID_FROM_GPU_ID_PARAMS uuid = { 0x4300 };

#define ASK(name, parameters) CONTROL(own, own.handle, NV0000_CTRL_CMD_GPU_##name, parameters)
#define LIST(name, parameters, first)               \
	({                                          \
		int answer = ASK(name, parameters); \
		field("%#x", parameters.first);     \
		report(answer, #name);              \
	})
	LIST(GET_ATTACHED_IDS, attached, gpuIds[0]);
	LIST(GET_PROBED_IDS, probed, gpuIds[0]);
	LIST(GET_DEVICE_IDS, instances, deviceIds);
	report(ASK(ATTACH_IDS, all), "ATTACH_IDS of all");
	report(ASK(ATTACH_IDS, one), "ATTACH_IDS of no GPU");
	report(ASK(GET_ID_INFO_V2, info), "GET_ID_INFO_V2 of no GPU");
	report(ASK(GET_PCI_INFO, pci), "GET_PCI_INFO of no GPU");
	report(ASK(GET_UUID_FROM_GPU_ID, uuid), "GET_UUID_FROM_GPU_ID of no GPU");
}

void probe_controls(void)
{
	static char buffer[4 << 20];
	const NvU32 command = NV0000_CTRL_CMD_GPU_GET_ATTACHED_IDS, size = sizeof(NV0000_CTRL_GPU_GET_ATTACHED_IDS_PARAMS);
	struct client own = new_client(0);
	NV0000_CTRL_CLIENT_GET_ADDR_SPACE_TYPE_PARAMS space = { UNUSED_OBJECT };

	topic = "control";
	ask_of_gpus(own);
	report(rm_control(own, own.handle, command, buffer, size - 4), "too small");
	report(rm_control(own, own.handle, command, buffer, size + 4), "too large");
	report(rm_control(own, own.handle, command, buffer, sizeof(buffer)), "huge");
	report(rm_control(own, own.handle, command, buffer, 0), "a pointer and no size");
	report(rm_control(own, own.handle, command, NULL, size), "a size and no pointer");
	report(rm_control(own, own.handle, command, NULL, 0), "no parameters");
	report(rm_control(own, own.handle, command, BAD_POINTER, size), "bad parameters");
	report(rm_control(own, own.handle, command, mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), size),
	       "read-only parameters");
	report(rm_control(own, UNUSED_OBJECT, command, buffer, size), "no object");
	report(rm_control(own, own.handle, 0x7777, NULL, 0), "unknown");
	report(rm_control(own, own.handle, 0x8777, buffer, 4), "unknown, with the firmware's bit");
	report(rm_control(own, own.handle, NV2080_CTRL_CMD_GPU_QUERY_COMPUTE_MODE_RULES, buffer, 4), "a subdevice's, on a client");
	report(CONTROL(own, own.handle, NV0000_CTRL_CMD_CLIENT_GET_ADDR_SPACE_TYPE, space), "the address space of no object");
	ask_version(own, 256, buffer, "in full");
	ask_version(own, 256, NULL, "with a null pointer");
	ask_version(own, 256, BAD_POINTER, "with a bad pointer");
	ask_version(own, 4, buffer, "with too little room");
}
