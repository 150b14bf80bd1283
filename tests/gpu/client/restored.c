/* A job to checkpoint. It remembers its devices, and uses them again each time that it is told to. */
#include "client.h"

#include <infiniband/verbs.h>
#include <signal.h>

#define MAX_GPUS 8

struct gpu {
	char path[32];
	NvU32 instance;
};

static struct gpu gpus[MAX_GPUS];
static int gpu_count;
static struct ibv_device *nic;
static pthread_barrier_t start, done;

static struct session open_client(void)
{
	struct session s = { .control = open_device("/dev/nvidiactl") };
	NvU32 client = 0;

	REQUIRE(!alloc(&s, 0, &client, NV01_ROOT_CLIENT, NULL));
	s.client = client;
	return s;
}

static void remember(void)
{
	struct session s = open_client();
	nv_ioctl_card_info_t cards[32];

	REQUIRE(!ESCAPE(s.control, NV_ESC_CARD_INFO, cards));
	for (; gpu_count < MAX_GPUS && cards[gpu_count].valid; gpu_count++) {
		NV0000_CTRL_GPU_GET_ID_INFO_V2_PARAMS info = { .gpuId = cards[gpu_count].gpu_id };

		REQUIRE(!control(&s, s.client, NV0000_CTRL_CMD_GPU_GET_ID_INFO_V2, &info, sizeof(info)));
		sprintf(gpus[gpu_count].path, "/dev/nvidia%u", cards[gpu_count].minor_number);
		gpus[gpu_count].instance = info.deviceInstance;
	}
	REQUIRE(!close(s.control));
	struct ibv_device **list = ibv_get_device_list(NULL);
	REQUIRE(list && (nic = list[0]));
}

static void use_gpu(const struct gpu *gpu)
{
	struct session s = open_client();
	NV0080_ALLOC_PARAMETERS device = { .deviceId = gpu->instance, .hClientShare = s.client };
	NV2080_CTRL_GPU_GET_GID_INFO_PARAMS uuid = {};
	NV2080_CTRL_GPU_EXEC_REG_OPS_PARAMS registers = {};

	strcpy(s.path, gpu->path);
	s.gpu = open_device(s.path);
	REQUIRE(!ESCAPE(s.gpu, NV_ESC_REGISTER_FD, s.control));
	REQUIRE(!alloc(&s, s.client, &s.device, NV01_DEVICE_0, &device) && device.deviceId == gpu->instance);
	REQUIRE(!alloc(&s, s.device, &s.subdevice, NV20_SUBDEVICE_0, NULL));
	REQUIRE(!control(&s, s.subdevice, NV2080_CTRL_CMD_GPU_GET_GID_INFO, &uuid, sizeof(uuid)));
	char *page = map(&s, gpu_page(&s));
	strcpy(page, "mapped");
	printf("%s: %.12s, %s, registers %#x\n", gpu->path, uuid.data, page,
	       control(&s, s.subdevice, NV2080_CTRL_CMD_GPU_EXEC_REG_OPS, &registers, sizeof(registers)));
	REQUIRE(!munmap(page, PAGE));
	end(&s);
}

static void use_nic(const char *who)
{
	static char memory[PAGE];
	struct ibv_context *context = ibv_open_device(nic);
	union ibv_gid gid;

	REQUIRE(context && !ibv_query_gid(context, 1, 1, &gid));
	struct ibv_pd *domain = ibv_alloc_pd(context);
	struct ibv_cq *queue = ibv_create_cq(context, 1, NULL, NULL, 0);
	REQUIRE(domain && queue);
	struct ibv_mr *region = ibv_reg_mr(domain, memory, sizeof(memory), IBV_ACCESS_LOCAL_WRITE);
	struct ibv_qp_init_attr raw = { .send_cq = queue, .recv_cq = queue, .qp_type = IBV_QPT_RAW_PACKET };
	REQUIRE(region && !ibv_create_qp(domain, &raw));
	printf("%s, %s: network %d, registered, raw queue %s\n", nic->dev_name, who, gid.raw[12], strerrorname_np(errno));
	REQUIRE(!ibv_dereg_mr(region) && !ibv_destroy_cq(queue) && !ibv_dealloc_pd(domain));
	REQUIRE(!ibv_close_device(context));
}

static void *serve_gpu(void *gpu)
{
	static pthread_mutex_t one_at_a_time = PTHREAD_MUTEX_INITIALIZER;

	for (;;) {
		pthread_barrier_wait(&start);
		pthread_mutex_lock(&one_at_a_time);
		use_gpu(gpu);
		pthread_mutex_unlock(&one_at_a_time);
		pthread_barrier_wait(&done);
	}
	return NULL;
}

/* A thread for each GPU and a child process take a round at each SIGUSR1. SIGTERM ends it with 42. */
void be_restored(char **arguments)
{
	int orders[2], answers[2], signal;
	pthread_t thread;
	sigset_t signals;
	char byte = 0;

	sigemptyset(&signals);
	sigaddset(&signals, SIGUSR1);
	sigaddset(&signals, SIGTERM);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	remember();
	REQUIRE(!pipe(orders) && !pipe(answers));
	if (!fork()) {
		while (read(orders[0], &byte, 1) == 1) {
			use_nic("child");
			REQUIRE(write(answers[1], &byte, 1) == 1);
		}
		exit(1);
	}
	pthread_barrier_init(&start, NULL, gpu_count + 1);
	pthread_barrier_init(&done, NULL, gpu_count + 1);
	for (int i = 0; i < gpu_count; i++)
		REQUIRE(!pthread_create(&thread, NULL, serve_gpu, &gpus[i]));

	for (int round = 1;; round++) {
		pthread_barrier_wait(&start);
		pthread_barrier_wait(&done);
		use_nic("parent");
		REQUIRE(write(orders[1], &byte, 1) == 1 && read(answers[0], &byte, 1) == 1);
		printf("round %d is over\n", round);
		REQUIRE(!sigwait(&signals, &signal));
		if (signal == SIGTERM)
			exit(42);
	}
}
