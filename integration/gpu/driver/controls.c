/* NV_ESC_RM_CONTROL. A control that is not modelled succeeds, and leaves its parameters as they are. */
#include "sim.h"

#include <linux/file.h>

#include <class/cl0040.h>
#include <class/cl2080_notification.h>
#include <ctrl/ctrl0000/ctrl0000client.h>
#include <ctrl/ctrl0000/ctrl0000gpu.h>
#include <ctrl/ctrl0000/ctrl0000system.h>
#include <ctrl/ctrl0000/ctrl0000unix.h>
#include <ctrl/ctrl0080/ctrl0080gpu.h>
#include <ctrl/ctrl2080/ctrl2080bus.h>
#include <ctrl/ctrl2080/ctrl2080ce.h>
#include <ctrl/ctrl2080/ctrl2080fb.h>
#include <ctrl/ctrl2080/ctrl2080gpu.h>
#include <ctrl/ctrl2080/ctrl2080gr.h>
#include <ctrl/ctrl2080/ctrl2080mc.h>
#include <g_allclasses.h>

#define MAX_PARAMETERS (1 << 20)
#define MEMORY_KIB (80 << 20)
#define COMPUTE_CAPABILITY 0x800

/* An A100's. */
static const u32 classes[] = {
	NV01_DEVICE_0, NV20_SUBDEVICE_0, NV01_MEMORY_SYSTEM, NV01_MEMORY_LOCAL_USER, NV50_MEMORY_VIRTUAL,
	FERMI_VASPACE_A, FERMI_CONTEXT_SHARE_A, KEPLER_CHANNEL_GROUP_A, AMPERE_CHANNEL_GPFIFO_A,
	TURING_USERMODE_A, AMPERE_DMA_COPY_A, AMPERE_COMPUTE_A,
};

static void list_ids(u32 *ids, size_t room)
{
	for (size_t i = 0; i < room; i++)
		ids[i] = i < gpu_count ? gpus[i].id : NV0000_CTRL_GPU_INVALID_ID;
}

static NV_STATUS attach(NV0000_CTRL_GPU_ATTACH_IDS_PARAMS *p)
{
	if (p->gpuIds[0] == NV0000_CTRL_GPU_ATTACH_ALL_PROBED_IDS)
		return NV_OK;
	for (int i = 0; i < ARRAY_SIZE(p->gpuIds) && p->gpuIds[i] != NV0000_CTRL_GPU_INVALID_ID; i++)
		if (!gpu_by_id(p->gpuIds[i]))
			return NV_ERR_INVALID_ARGUMENT;
	return NV_OK;
}

static u32 write_uuid(struct gpu *gpu, bool is_binary, u8 *to)
{
	u32 length = is_binary ? sizeof(gpu->uuid) : strlen(gpu->uuid_text) + 1;

	memcpy(to, is_binary ? (void *)gpu->uuid : gpu->uuid_text, length);
	return length;
}

static NV_STATUS write_version(NV0000_CTRL_SYSTEM_GET_BUILD_VERSION_PARAMS *p)
{
	NvP64 buffers[] = { p->pDriverVersionBuffer, p->pVersionBuffer, p->pTitleBuffer };
	size_t size = strlen(version) + 1;

	if (!buffers[0] || !buffers[1] || !buffers[2]) {
		p->sizeOfStrings = size;
		return NV_OK;
	}
	if (p->sizeOfStrings < size)
		return NV_ERR_INVALID_PARAM_STRUCT;
	for (int i = 0; i < ARRAY_SIZE(buffers); i++)
		if (copy_to_user((void __user *)buffers[i], version, size))
			return NV_ERR_INVALID_ADDRESS;
	return NV_OK;
}

/* Each GPU has a figure of its own in use, so that a test sees which one answered. */
static u32 memory_figure(struct gpu *gpu, u32 index)
{
	switch (index) {
	case NV2080_CTRL_FB_INFO_INDEX_RAM_SIZE:
	case NV2080_CTRL_FB_INFO_INDEX_TOTAL_RAM_SIZE:
	case NV2080_CTRL_FB_INFO_INDEX_USABLE_RAM_SIZE:
	case NV2080_CTRL_FB_INFO_INDEX_HEAP_SIZE:
	case NV2080_CTRL_FB_INFO_INDEX_BAR1_SIZE:
	case NV2080_CTRL_FB_INFO_INDEX_BAR1_AVAIL_SIZE:
		return MEMORY_KIB;
	case NV2080_CTRL_FB_INFO_INDEX_HEAP_FREE:
		return MEMORY_KIB - (gpu->minor + 1) * (100 << 10);
	}
	return 0;
}

static u32 engine_figure(struct gpu *gpu, u32 index)
{
	return index == NV2080_CTRL_GR_INFO_INDEX_SM_VERSION ? COMPUTE_CAPABILITY : 1;
}

static u32 bus_figure(struct gpu *gpu, u32 index)
{
	switch (index) {
	case NV2080_CTRL_BUS_INFO_INDEX_TYPE:
		return NV2080_CTRL_BUS_INFO_TYPE_PCI_EXPRESS;
	case NV2080_CTRL_BUS_INFO_INDEX_BUS_NUMBER:
		return gpu->pci->bus->number;
	}
	return 0;
}

typedef u32 figure_of(struct gpu *gpu, u32 index);

static NV_STATUS fill_list(struct gpu *gpu, figure_of figure, NVXXXX_CTRL_XXX_INFO *list, u32 count,
			   u32 room)
{
	for (u32 i = 0; i < count && i < room; i++)
		list[i].data = figure(gpu, list[i].index);
	return count <= room ? NV_OK : NV_ERR_INVALID_ARGUMENT;
}

/* The list lies in the memory of whoever makes the call. */
static NV_STATUS fill_far_list(struct gpu *gpu, figure_of figure, NvP64 address, u32 count)
{
	NVXXXX_CTRL_XXX_INFO __user *list = (void __user *)address;
	u32 index;

	for (u32 i = 0; i < count; i++)
		if (get_user(index, &list[i].index) || put_user(figure(gpu, index), &list[i].data))
			return NV_ERR_INVALID_ADDRESS;
	return NV_OK;
}

/* An exported object hangs on a control file, which may then pass to another process. */
static NV_STATUS move_object(struct client *client, int fd, NV0000_CTRL_OS_UNIX_EXPORT_OBJECT *what,
			     bool is_export)
{
	struct object *object = find_object(client, what->data.rmObject.hObject);
	struct file *carrier = get_frontend(fd, true);
	NV_STATUS status = NV_ERR_INVALID_PARAMETER;

	if (!carrier)
		return status;
	struct open_file *file = carrier->private_data;
	if (is_export && object && !file->exported) {
		file->exported = get_memory(object->memory);
		status = NV_OK;
	} else if (!is_export && file->exported) {
		status = add_object(client, what->data.rmObject.hParent, &what->data.rmObject.hObject,
				    NV01_MEMORY_LOCAL_USER, get_memory(file->exported));
	}
	fput(carrier);
	return status;
}

/* Opens a case, with `p` as its parameters. */
#define CASE(command, type)                           \
	case command: {                               \
		type *p = data;                       \
		if (size != sizeof(*p))               \
			return NV_ERR_INVALID_ARGUMENT;
#define END return NV_OK; }
#define FIND_GPU                          \
	if (!(gpu = gpu_by_id(p->gpuId))) \
		return NV_ERR_INVALID_ARGUMENT

static NV_STATUS on_client(struct client *client, u32 command, void *data, size_t size)
{
	struct gpu *gpu;

	switch (command) {
	CASE(NV0000_CTRL_CMD_GPU_GET_ATTACHED_IDS, NV0000_CTRL_GPU_GET_ATTACHED_IDS_PARAMS)
		list_ids(p->gpuIds, ARRAY_SIZE(p->gpuIds));
	END
	CASE(NV0000_CTRL_CMD_GPU_GET_PROBED_IDS, NV0000_CTRL_GPU_GET_PROBED_IDS_PARAMS)
		list_ids(p->gpuIds, ARRAY_SIZE(p->gpuIds));
		memset(p->excludedGpuIds, 0xff, sizeof(p->excludedGpuIds));
	END
	CASE(NV0000_CTRL_CMD_GPU_GET_DEVICE_IDS, NV0000_CTRL_GPU_GET_DEVICE_IDS_PARAMS)
		p->deviceIds = BIT(gpu_count) - 1;
	END
#ifdef NV0000_CTRL_CMD_GPU_GET_ACTIVE_DEVICE_IDS
	CASE(NV0000_CTRL_CMD_GPU_GET_ACTIVE_DEVICE_IDS, NV0000_CTRL_GPU_GET_ACTIVE_DEVICE_IDS_PARAMS)
		p->numDevices = gpu_count;
		for_each_gpu(each)
			p->devices[each->minor] = (NV0000_CTRL_GPU_ACTIVE_DEVICE){ each->id, ~0, ~0 };
	END
#endif
	CASE(NV0000_CTRL_CMD_GPU_ATTACH_IDS, NV0000_CTRL_GPU_ATTACH_IDS_PARAMS)
		return attach(p);
	END
	CASE(NV0000_CTRL_CMD_GPU_GET_ID_INFO, NV0000_CTRL_GPU_GET_ID_INFO_PARAMS)
		FIND_GPU;
		*p = (typeof(*p)){ .gpuId = gpu->id, .deviceInstance = gpu->instance, .szName = p->szName,
				   .boardId = gpu->id, .gpuInstance = gpu->instance, .numaId = -1 };
	END
	CASE(NV0000_CTRL_CMD_GPU_GET_ID_INFO_V2, NV0000_CTRL_GPU_GET_ID_INFO_V2_PARAMS)
		FIND_GPU;
		*p = (typeof(*p)){ .gpuId = gpu->id, .deviceInstance = gpu->instance,
				   .boardId = gpu->id, .gpuInstance = gpu->instance, .numaId = -1 };
	END
	CASE(NV0000_CTRL_CMD_GPU_GET_PCI_INFO, NV0000_CTRL_GPU_GET_PCI_INFO_PARAMS)
		FIND_GPU;
		*p = (typeof(*p)){ .gpuId = gpu->id, .bus = gpu->pci->bus->number };
	END
	CASE(NV0000_CTRL_CMD_GPU_GET_UUID_FROM_GPU_ID, NV0000_CTRL_GPU_GET_UUID_FROM_GPU_ID_PARAMS)
		FIND_GPU;
		p->uuidStrLen = write_uuid(gpu,
			p->flags & NV0000_CTRL_CMD_GPU_GET_UUID_FROM_GPU_ID_FLAGS_FORMAT_BINARY, p->gpuUuid);
	END
	CASE(NV0000_CTRL_CMD_CLIENT_GET_ADDR_SPACE_TYPE, NV0000_CTRL_CLIENT_GET_ADDR_SPACE_TYPE_PARAMS)
		struct object *object = find_object(client, p->hObject);
		if (!object || !object->memory)
			return NV_ERR_INVALID_OBJECT;
		p->addrSpaceType = object->class == NV01_MEMORY_SYSTEM ?
					   NV0000_CTRL_CMD_CLIENT_GET_ADDR_SPACE_TYPE_SYSMEM :
					   NV0000_CTRL_CMD_CLIENT_GET_ADDR_SPACE_TYPE_VIDMEM;
	END
	CASE(NV0000_CTRL_CMD_SYSTEM_GET_BUILD_VERSION, NV0000_CTRL_SYSTEM_GET_BUILD_VERSION_PARAMS)
		return write_version(p);
	END
	CASE(NV0000_CTRL_CMD_OS_UNIX_EXPORT_OBJECT_TO_FD, NV0000_CTRL_OS_UNIX_EXPORT_OBJECT_TO_FD_PARAMS)
		return move_object(client, p->fd, &p->object, true);
	END
	CASE(NV0000_CTRL_CMD_OS_UNIX_IMPORT_OBJECT_FROM_FD, NV0000_CTRL_OS_UNIX_IMPORT_OBJECT_FROM_FD_PARAMS)
		return move_object(client, p->fd, &p->object, false);
	END
	}
	return NV_OK;
}

static NV_STATUS on_gpu(struct gpu *gpu, u32 command, void *data, size_t size)
{
	switch (command) {
	CASE(NV0080_CTRL_CMD_GPU_GET_NUM_SUBDEVICES, NV0080_CTRL_GPU_GET_NUM_SUBDEVICES_PARAMS)
		p->numSubDevices = 1;
	END
	CASE(NV0080_CTRL_CMD_GPU_GET_VIRTUALIZATION_MODE, NV0080_CTRL_GPU_GET_VIRTUALIZATION_MODE_PARAMS)
		memset(p, 0, size);
	END
	CASE(NV0080_CTRL_CMD_GPU_GET_CLASSLIST, NV0080_CTRL_GPU_GET_CLASSLIST_PARAMS)
		if (p->classList && (p->numClasses < ARRAY_SIZE(classes) ||
				     copy_to_user((void __user *)p->classList, classes, sizeof(classes))))
			return NV_ERR_INVALID_ARGUMENT;
		p->numClasses = ARRAY_SIZE(classes);
	END
	CASE(NV0080_CTRL_CMD_GPU_GET_CLASSLIST_V2, NV0080_CTRL_GPU_GET_CLASSLIST_V2_PARAMS)
		memcpy(p->classList, classes, sizeof(classes));
		p->numClasses = ARRAY_SIZE(classes);
	END
	CASE(NV2080_CTRL_CMD_MC_GET_ARCH_INFO, NV2080_CTRL_MC_GET_ARCH_INFO_PARAMS)
		*p = (typeof(*p)){ .architecture = NV2080_CTRL_MC_ARCH_INFO_ARCHITECTURE_GA100 };
	END
	CASE(NV2080_CTRL_CMD_GPU_GET_ID, NV2080_CTRL_GPU_GET_ID_PARAMS)
		p->gpuId = gpu->id;
	END
	CASE(NV2080_CTRL_CMD_GPU_GET_NAME_STRING, NV2080_CTRL_GPU_GET_NAME_STRING_PARAMS)
		strcpy(p->gpuNameString.ascii, MODEL);
	END
	CASE(NV2080_CTRL_CMD_GPU_GET_GID_INFO, NV2080_CTRL_GPU_GET_GID_INFO_PARAMS)
		p->length = write_uuid(gpu, p->flags & NV2080_GPU_CMD_GPU_GET_GID_FLAGS_FORMAT_BINARY, p->data);
	END
	CASE(NV2080_CTRL_CMD_GPU_GET_ENGINES_V2, NV2080_CTRL_GPU_GET_ENGINES_V2_PARAMS)
		p->engineCount = 2;
		p->engineList[0] = NV2080_ENGINE_TYPE_GRAPHICS;
		p->engineList[1] = NV2080_ENGINE_TYPE_COPY0;
	END
	CASE(NV2080_CTRL_CMD_GR_GET_GPC_MASK, NV2080_CTRL_GR_GET_GPC_MASK_PARAMS)
		p->gpcMask = 1;
	END
	CASE(NV2080_CTRL_CMD_GR_GET_TPC_MASK, NV2080_CTRL_GR_GET_TPC_MASK_PARAMS)
		p->tpcMask = 1;
	END
	CASE(NV2080_CTRL_CMD_GR_GET_GLOBAL_SM_ORDER, NV2080_CTRL_GR_GET_GLOBAL_SM_ORDER_PARAMS)
		p->numSm = p->numTpc = 1;
	END
	CASE(NV2080_CTRL_CMD_CE_GET_ALL_CAPS, NV2080_CTRL_CE_GET_ALL_CAPS_PARAMS)
		p->present = 1;
	END
	CASE(NV2080_CTRL_CMD_BUS_GET_PCI_INFO, NV2080_CTRL_BUS_GET_PCI_INFO_PARAMS)
		*p = (typeof(*p)){ .pciDeviceId = gpu->pci->device << 16 | gpu->pci->vendor };
	END
	CASE(NV2080_CTRL_CMD_BUS_GET_INFO, NV2080_CTRL_BUS_GET_INFO_PARAMS)
		return fill_far_list(gpu, bus_figure, p->busInfoList, p->busInfoListSize);
	END
	CASE(NV2080_CTRL_CMD_BUS_GET_INFO_V2, NV2080_CTRL_BUS_GET_INFO_V2_PARAMS)
		return fill_list(gpu, bus_figure, p->busInfoList, p->busInfoListSize, ARRAY_SIZE(p->busInfoList));
	END
	CASE(NV2080_CTRL_CMD_FB_GET_INFO, NV2080_CTRL_FB_GET_INFO_PARAMS)
		return fill_far_list(gpu, memory_figure, p->fbInfoList, p->fbInfoListSize);
	END
	CASE(NV2080_CTRL_CMD_FB_GET_INFO_V2, NV2080_CTRL_FB_GET_INFO_V2_PARAMS)
		return fill_list(gpu, memory_figure, p->fbInfoList, p->fbInfoListSize, ARRAY_SIZE(p->fbInfoList));
	END
	CASE(NV2080_CTRL_CMD_GR_GET_INFO, NV2080_CTRL_GR_GET_INFO_PARAMS)
		return fill_far_list(gpu, engine_figure, p->grInfoList, p->grInfoListSize);
	END
	}
	return NV_OK;
}

NV_STATUS control(struct open_file *file, NVOS54_PARAMETERS *request)
{
	struct client *client = own_client(file, request->hClient);
	struct object *object = client ? find_object(client, request->hObject) : NULL;
	void __user *from = (void __user *)request->params;
	size_t size = request->paramsSize;

	record(CONTROL, request->cmd);
	if (!client)
		return NV_ERR_INVALID_CLIENT;
	if (!object && request->hObject != client->handle)
		return NV_ERR_OBJECT_NOT_FOUND;
	if (size > MAX_PARAMETERS || !size != !from)
		return NV_ERR_INVALID_ARGUMENT;
	void *data = vmemdup_user(from, size);
	if (IS_ERR(data))
		return NV_ERR_INVALID_ADDRESS;
	NV_STATUS status = object && object->gpu ? on_gpu(object->gpu, request->cmd, data, size) :
						   on_client(client, request->cmd, data, size);
	if (status == NV_OK && copy_to_user(from, data, size))
		status = NV_ERR_INVALID_ADDRESS;
	kvfree(data);
	return status;
}
