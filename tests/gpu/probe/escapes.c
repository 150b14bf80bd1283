/* How the driver reads an ioctl: its number, its size, its pointer and the wrapper escape. */
#include "probe.h"

#include <nv-ioctl-numa.h>

static NvU32 zeros[PAGE];

/* It goes round the preload, as a hostile program would. */
static int raw(int fd, unsigned long number, void *argument)
{
	return ERRNO(syscall(SYS_ioctl, fd, number, argument));
}

/* Each escape gets a struct of zeros, on a control file. */
static void vary_sizes(void)
{
#define ROW(escape, type) { #escape, NV_ESC_##escape, sizeof(type) }
#define WITH(escape, type, status) { #escape, NV_ESC_##escape, sizeof(type), offsetof(type, status) }
	static const struct {
		const char *name;
		unsigned number, size, status_at;
	} escapes[] = {
		ROW(CARD_INFO, nv_ioctl_card_info_t),
		ROW(ATTACH_GPUS_TO_FD, NvU32),
		ROW(CHECK_VERSION_STR, nv_ioctl_rm_api_version_t),
		ROW(SYS_PARAMS, nv_ioctl_sys_params_t),
		ROW(WAIT_OPEN_COMPLETE, nv_ioctl_wait_open_complete_t),
		ROW(NUMA_INFO, nv_ioctl_numa_info_t),
		WITH(ALLOC_OS_EVENT, nv_ioctl_alloc_os_event_t, Status),
		WITH(FREE_OS_EVENT, nv_ioctl_free_os_event_t, Status),
		WITH(EXPORT_TO_DMABUF_FD, nv_ioctl_export_to_dma_buf_fd_t, status),
		WITH(RM_ALLOC, NVOS21_PARAMETERS, status),
		WITH(RM_FREE, NVOS00_PARAMETERS, status),
		WITH(RM_CONTROL, NVOS54_PARAMETERS, status),
		WITH(RM_DUP_OBJECT, NVOS55_PARAMETERS, status),
		WITH(RM_SHARE, NVOS57_PARAMETERS, status),
		WITH(RM_ALLOC_MEMORY, nv_ioctl_nvos02_parameters_with_fd, params.status),
		WITH(RM_VID_HEAP_CONTROL, NVOS32_PARAMETERS, status),
		WITH(RM_MAP_MEMORY, nv_ioctl_nvos33_parameters_with_fd, params.status),
		WITH(RM_UNMAP_MEMORY, NVOS34_PARAMETERS, status),
		WITH(RM_GET_EVENT_DATA, NVOS41_PARAMETERS, status),
		WITH(RM_UPDATE_DEVICE_MAPPING_INFO, NVOS56_PARAMETERS, status),
	};

	topic = "size";
	for_each(escape, escapes) {
		for (int more = 0; more <= 1; more++) {
			int fd = open_control();
			memset(zeros, 0, sizeof(zeros));
			int answer = raw(fd, NUMBER(escape->number, escape->size + more), zeros);
			if (!answer && escape->status_at)
				answer = zeros[escape->status_at / sizeof(*zeros)];
			report(answer, "%s%s", escape->name, more ? " and a byte" : "");
			REQUIRE(!close(fd));
		}
	}
}

static void check_version(int fd, NvU32 command, const char *text, const char *label)
{
	nv_ioctl_rm_api_version_t request = { command }, own = { NV_RM_API_VERSION_CMD_QUERY };

	REQUIRE(!ESCAPE(fd, NV_ESC_CHECK_VERSION_STR, own));
	strcpy(request.versionString, text ?: own.versionString);
	int answer = ERRNO(ESCAPE(fd, NV_ESC_CHECK_VERSION_STR, request));
	field("reply %u", request.reply);
	field("%s", strcmp(request.versionString, own.versionString) ? request.versionString : "the driver's version");
	report(answer, "%s", label);
}

static void ask_system(int fd)
{
	nv_ioctl_card_info_t cards[32];
	NvU32 id = 0x4300;

	topic = "escape";
	check_version(fd, NV_RM_API_VERSION_CMD_STRICT, NULL, "the driver's own version");
	check_version(fd, NV_RM_API_VERSION_CMD_STRICT, "550.0", "another release");
	check_version(fd, NV_RM_API_VERSION_CMD_RELAXED, "550.0", "another release, relaxed");
	check_version(fd, NV_RM_API_VERSION_CMD_RELAXED, "535.0", "another branch, relaxed");
	memset(cards, 1, sizeof(cards));
	int answer = ERRNO(ESCAPE(fd, NV_ESC_CARD_INFO, cards));
	field("valid %u", cards[0].valid | cards[31].valid);
	report(answer, "the list of cards");
	report(ERRNO(ESCAPE(fd, NV_ESC_ATTACH_GPUS_TO_FD, id)), "attach a GPU that is not there");
	id = 0;
	report(ERRNO(ESCAPE(fd, NV_ESC_ATTACH_GPUS_TO_FD, id)), "attach none");
	report(ERRNO(ESCAPE(fd, NV_ESC_ATTACH_GPUS_TO_FD, id)), "attach twice");
	report(raw(fd, NUMBER(0x20, 16), zeros), "unknown 0x20");
	report(raw(fd, NUMBER(0xf0, 16), zeros), "unknown 0xf0");
	report(ERRNO(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, fd, 0) == MAP_FAILED), "mmap with nothing prepared");
}

static void map_nothing(struct client own)
{
	nv_ioctl_nvos33_parameters_with_fd map = { { own.handle, own.handle, UNUSED_OBJECT, .length = PAGE }, open_control() };
	NVOS34_PARAMETERS unmap = { UNUSED_CLIENT };

	report(STATUS(own.fd, NV_ESC_RM_MAP_MEMORY, map, params.status), "map of no memory");
	report(STATUS(map.fd, NV_ESC_RM_MAP_MEMORY, map, params.status), "map on another file");
	report(STATUS(own.fd, NV_ESC_RM_UNMAP_MEMORY, unmap, status), "unmap in no client");
}

void probe_escapes(void)
{
	struct client own = new_client(0);
	NV0000_CTRL_GPU_GET_ATTACHED_IDS_PARAMS ids;
	NVOS54_PARAMETERS *request = mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	const NVOS54_PARAMETERS fresh = { own.handle, own.handle, NV0000_CTRL_CMD_GPU_GET_ATTACHED_IDS, 0, &ids, sizeof(ids), -1 };
	const unsigned long number = NUMBER(NV_ESC_RM_CONTROL, sizeof(fresh));
	static const unsigned types[] = { 0, 'T', 'x', 0xff };

	vary_sizes();
	ask_system(own.fd);
	map_nothing(own);

	topic = "number";
#define SEND(number, argument) (*request = fresh, raw(own.fd, number, argument) ?: (int)request->status)
	for_each(type, types)
		report(SEND(_IOC(_IOC_READ | _IOC_WRITE, *type, NV_ESC_RM_CONTROL, sizeof(fresh)), request), "type %#x", *type);
	for (unsigned way = 0; way < 3; way++)
		report(SEND(_IOC(way, NV_IOCTL_MAGIC, NV_ESC_RM_CONTROL, sizeof(fresh)), request), "direction %u", way);
	report(SEND(number | 1ul << 40, request), "a bit above the 32nd");

	topic = "wrapper";
	const unsigned long wrapper = NUMBER(NV_ESC_IOCTL_XFER_CMD, sizeof(nv_ioctl_xfer_t));
#define WRAP(escape, size, pointer) SEND(wrapper, (&(nv_ioctl_xfer_t){ escape, size, pointer }))
	report(WRAP(NV_ESC_RM_CONTROL, sizeof(fresh), request), "a control");
	report(WRAP(NV_ESC_RM_CONTROL, sizeof(fresh) + 1, request), "a wrong size");
	report(WRAP(NV_ESC_RM_CONTROL, 1 << 20, request), "a huge size");
	report(WRAP(NV_ESC_RM_CONTROL, sizeof(fresh), BAD_POINTER), "a bad pointer inside");
	report(WRAP(NV_ESC_IOCTL_XFER_CMD, sizeof(nv_ioctl_xfer_t), request), "itself");
	report(SEND(wrapper, BAD_POINTER), "a bad pointer");

	topic = "argument";
	report(SEND(number, NULL), "null");
	report(SEND(number, (void *)-PAGE), "in the kernel");
	REQUIRE(!munmap((char *)request + PAGE, PAGE));
	report(SEND(number, (char *)request + PAGE - 8), "across the end of a mapping");
	REQUIRE(!mprotect(request, PAGE, PROT_READ));
	report(raw(own.fd, number, request), "read-only");
	REQUIRE(!mprotect(request, PAGE, PROT_NONE));
	report(raw(own.fd, number, request), "inaccessible");
}
