/* What the containers of a pod try. */
#include "client.h"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/un.h>

void pin_page(char **arguments)
{
	struct session s = begin(0);

	printf("pin: %#x\n", pin(&s, aligned_alloc(PAGE, PAGE), &(NvU32){ 0 }));
}

/* hand give|take SOCKET: one passes its nvidiactl to the other, which tries it. */
void hand_over(char **arguments)
{
	struct sockaddr_un address = { AF_UNIX };
	struct { struct cmsghdr header; int fd; } rights = { { CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS } };
	NvU32 client;
	struct msghdr message = { .msg_iov = &(struct iovec){ &client, sizeof(client) }, .msg_iovlen = 1,
				  .msg_control = &rights, .msg_controllen = sizeof(rights) };
	int link = socket(AF_UNIX, SOCK_DGRAM, 0);
	struct stat file;

	strncpy(address.sun_path, arguments[1], sizeof(address.sun_path) - 1);
	if (!strcmp(arguments[0], "give")) {
		struct session s = begin(0);

		client = s.client;
		rights.fd = s.control;
		await_file(arguments[1]);
		REQUIRE(!connect(link, (void *)&address, sizeof(address)) && sendmsg(link, &message, 0) > 0);
		return;
	}
	REQUIRE(!bind(link, (void *)&address, sizeof(address)) && recvmsg(link, &message, 0) > 0);
	REQUIRE(!syscall(SYS_fstat, rights.fd, &file));
	printf("device %u:%u\n", major(file.st_rdev), minor(file.st_rdev));

	struct session s = { .control = rights.fd, .client = client };
	nv_ioctl_card_info_t cards[32];
	NV0000_CTRL_GPU_GET_PROBED_IDS_PARAMS probed;
	int results[] = {
		ESCAPE(s.control, NV_ESC_CARD_INFO, cards) ? -errno : 0,
		ioctl(s.control, _IOC(0, 'x', NV_ESC_CARD_INFO, sizeof(cards)), cards) ? -errno : 0,
		control(&s, client, NV0000_CTRL_CMD_GPU_GET_PROBED_IDS, &probed, sizeof(probed)),
		alloc(&s, 0, &(NvU32){ 0 }, NV01_ROOT_CLIENT, NULL),
	};
	for (size_t i = 0; i < sizeof(results) / sizeof(*results); i++)
		puts(results[i] < 0 ? strerrorname_np(-results[i]) : "answered");
}
