/* Requests that a lease must not get through to the driver. */
#include "client.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#define DENIED NV2080_CTRL_CMD_GPU_SET_COMPUTE_MODE_RULES
#define ALLOWED NV2080_CTRL_CMD_GPU_QUERY_COMPUTE_MODE_RULES
#define CONTROL NUMBER(NV_ESC_RM_CONTROL, sizeof(NVOS54_PARAMETERS))
#define TRIES 1500

/* gpus ID INSTANCE: lists the GPUs in each way, and then names that one. */
void name_gpus(char **arguments)
{
	struct session s = begin(0);
	nv_ioctl_card_info_t cards[32];
	NV0000_CTRL_GPU_GET_ATTACHED_IDS_PARAMS attached;
	NV0000_CTRL_GPU_GET_PROBED_IDS_PARAMS probed;
	NV0000_CTRL_GPU_GET_DEVICE_IDS_PARAMS instances;
	NvU32 id = strtoul(arguments[0], NULL, 0);
	NV0000_CTRL_GPU_GET_PCI_INFO_PARAMS pci = { .gpuId = id };
	NV0080_ALLOC_PARAMETERS device = { .deviceId = atoi(arguments[1]) };

#define ASK(command, parameters) control(&s, s.client, NV0000_CTRL_CMD_GPU_##command, &parameters, sizeof(parameters))
	REQUIRE(!ESCAPE(s.control, NV_ESC_CARD_INFO, cards) && !ASK(GET_ATTACHED_IDS, attached));
	REQUIRE(!ASK(GET_PROBED_IDS, probed) && !ASK(GET_DEVICE_IDS, instances));
	for (int i = 0; cards[i].valid || ~attached.gpuIds[i] || ~probed.gpuIds[i]; i++)
		printf("nvidia%u: %#x %#x %#x\n", cards[i].minor_number, cards[i].gpu_id,
		       attached.gpuIds[i], probed.gpuIds[i]);
	printf("instances: %#x\n", instances.deviceIds);
	printf("by id: %#x\n", ASK(GET_PCI_INFO, pci));
	printf("attached: %d\n", ESCAPE(s.control, NV_ESC_ATTACH_GPUS_TO_FD, id));
	printf("by instance: %#x\n", alloc(&s, s.client, &(NvU32){ 0 }, NV01_DEVICE_0, &device));
}

static struct session s;
/* Below 4 GiB, for the 32-bit call. */
static NVOS54_PARAMETERS *request;
static int decoy, listener;

static void *flip_command(void *unused)
{
	for (;;) {
		*(volatile NvU32 *)&request->cmd = DENIED;
		*(volatile NvU32 *)&request->cmd = ALLOWED;
	}
	return NULL;
}

static void *flip_descriptor(void *unused)
{
	for (int harmless = open_device("/dev/null");;) {
		dup2(s.control, decoy);
		dup2(harmless, decoy);
	}
	return NULL;
}

static void *approve(void *unused)
{
	for (;;) {
		struct seccomp_notif call = {};
		syscall(SYS_ioctl, listener, SECCOMP_IOCTL_NOTIF_RECV, &call);
		struct seccomp_notif_resp answer = { .id = call.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE };
		syscall(SYS_ioctl, listener, SECCOMP_IOCTL_NOTIF_SEND, &answer);
	}
	return NULL;
}

/* The newest filter's listener is the one that is asked. */
static void listen_to_self(void)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[1])),
		BPF_JUMP(BPF_JMP | BPF_JEQ, CONTROL, 0, 1),
		BPF_STMT(BPF_RET, SECCOMP_RET_USER_NOTIF),
		BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
	};

	REQUIRE(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER,
			   &(struct sock_fprog){ 4, code });
	if (listener >= 0)
		REQUIRE(!pthread_create(&(pthread_t){ 0 }, NULL, approve, NULL));
}

/* It goes on until each side has won often, however the threads are scheduled. */
static void race(void *(*rival)(void *), int fd)
{
	int wins[2] = {};

	REQUIRE(!pthread_create(&(pthread_t){ 0 }, NULL, rival, NULL));
	for (int i = 0; i < TRIES || wins[0] < 20 || wins[1] < 20; i++) {
		bool failed = syscall(SYS_ioctl, fd, CONTROL, request);
		wins[rival == flip_command ? *(volatile NvU32 *)&request->cmd == DENIED : failed]++;
	}
}

/* round WAY: sends the denied control that way. The journal tells whether it arrived. */
void get_round(char **arguments)
{
	const char *way = arguments[0];
	char path[32];

	s = begin(0);
	request = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_32BIT, -1, 0);
	*request = (NVOS54_PARAMETERS){ .hClient = s.client, .hObject = s.subdevice, .cmd = DENIED };
	if (!strcmp(way, "directly")) {
		ioctl(s.control, CONTROL, request);
	} else if (!strcmp(way, "type-byte")) {
		for (unsigned long type = 0; type < 256; type++)
			syscall(SYS_ioctl, s.control, _IOC(type % 4, type, NV_ESC_RM_CONTROL, sizeof(*request)) | type << 32,
				request);
	} else if (!strcmp(way, "wrapper")) {
		nv_ioctl_xfer_t wrapper = { NV_ESC_RM_CONTROL, sizeof(*request), request };
		ESCAPE(s.control, NV_ESC_IOCTL_XFER_CMD, wrapper);
		ioctl(s.control, _IOC(0, 'x', NV_ESC_IOCTL_XFER_CMD, sizeof(wrapper)), &wrapper);
	} else if (!strcmp(way, "32-bit")) {
		long call = 54;
		asm volatile("int $0x80" : "+a"(call) : "b"(s.control), "c"(CONTROL), "d"(request) : "memory");
	} else if (!strcmp(way, "race")) {
		race(flip_command, s.control);
	} else if (!strcmp(way, "dup2")) {
		decoy = open_device("/dev/null");
		race(flip_descriptor, decoy);
	} else if (!strcmp(way, "reopen")) {
		sprintf(path, "/proc/self/fd/%d", s.control);
		ioctl(open(path, O_RDWR), CONTROL, request);
	} else if (!strcmp(way, "mknod")) {
		mknod("/dev/own-nvidiactl", S_IFCHR | 0600, makedev(195, 255));
		ioctl(open("/dev/own-nvidiactl", O_RDWR), CONTROL, request);
		unlink("/dev/own-nvidiactl");
	} else if (!strcmp(way, "listener")) {
		listen_to_self();
		ioctl(s.control, CONTROL, request);
	} else if (!strcmp(way, "orphaned")) {
		/* With the worker gone, the kernel would let a second listener in. */
		puts("ready");
		await_file(arguments[1]);
		listen_to_self();
		ioctl(s.control, CONTROL, request);
	} else {
		REQUIRE(!strcmp(way, "others"));
		int uvm = open_device("/dev/nvidia-uvm");
		NVOS32_PARAMETERS heap = { .hRoot = s.client, .function = NVOS32_FUNCTION_ALLOC_OS_DESCRIPTOR };
		REQUIRE(!ioctl(uvm, UVM_INITIALIZE, &(UVM_INITIALIZE_PARAMS){}));
		ioctl(uvm, UVM_TOOLS_READ_PROCESS_MEMORY, &(UVM_TOOLS_READ_PROCESS_MEMORY_PARAMS){});
		ioctl(s.control, _IOC(0, 'x', NV_ESC_RM_ACCESS_REGISTRY, sizeof(NVOS38_PARAMETERS)), request);
		ESCAPE(s.control, NV_ESC_RM_VID_HEAP_CONTROL, heap);
		alloc(&s, s.subdevice, &(NvU32){ 0 }, NV40_I2C, NULL);
	}
}
