/* The calls that every scenario makes. */
#include "client.h"

#include "../dmabuf-570.h"

#define JOURNAL "/proc/driver/gpusim"

int open_device(const char *path)
{
	int fd = open(path, O_RDWR | O_CLOEXEC);

	REQUIRE(fd >= 0);
	return fd;
}

int alloc(struct session *s, NvU32 parent, NvU32 *handle, NvU32 class, void *parameters)
{
	/* The driver takes a new client's handle from hRoot, and ignores hObjectNew. */
	NvU32 root = class == NV01_ROOT_CLIENT ? *handle : s->client;
	NVOS64_PARAMETERS request = { .hRoot = root, .hObjectParent = parent, .hObjectNew = *handle,
				      .hClass = class, .pAllocParms = parameters };

	if (ESCAPE(s->control, NV_ESC_RM_ALLOC, request))
		return -errno;
	REQUIRE(request.pAllocParms == parameters);
	*handle = request.hObjectNew;
	return request.status;
}

int control(struct session *s, NvU32 object, NvU32 command, void *parameters, size_t size)
{
	NVOS54_PARAMETERS request = { .hClient = s->client, .hObject = object, .cmd = command,
				      .params = parameters, .paramsSize = size };

	return ESCAPE(s->control, NV_ESC_RM_CONTROL, request) ? -errno : (int)request.status;
}

struct session begin(NvU32 handle)
{
	struct session s = { .control = open_device("/dev/nvidiactl") };
	nv_ioctl_card_info_t cards[32];

	REQUIRE(!ESCAPE(s.control, NV_ESC_CARD_INFO, cards) && cards[0].valid);
	s.id = cards[0].gpu_id;
	sprintf(s.path, "/dev/nvidia%u", cards[0].minor_number);
	s.gpu = open_device(s.path);
	REQUIRE(!ESCAPE(s.gpu, NV_ESC_REGISTER_FD, s.control));
	REQUIRE(!alloc(&s, 0, &handle, NV01_ROOT_CLIENT, NULL));
	s.client = handle;

	NV0000_CTRL_GPU_GET_ID_INFO_V2_PARAMS info = { .gpuId = s.id };
	REQUIRE(!control(&s, s.client, NV0000_CTRL_CMD_GPU_GET_ID_INFO_V2, &info, sizeof(info)));
	NV0080_ALLOC_PARAMETERS device = { .deviceId = info.deviceInstance, .hClientShare = s.client };
	REQUIRE(!alloc(&s, s.client, &s.device, NV01_DEVICE_0, &device));
	REQUIRE(!alloc(&s, s.device, &s.subdevice, NV20_SUBDEVICE_0, NULL));
	return s;
}

void end(struct session *s)
{
	REQUIRE(!close(s->gpu) && !close(s->control));
}

NvU32 gpu_page(struct session *s)
{
	NV_MEMORY_ALLOCATION_PARAMS parameters = { .size = 1 };
	NvU32 handle = 0;

	REQUIRE(!alloc(s, s->device, &handle, NV01_MEMORY_LOCAL_USER, &parameters));
	REQUIRE(parameters.size == PAGE);
	return handle;
}

/* As the libraries do it: on a new file, which has had no ioctl of its own. */
char *map(struct session *s, NvU32 memory)
{
	nv_ioctl_nvos33_parameters_with_fd request = {
		.params = { .hClient = s->client, .hDevice = s->device, .hMemory = memory, .length = PAGE },
		.fd = open_device(s->path),
	};

	REQUIRE(!ESCAPE(s->control, NV_ESC_RM_MAP_MEMORY, request) && !request.params.status);
	char *page = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, request.fd, 0);
	REQUIRE(page != MAP_FAILED && fcntl(request.fd, F_GETFD) == FD_CLOEXEC && !close(request.fd));
	return page;
}

char *map_managed_page(int uvm)
{
	char *place = mmap(NULL, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	/* The driver wants the address as the offset. */
	REQUIRE(mmap(place, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, uvm, (off_t)place) == place);
	return place;
}

int pin(struct session *s, void *page, NvU32 *handle)
{
	nv_ioctl_nvos02_parameters_with_fd request = {
		.params = { .hRoot = s->client, .hObjectParent = s->device, .pMemory = page,
			    .hClass = NV01_MEMORY_SYSTEM_OS_DESCRIPTOR, .limit = PAGE - 1 },
		.fd = -1,
	};

	if (ESCAPE(s->gpu, NV_ESC_RM_ALLOC_MEMORY, request))
		return -errno;
	*handle = request.params.hObjectNew;
	return request.params.status;
}

int export_page(struct session *s, NvU32 client, NvU32 memory, NvU32 index, NvU32 total, int *fd)
{
	nv_ioctl_rm_api_version_t version = { .cmd = NV_RM_API_VERSION_CMD_QUERY };
	struct dma_buf_570 new = { .fd = *fd, .hClient = client, .totalObjects = total, .numObjects = 1,
				   .index = index, .totalSize = total * PAGE, .handles = { memory },
				   .sizes = { PAGE } };
	nv_ioctl_export_to_dma_buf_fd_t old = {};

	REQUIRE(!ESCAPE(s->control, NV_ESC_CHECK_VERSION_STR, version));
	bool is_new = atoi(version.versionString) >= 570;
	COPY_DMA_BUF_REQUEST(&old, &new);
	if (is_new ? ESCAPE(s->gpu, NV_ESC_EXPORT_TO_DMABUF_FD, new) :
		     ESCAPE(s->gpu, NV_ESC_EXPORT_TO_DMABUF_FD, old))
		return -errno;
	*fd = is_new ? new.fd : old.fd;
	return is_new ? new.status : old.status;
}

long gauge(const char *name)
{
	FILE *journal = fopen(JOURNAL, "r");
	char line[64];
	long value = 0;

	REQUIRE(journal);
	while (fgets(line, sizeof(line), journal))
		if (!strncmp(line, name, strlen(name)) && line[strlen(name)] == ':')
			value = atol(line + strlen(name) + 1);
	fclose(journal);
	return value;
}

void order(const char *text)
{
	int fd = open_device(JOURNAL);

	REQUIRE(write(fd, text, strlen(text)) > 0 && !close(fd));
}

void await_file(const char *path)
{
	while (access(path, F_OK))
		usleep(10000);
}
