/* The six controls that hang objects on a control file, and take them from it. */
#include "probe.h"

#include <ctrl/ctrl0000/ctrl0000unix.h>

#define RM NV0000_CTRL_OS_UNIX_EXPORT_OBJECT_TYPE_RM
/* A worker must give the caller its own descriptor back. */
#define CALL(name, p)                                                                   \
	({                                                                              \
		int answer = CONTROL(c, c.handle, NV0000_CTRL_CMD_OS_UNIX_##name, p); \
		REQUIRE(p.fd == fd);                                                    \
		answer;                                                                 \
	})

static int create(struct client c, int fd, NvU32 device, NvU16 room)
{
	NV0000_CTRL_OS_UNIX_CREATE_EXPORT_OBJECT_FD_PARAMS p = { device, room, "created", fd };

	return CALL(CREATE_EXPORT_OBJECT_FD, p);
}

static int export_one(struct client c, int fd, int type, NvU32 object)
{
	NV0000_CTRL_OS_UNIX_EXPORT_OBJECT_TO_FD_PARAMS p = { { type, .data.rmObject.hObject = object }, fd };

	return CALL(EXPORT_OBJECT_TO_FD, p);
}

static int export_at(struct client c, int fd, NvU16 index, NvU32 object)
{
	NV0000_CTRL_OS_UNIX_EXPORT_OBJECTS_TO_FD_PARAMS p = { fd, 0, 2, "exported", { object }, 1, index };

	return CALL(EXPORT_OBJECTS_TO_FD, p);
}

static int import_one(struct client c, int fd, int type, NvU32 handle)
{
	NV0000_CTRL_OS_UNIX_IMPORT_OBJECT_FROM_FD_PARAMS p = { fd, { type, .data.rmObject = { 0, c.handle, handle } } };

	return CALL(IMPORT_OBJECT_FROM_FD, p);
}

static int import_at(struct client c, int fd, NvU16 index, NvU32 handle)
{
	NV0000_CTRL_OS_UNIX_IMPORT_OBJECTS_FROM_FD_PARAMS p = { fd, c.handle, { handle }, { 99 }, 1, index };
	int answer = CALL(IMPORT_OBJECTS_FROM_FD, p);

	if (!answer)
		field("type %u", p.objectTypes[0]);
	return answer;
}

static int describe(struct client c, int fd)
{
	NV0000_CTRL_OS_UNIX_GET_EXPORT_OBJECT_INFO_PARAMS p = { fd };
	int answer = CALL(GET_EXPORT_OBJECT_INFO, p);

	if (!answer)
		field("device %u, instance %#x, room %u, \"%s\"", p.deviceInstance, p.gpuInstanceId, p.maxObjects, p.metadata);
	return answer;
}

static void use_wrong_file(struct client own, int fd, const char *name)
{
	report(create(own, fd, 0, 1), "create on %s", name);
	report(export_at(own, fd, 0, 0), "several to %s", name);
	report(import_one(own, fd, RM, 0x300), "one from %s", name);
	report(import_at(own, fd, 0, 0x300), "several from %s", name);
	report(describe(own, fd), "info of %s", name);
}

static void pass_one(struct client own)
{
	int fd = open_control();

	report(describe(own, fd), "info of a new file");
	report(import_one(own, fd, RM, 0x300), "one from a new file");
	report(export_one(own, fd, 0, OBJECT), "one of no type");
	report(export_one(own, fd, RM, UNUSED_OBJECT), "one that is not there");
	report(import_one(own, fd, 0, 0x300), "import of no type");
	report(export_one(own, fd, RM, OBJECT), "one object");
}

/* With no GPU the driver exports no object. A handle of 0, which empties its place, does work. */
static void pass_several(struct client own)
{
	int created = open_control(), fd = open_control();

	report(create(own, created, 0, 0), "create with no room");
	report(create(own, created, UNUSED_OBJECT, 3), "create for no device");
	report(create(own, created, OBJECT, 3), "create for an object that is no device");
	report(create(own, created, 0, 3), "create");
	report(create(own, created, 0, 3), "create twice");
	report(export_at(own, created, 2, 0), "several to a created file");
	report(export_at(own, created, 3, 0), "several beyond its room");
	report(describe(own, created), "info of a created file");
	report(export_at(own, fd, 0, UNUSED_OBJECT), "several that are not there");
	report(describe(own, fd), "info after that failure");
	report(export_at(own, fd, 0, 0), "several to a new file");
	report(describe(own, fd), "info of several");
	report(import_one(own, fd, RM, 0x310), "import of one from several");
	REQUIRE(!close(own.fd));
	IN_CHILD {
		struct client childs = new_client(0);
		report(describe(childs, fd), "info in another process, once the exporter is gone");
		report(import_at(childs, fd, 1, 0x311), "import of an empty place");
		report(import_at(childs, fd, 2, 0x312), "import beyond its room");
	}
}

void probe_exports(void)
{
	struct client own = new_client(0);

	topic = "export";
	for_each(bad, bad_fds)
		use_wrong_file(own, bad->fd, bad->name);
	use_wrong_file(own, open_uvm(), "nvidia-uvm");
	pass_one(own);
	pass_several(own);
}
