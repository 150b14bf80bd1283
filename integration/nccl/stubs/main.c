/* Runs ncclCommInitRank with a process for each node and a thread for each GPU.
 *
 * usage: PROGRAM GPU_FILE NODES SECONDS, in the directory for the logs. It needs a network
 * namespace of its own. The exit statuses are known to outcome.rs. */
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "gpus.h"

enum { INIT_FAILED = 10, CRASHED = 11, TOO_OLD = 12, TIMED_OUT = 13, NO_SETUP = 14 };

struct id { char bytes[128]; };
int ncclGetVersion(int *version);
int ncclGetUniqueId(struct id *id);
int ncclCommInitRank(void **communicator, int ranks, struct id id, int rank);
int cudaSetDevice(int device);

static struct {
	pthread_barrier_t all_nodes;
	struct id id;
} *shared;
static int nodes, node;

static void fail(const char *what)
{
	perror(what);
	_exit(NO_SETUP);
}

static void *run_rank(void *gpu)
{
	int device = (struct gpu *)gpu - gpus;
	void *communicator;
	cudaSetDevice(device);
	if (ncclCommInitRank(&communicator, nodes * gpu_count, shared->id, node * gpu_count + device))
		_exit(INIT_FAILED);
	return NULL;
}

static void run_node(void)
{
	char name[32];
	snprintf(name, sizeof name, "node%d", node);
	setenv("NCCL_HOSTID", name, 1);
	snprintf(name, sizeof name, "node%d.log", node);
	setenv("NCCL_DEBUG_FILE", name, 1);
	/* NCCL prints its version here. */
	if (!freopen("/dev/null", "w", stdout))
		fail("/dev/null");
	if (node == 0 && ncclGetUniqueId(&shared->id))
		_exit(INIT_FAILED);
	pthread_barrier_wait(&shared->all_nodes);

	pthread_t threads[MAX_GPUS];
	for (int device = 0; device < gpu_count; device++)
		if (pthread_create(&threads[device], NULL, run_rank, &gpus[device]))
			fail("cannot start a rank");
	for (int device = 0; device < gpu_count; device++)
		pthread_join(threads[device], NULL);
	/* A node that left early would fail the others. */
	pthread_barrier_wait(&shared->all_nodes);
	_exit(0);
}

static void time_out(int signal) { (void)signal; _exit(TIMED_OUT); }

int main(int count, char **arguments)
{
	int version = 0;
	if (count != 4 || read_gpus(arguments[1]))
		fail("cannot read the GPUs");
	/* Earlier ones connect every channel during init. */
	if (ncclGetVersion(&version) || version < 22200)
		return TOO_OLD;
	nodes = atoi(arguments[2]);

	struct rlimit files;
	if (!getrlimit(RLIMIT_NOFILE, &files)) {
		files.rlim_cur = files.rlim_max;
		setrlimit(RLIMIT_NOFILE, &files);
	}
	setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 });
	shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (shared == MAP_FAILED)
		fail("mmap");
	pthread_barrierattr_t attributes;
	pthread_barrierattr_init(&attributes);
	pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
	pthread_barrier_init(&shared->all_nodes, &attributes, nodes);

	for (node = 0; node < nodes; node++) {
		pid_t child = fork();
		if (child < 0)
			fail("cannot start a node");
		if (child == 0)
			run_node();
	}
	signal(SIGALRM, time_out);
	alarm(atoi(arguments[3]));
	/* sysfsd ends the nodes that are left. */
	for (int status; wait(&status) > 0;)
		if (status)
			return WIFEXITED(status) ? WEXITSTATUS(status) : CRASHED;
	return 0;
}
