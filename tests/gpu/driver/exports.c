/* Objects that hang on a control file, which may then pass to another process. */
#include "controls.h"

#include <linux/file.h>

#include <ctrl/ctrl0000/ctrl0000unix.h>
#include <g_allclasses.h>

struct exports {
	struct gpu *gpu;
	u8 metadata[NV0000_OS_UNIX_EXPORT_OBJECT_FD_BUFFER_SIZE];
	u32 count;
	struct exported {
		u32 class;
		struct memory *memory;
	} objects[];
};

void free_exports(struct exports *exports)
{
	for (u32 i = 0; exports && i < exports->count; i++)
		put_memory(exports->objects[i].memory);
	kvfree(exports);
}

static NV_STATUS create(struct client *client, struct open_file *file, u32 device, u32 count, u8 *metadata)
{
	struct object *object = find_object(client, device);

	if (!count)
		return NV_ERR_INVALID_PARAMETER;
	if (file->exports)
		return NV_ERR_STATE_IN_USE;
	if (device && !object)
		return NV_ERR_OBJECT_NOT_FOUND;
	if (device && object->class != NV01_DEVICE_0)
		return NV_ERR_INVALID_PARAMETER;
	if (!(file->exports = kvzalloc(struct_size(file->exports, objects, count), GFP_KERNEL)))
		return NV_ERR_NO_MEMORY;
	file->exports->gpu = object ? object->gpu : NULL;
	file->exports->count = count;
	if (metadata)
		memcpy(file->exports->metadata, metadata, sizeof(file->exports->metadata));
	return NV_OK;
}

/* A handle of 0 empties its place. */
static NV_STATUS export(struct client *client, struct exports *exports, u32 first, u32 count, u32 *handles)
{
	if (first + count > exports->count)
		return NV_ERR_OUT_OF_RANGE;
	for (u32 i = 0; i < count; i++) {
		struct object *object = find_object(client, handles[i]);
		struct exported *place = &exports->objects[first + i];
		if (handles[i] && !object)
			return NV_ERR_OBJECT_NOT_FOUND;
		put_memory(place->memory);
		*place = object ? (struct exported){ object->class, get_memory(object->memory) } :
				  (struct exported){};
	}
	return NV_OK;
}

/* A file that was new is new again after a failure. */
static NV_STATUS export_several(struct client *client, struct open_file *file,
				NV0000_CTRL_OS_UNIX_EXPORT_OBJECTS_TO_FD_PARAMS *p)
{
	bool is_new = !file->exports;

	if (p->numObjects > ARRAY_SIZE(p->objects))
		return NV_ERR_INVALID_PARAMETER;
	NV_STATUS status = (is_new ? create(client, file, p->hDevice, p->maxObjects, p->metadata) : NV_OK) ?:
			   export(client, file->exports, p->index, p->numObjects, p->objects);
	if (status != NV_OK && is_new) {
		free_exports(file->exports);
		file->exports = NULL;
	}
	return status;
}

static u8 type_of(u32 class)
{
	switch (class) {
	case 0: return NV0000_CTRL_CMD_OS_UNIX_IMPORT_OBJECT_TYPE_NONE;
	case NV01_MEMORY_SYSTEM: return NV0000_CTRL_CMD_OS_UNIX_IMPORT_OBJECT_TYPE_SYSMEM;
	case NV_MEMORY_FABRIC: return NV0000_CTRL_CMD_OS_UNIX_IMPORT_OBJECT_TYPE_FABRIC;
	case NV_MEMORY_MULTICAST_FABRIC: return NV0000_CTRL_CMD_OS_UNIX_IMPORT_OBJECT_TYPE_FABRIC_MC;
	}
	return NV0000_CTRL_CMD_OS_UNIX_IMPORT_OBJECT_TYPE_VIDMEM;
}

static NV_STATUS import(struct client *client, struct exports *exports, u32 parent, u32 first, u32 count,
			u32 *handles, u8 *types)
{
	NV_STATUS status = first + count > exports->count ? NV_ERR_OUT_OF_RANGE : NV_OK;

	for (u32 i = 0; i < count && status == NV_OK; i++) {
		struct exported *it = &exports->objects[first + i];
		types[i] = type_of(it->class);
		if (it->class)
			status = add_object(client, parent, &handles[i], it->class, get_memory(it->memory));
	}
	return status;
}

/* Declares `file`, the control file that the parameters name in the caller. */
#define FIND_FILE                                                \
	struct file *carrier __free(fput) = get_frontend(p->fd, true); \
	if (!carrier)                                            \
		return NV_ERR_INVALID_PARAMETER;                 \
	struct open_file *file = carrier->private_data

NV_STATUS control_export(struct client *client, u32 command, void *data, size_t size)
{
	switch (command) {
	CASE(NV0000_CTRL_CMD_OS_UNIX_CREATE_EXPORT_OBJECT_FD, NV0000_CTRL_OS_UNIX_CREATE_EXPORT_OBJECT_FD_PARAMS)
		FIND_FILE;
		return create(client, file, p->hDevice, p->maxObjects, p->metadata);
	END
	CASE(NV0000_CTRL_CMD_OS_UNIX_EXPORT_OBJECT_TO_FD, NV0000_CTRL_OS_UNIX_EXPORT_OBJECT_TO_FD_PARAMS)
		FIND_FILE;
		if (p->object.type != NV0000_CTRL_OS_UNIX_EXPORT_OBJECT_TYPE_RM)
			return NV_ERR_INVALID_PARAMETER;
		if (!find_object(client, p->object.data.rmObject.hObject))
			return NV_ERR_OBJECT_NOT_FOUND;
		return create(client, file, p->object.data.rmObject.hDevice, 1, NULL) ?:
		       export(client, file->exports, 0, 1, &p->object.data.rmObject.hObject);
	END
	CASE(NV0000_CTRL_CMD_OS_UNIX_EXPORT_OBJECTS_TO_FD, NV0000_CTRL_OS_UNIX_EXPORT_OBJECTS_TO_FD_PARAMS)
		FIND_FILE;
		return export_several(client, file, p);
	END
	CASE(NV0000_CTRL_CMD_OS_UNIX_IMPORT_OBJECT_FROM_FD, NV0000_CTRL_OS_UNIX_IMPORT_OBJECT_FROM_FD_PARAMS)
		FIND_FILE;
		u8 type;
		if (p->object.type != NV0000_CTRL_OS_UNIX_EXPORT_OBJECT_TYPE_RM || !file->exports ||
		    file->exports->count > 1 || !file->exports->objects[0].class)
			return NV_ERR_INVALID_PARAMETER;
		return import(client, file->exports, p->object.data.rmObject.hParent, 0, 1,
			      &p->object.data.rmObject.hObject, &type);
	END
	CASE(NV0000_CTRL_CMD_OS_UNIX_IMPORT_OBJECTS_FROM_FD, NV0000_CTRL_OS_UNIX_IMPORT_OBJECTS_FROM_FD_PARAMS)
		FIND_FILE;
		if (!file->exports || p->numObjects > ARRAY_SIZE(p->objects))
			return NV_ERR_INVALID_PARAMETER;
		return import(client, file->exports, p->hParent, p->index, p->numObjects, p->objects, p->objectTypes);
	END
	CASE(NV0000_CTRL_CMD_OS_UNIX_GET_EXPORT_OBJECT_INFO, NV0000_CTRL_OS_UNIX_GET_EXPORT_OBJECT_INFO_PARAMS)
		FIND_FILE;
		if (!file->exports)
			return NV_ERR_INVALID_PARAMETER;
		p->deviceInstance = file->exports->gpu ? file->exports->gpu->instance : NV_MAX_DEVICES;
		p->maxObjects = file->exports->count;
#if HEADERS_BRANCH >= 550
		p->gpuInstanceId = NV_U32_MAX;
#endif
		memcpy(p->metadata, file->exports->metadata, sizeof(p->metadata));
	END
	}
	return NV_OK;
}
