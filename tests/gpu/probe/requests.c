/* The requests that every topic makes. Each starts with a status that no driver gives. */
#include "probe.h"

#define UNANSWERED 0x7777

static int open_node(const char *path)
{
	int fd = open(path, O_RDWR);

	REQUIRE(fd >= 0);
	return fd;
}

int open_control(void)
{
	return open_node("/dev/nvidiactl");
}

int open_uvm(void)
{
	return open_node("/dev/nvidia-uvm");
}

int rm_alloc(struct client client, NvU32 parent, NvU32 *handle, NvU32 class, void *parameters)
{
	NVOS64_PARAMETERS request = { client.handle, parent, *handle, class, parameters, .status = UNANSWERED };
	int answer = STATUS(client.fd, NV_ESC_RM_ALLOC, request, status);

	*handle = request.hObjectNew;
	return answer;
}

int rm_control(struct client client, NvU32 object, NvU32 command, void *parameters, NvU32 size)
{
	NVOS54_PARAMETERS request = { client.handle, object, command, 0, parameters, size, UNANSWERED };

	return STATUS(client.fd, NV_ESC_RM_CONTROL, request, status);
}

int rm_free(struct client client, NvU32 object)
{
	NVOS00_PARAMETERS request = { client.handle, client.handle, object, UNANSWERED };

	return STATUS(client.fd, NV_ESC_RM_FREE, request, status);
}

int rm_dup(struct client to, NvU32 handle, NvU32 from, NvU32 object)
{
	NVOS55_PARAMETERS request = { to.handle, to.handle, handle, from, object, 0, UNANSWERED };

	return STATUS(to.fd, NV_ESC_RM_DUP_OBJECT, request, status);
}

int rm_share(struct client client, NvU32 object)
{
	NVOS57_PARAMETERS request = {
		client.handle, object, { .type = RS_SHARE_TYPE_ALL, .action = RS_SHARE_ACTION_FLAG_COMPOSE }, UNANSWERED,
	};

	RS_ACCESS_MASK_ADD(&request.sharePolicy.accessMask, RS_ACCESS_DUP_OBJECT);
	return STATUS(client.fd, NV_ESC_RM_SHARE, request, status);
}

int alloc_root(int fd, NvU32 handle)
{
	return rm_alloc((struct client){ fd, handle }, 0, &handle, NV01_ROOT_CLIENT, NULL);
}

int alloc_multicast(struct client client, NvU32 parent, NvU32 handle)
{
	NV00FD_ALLOCATION_PARAMETERS parameters = {
		.alignment = MULTICAST_PAGE, .allocSize = MULTICAST_PAGE, .pageSize = MULTICAST_PAGE, .numGpus = 2,
	};

	return rm_alloc(client, parent, &handle, NV_MEMORY_MULTICAST_FABRIC, &parameters);
}

int ping(struct client client)
{
	NV0000_CTRL_GPU_GET_ATTACHED_IDS_PARAMS ids = {};

	return CONTROL(client, client.handle, NV0000_CTRL_CMD_GPU_GET_ATTACHED_IDS, ids);
}

int os_event(int fd, int escape, NvU32 client, NvU32 key)
{
	nv_ioctl_alloc_os_event_t request = { .hClient = client, .fd = key, .Status = UNANSWERED };

	return STATUS(fd, escape, request, Status);
}

struct client new_client(NvU32 handle)
{
	struct client client = { open_control(), handle };

	REQUIRE(!rm_alloc(client, 0, &handle, NV01_ROOT_CLIENT, NULL) && (!client.handle || handle == client.handle));
	client.handle = handle;
	REQUIRE(!alloc_multicast(client, handle, OBJECT));
	return client;
}

bool start_child(void)
{
	int status;
	pid_t child = fork();

	REQUIRE(!child || (waitpid(child, &status, 0) == child && !status));
	return !child;
}
