/* Requests that hold a descriptor: NV_ESC_REGISTER_FD, OS events and multicast's proof of a GPU. */
#include "probe.h"

#include <poll.h>

#include <class/cl0005.h>
#include <ctrl/ctrl00fd.h>

static void register_fd(int on, int fd, const char *label)
{
	nv_ioctl_register_fd_t request = { fd };
	int answer = ERRNO(ESCAPE(on, NV_ESC_REGISTER_FD, request));

	REQUIRE(request.ctl_fd == fd);
	report(answer, "%s", label);
}

static void register_files(void)
{
	struct client own = new_client(0), second = { open_control(), own.handle };

	topic = "REGISTER_FD";
	for_each(bad, bad_fds)
		register_fd(second.fd, bad->fd, bad->name);
	register_fd(second.fd, open_uvm(), "nvidia-uvm");
	register_fd(second.fd, second.fd, "itself");
	register_fd(second.fd, own.fd, "a control file");
	register_fd(second.fd, own.fd, "twice");
	register_fd(open_control(), second.fd, "a file that is registered");
	report(ping(second), "the first file's client on the second");
	report(alloc_root(second.fd, 0xc1d0e020), "a new client on the second");
	report(ping((struct client){ own.fd, 0xc1d0e020 }), "that client on the first");
	REQUIRE(!close(own.fd));
	report(ping(second), "the first file's client once that is closed");
	REQUIRE(!close(second.fd));
	report(alloc_root(open_control(), 0xc1d0e020), "the handle once both are closed");
}

static int alloc_event(struct client client, NvU32 key)
{
	NV0005_ALLOC_PARAMETERS event = { client.handle, client.handle, NV01_EVENT_OS_EVENT, 0, (NvP64)(NvU64)key };

	return rm_alloc(client, client.handle, &(NvU32){ 0 }, NV01_EVENT_OS_EVENT, &event);
}

static void use_os_events(void)
{
	struct client own = new_client(0xc1d0e021);
	struct pollfd file = { open_control(), POLLIN };
	NvUnixEvent event;
	NVOS41_PARAMETERS data = { .pEvent = &event };

	topic = "OS event";
	for_each(bad, bad_fds)
		report(os_event(file.fd, NV_ESC_ALLOC_OS_EVENT, own.handle, bad->fd), "%s as its key", bad->name);
	report(os_event(file.fd, NV_ESC_ALLOC_OS_EVENT, own.handle, file.fd), "alloc");
	report(os_event(own.fd, NV_ESC_ALLOC_OS_EVENT, own.handle, file.fd), "alloc twice");
	report(os_event(own.fd, NV_ESC_ALLOC_OS_EVENT, UNUSED_CLIENT, file.fd), "alloc for no client");
	report(alloc_event(own, file.fd), "an event object");
	report(alloc_event(own, CLOSED_FD + 1), "an event object with an unknown key");
	field("%d ready", poll(&file, 1, 0));
	report(STATUS(file.fd, NV_ESC_RM_GET_EVENT_DATA, data, status), "data before any event");
	report(os_event(own.fd, NV_ESC_FREE_OS_EVENT, own.handle, CLOSED_FD), "free on another file");
	report(os_event(own.fd, NV_ESC_FREE_OS_EVENT, own.handle, CLOSED_FD), "free twice");
	REQUIRE(!close(file.fd));
	report(os_event(own.fd, NV_ESC_ALLOC_OS_EVENT, own.handle, file.fd), "its key once its file is closed");
	REQUIRE(!rm_free(own, own.handle) && !alloc_root(own.fd, own.handle));
	report(os_event(own.fd, NV_ESC_ALLOC_OS_EVENT, own.handle, file.fd), "its key once its client is freed");
	int carrier = open_control();
	REQUIRE(!os_event(carrier, NV_ESC_ALLOC_OS_EVENT, own.handle, CLOSED_FD) && !close(own.fd));
	own = new_client(own.handle);
	report(os_event(own.fd, NV_ESC_ALLOC_OS_EVENT, own.handle, CLOSED_FD), "its key once its client's file is closed");
}

static void attach_gpu(struct client client, int fd, const char *label)
{
	NV00FD_CTRL_ATTACH_GPU_PARAMS parameters = { .devDescriptor = fd };

	report(CONTROL(client, OBJECT, NV00FD_CTRL_CMD_ATTACH_GPU, parameters), "%s", label);
}

void probe_descriptors(void)
{
	register_files();
	use_os_events();

	struct client own = new_client(0);
	topic = "multicast ATTACH_GPU";
	for_each(bad, bad_fds)
		attach_gpu(own, bad->fd, bad->name);
	attach_gpu(own, own.fd, "a control file");
}
