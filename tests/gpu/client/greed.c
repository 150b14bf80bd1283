/* Clients that take all that they can. */
#include "client.h"

#include <sys/resource.h>

static struct session shared;

/* touch N: writes that often to a mapped page of the GPU's. */
void touch(char **arguments)
{
	struct session s = begin(0);
	volatile char *page = map(&s, gpu_page(&s));

	for (long i = atol(arguments[0]); i > 0; i--)
		page[i % PAGE]++;
}

/* Takes and gives back a little of everything, until it is killed. */
void churn(char **arguments)
{
	void *host = aligned_alloc(PAGE, PAGE);

	for (;;) {
		struct session s = begin(0);

		REQUIRE(!munmap(map(&s, gpu_page(&s)), PAGE) && !pin(&s, host, &(NvU32){ 0 }));
		end(&s);
	}
}

/* hoard PATH...: opens each until that fails, and then keeps them all. */
void hoard(char **arguments)
{
	struct rlimit files;

	REQUIRE(!getrlimit(RLIMIT_NOFILE, &files));
	files.rlim_cur = files.rlim_max;
	REQUIRE(!setrlimit(RLIMIT_NOFILE, &files));
	for (; *arguments; arguments++) {
		int count = 0;

		while (open(*arguments, O_RDONLY) >= 0)
			count++;
		printf("%d opens, then %s\n", count, strerrorname_np(errno));
	}
	puts("holding");
	pause();
}

/* babble N: makes that many requests, each denied for a cause of its own. */
void babble(char **arguments)
{
	struct session s = begin(0);

	for (int i = 0; i < atoi(arguments[0]); i++)
		REQUIRE(control(&s, s.client, 0x7770000 + i, NULL, 0) == NV_ERR_NOT_SUPPORTED);
}

static void *ask_slowly(void *unused)
{
	return (void *)(long)control(&shared, shared.subdevice, SLOW, NULL, 0);
}

/* abandon N FILE: has a child make N slow calls at once, and kills it once FILE exists. */
void abandon(char **arguments)
{
	shared = begin(0);
	pid_t child = fork();
	for (int i = 0; !child && i < atoi(arguments[0]); i++)
		REQUIRE(!pthread_create(&(pthread_t){ 0 }, NULL, ask_slowly, NULL));
	if (!child)
		pause();
	await_file(arguments[1]);
	REQUIRE(!kill(child, SIGKILL) && waitpid(child, NULL, 0) == child);
	puts("abandoned");
	gpu_page(&shared);
	puts("served again");
	pause();
}
