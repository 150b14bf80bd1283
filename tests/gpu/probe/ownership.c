/* Another process's clients. The driver guards only some of its requests, and a worker all. */
#include "probe.h"

#include <limits.h>

#define RIVALS_KEY 7

static void signal_step(const char *directory, const char *step, bool is_ours)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s", directory, step);
	if (is_ours)
		REQUIRE(!close(creat(path, 0600)));
	while (access(path, F_OK))
		usleep(10000);
}

/* Each has an object that anyone may duplicate, and an OS event. */
static void hold(NvU32 handle)
{
	struct client client = new_client(handle);

	REQUIRE(!rm_share(client, OBJECT));
	REQUIRE(!os_event(client.fd, NV_ESC_ALLOC_OS_EVENT, handle, RIVALS_KEY));
}

void play_rival(const char *directory)
{
	hold(RIVALS_CLIENT);
	signal_step(directory, "released", false);
	hold(FREED_CLIENT);
	hold(CLOSED_CLIENT);
	signal_step(directory, "taken", true);
	signal_step(directory, "done", false);
}

void probe_ownership(const char *directory)
{
	static const struct {
		const char *name;
		NvU32 handle;
	} others[] = {
		{ "rival's client", RIVALS_CLIENT },
		{ "freed and retaken client", FREED_CLIENT },
		{ "closed and retaken client", CLOSED_CLIENT },
	};
	struct client freed = new_client(FREED_CLIENT), closed = new_client(CLOSED_CLIENT), own = new_client(0);

	REQUIRE(!rm_free(freed, freed.handle) && !close(closed.fd));
	/* The closed descriptor's number now leads to another control file. */
	REQUIRE(open_control() == closed.fd);
	signal_step(directory, "released", true);
	signal_step(directory, "taken", false);
	for_each(other, others) {
		struct client named = { freed.fd, other->handle };
		topic = other->name;
		report(ping(named), "control");
		report(alloc_multicast(named, named.handle, OBJECT + 1), "alloc");
		report(rm_free(named, named.handle), "free");
		report(alloc_root(named.fd, named.handle), "its handle");
		report(rm_dup(own, 0, named.handle, OBJECT), "dup of its shared object");
		report(os_event(own.fd, NV_ESC_ALLOC_OS_EVENT, named.handle, RIVALS_KEY + 1), "a new OS event");
		report(os_event(own.fd, NV_ESC_FREE_OS_EVENT, named.handle, RIVALS_KEY), "free of its OS event");
	}
	signal_step(directory, "done", true);
}
