/* Signals, slow calls and events. */
#include "client.h"

#include <poll.h>
#include <signal.h>
#include <sys/epoll.h>

/* It defines the UUID that means the CPU. */
#include <nvCpuUuid.c>

static volatile sig_atomic_t handled;

static void count_signal(int number)
{
	handled++;
}

/* storm N: makes N forwarded calls and N that run in this thread, while signals rain on it. */
void storm(char **arguments)
{
	struct session s = begin(0);
	void *page = aligned_alloc(PAGE, PAGE);
	pid_t victim = getpid();
	NvU32 handle;

	/* Without SA_RESTART, an interrupted call would fail. */
	REQUIRE(!sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = count_signal }, NULL));
	pid_t rain = fork();
	for (int i = 0; !rain; i++) {
		REQUIRE(!kill(victim, SIGUSR1));
		/* No mask holds this one back. */
		if (i % 2)
			REQUIRE(!kill(victim, SIGSTOP));
		usleep(300);
		REQUIRE(!kill(victim, SIGCONT));
		usleep(300);
	}
	for (int i = 0; i < atoi(arguments[0]); i++) {
		/* It keeps the calls within the storm. */
		for (int before = handled; handled == before;)
			;
		gpu_page(&s);
		REQUIRE(!pin(&s, page, &handle));
	}
	/* It must not end between stopping this process and waking it. */
	pid_t waker = fork();
	if (!waker) {
		kill(rain, SIGKILL);
		while (!kill(victim, SIGCONT) && getppid() == victim)
			usleep(1000);
		_exit(0);
	}
	while (waitpid(rain, NULL, 0) < 0)
		;
	kill(waker, SIGKILL);
}

/* slow [stop]: makes calls while another on the same file is stuck in the driver. */
void hold_up(char **arguments)
{
	struct session s = begin(0);
	char hold[32];
	int status;

	sprintf(hold, "hold %x", SLOW);
	order(hold);
	pid_t child = fork();
	if (!child)
		exit(control(&s, s.subdevice, SLOW, NULL, 0) != 0);
	while (!gauge("held"))
		usleep(1000);
	for (int i = 0; i < 10; i++)
		gpu_page(&s);
	struct session other = begin(0);
	end(&other);
	/* Stopping takes a trapped call back, and the kernel then makes it again. */
	if (arguments[0]) {
		REQUIRE(!kill(child, SIGSTOP) && waitpid(child, &status, WUNTRACED) == child);
		REQUIRE(WIFSTOPPED(status) && !kill(child, SIGCONT));
	}
	printf("held: %ld\n", gauge("held"));
	order("hold 0");
	REQUIRE(waitpid(child, &status, 0) == child && !status);
}

/* terminate: sends SIGTERM to two processes whose calls the driver holds. One has a handler. */
void terminate(char **arguments)
{
	struct session s = begin(0);
	pid_t children[2];
	char hold[32];
	int status;

	sprintf(hold, "hold %x", SLOW);
	order(hold);
	for (int i = 0; i < 2; i++) {
		children[i] = fork();
		if (!children[i]) {
			if (i)
				REQUIRE(!sigaction(SIGTERM, &(struct sigaction){ .sa_handler = count_signal }, NULL));
			exit(control(&s, s.subdevice, SLOW, NULL, 0) != 0 || handled != 1);
		}
	}
	while (gauge("held") < 2)
		usleep(1000);
	REQUIRE(!kill(children[1], SIGTERM) && !kill(children[0], SIGTERM));
	REQUIRE(waitpid(children[0], &status, 0) == children[0] && WTERMSIG(status) == SIGTERM);
	order("hold 0");
	REQUIRE(waitpid(children[1], &status, 0) == children[1] && !status);
}

static int start_uvm(void)
{
	UVM_INITIALIZE_PARAMS request = { .rmStatus = -1 };
	int fd = open_device("/dev/nvidia-uvm");

	REQUIRE(!ioctl(fd, UVM_INITIALIZE, &request) && !request.rmStatus);
	return fd;
}

static void start_migration(void)
{
	UVM_MIGRATE_PARAMS request = { .length = PAGE, .destinationUuid = NV_PROCESSOR_UUID_CPU_DEFAULT };
	long held = gauge("held");

	if (!fork()) {
		int uvm = start_uvm();
		request.base = (NvU64)map_managed_page(uvm);
		exit(ioctl(uvm, UVM_MIGRATE, &request) || request.rmStatus);
	}
	while (gauge("held") == held)
		usleep(1000);
}

/* Starts processes and makes calls of every size, while migrations hold their callers' mmap_lock. */
void hold_up_uvm(char **arguments)
{
	static char large[1 << 20];
	char hold[32];
	int status;

	sprintf(hold, "hold %x", UVM_MIGRATE);
	order(hold);
	for (int i = 0; i < 8; i++)
		start_migration();
	struct session s = begin(0);
	map(&s, gpu_page(&s));
	REQUIRE(!control(&s, s.subdevice, SLOW, large, sizeof(large)));
	end(&s);
	printf("held: %ld\n", gauge("held"));
	order("hold 0");
	while (wait(&status) > 0)
		REQUIRE(!status);
}

void await_event(char **arguments)
{
	struct session s = begin(0);
	struct pollfd file = { .fd = open_device(s.path), .events = POLLIN };
	nv_ioctl_alloc_os_event_t request = { .hClient = s.client, .hDevice = s.device, .fd = file.fd };
	struct epoll_event event = { .events = EPOLLIN };
	int watcher = epoll_create1(0);

	printf("new: %d\n", poll(&file, 1, 0));
	REQUIRE(!ESCAPE(file.fd, NV_ESC_ALLOC_OS_EVENT, request) && !request.Status);
	REQUIRE(!epoll_ctl(watcher, EPOLL_CTL_ADD, file.fd, &event));
	for (int i = 0; i < 2; i++) {
		printf("before: %d\n", epoll_wait(watcher, &event, 1, 0));
		order("event");
		printf("after: %d\n", epoll_wait(watcher, &event, 1, -1));
	}
	long files = gauge("files");
	REQUIRE(!epoll_wait(watcher, &event, 1, 0) && !close(file.fd));
	while (gauge("files") == files)
		usleep(1000);
}
