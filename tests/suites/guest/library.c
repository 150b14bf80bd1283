// Asks libibverbs for what no stock tool does, and prints each result.
#include "request.h"

#include <infiniband/verbs.h>
#include <sys/resource.h>

int main(int argc, char **argv) {
    MUST(argc == 2);
    struct ibv_device **device = ibv_get_device_list(NULL);
    while (strcmp(ibv_get_device_name(*device), "rxe0")) device++;
    struct ibv_context *context = ibv_open_device(*device);
    MUST(context);

    if (!strcmp(argv[1], "import")) {
        report("import", ibv_import_device(dup(context->cmd_fd)) ? 0 : -1);
        return 0;
    }
    const size_t LIMIT = 64 * PAGE;
    MUST(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){LIMIT, LIMIT}) == 0);
    struct ibv_pd *pd = ibv_alloc_pd(context);
    char *memory = mmap(NULL, 2 * LIMIT, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    report("over the limit", ibv_reg_mr(pd, memory, LIMIT + PAGE, IBV_ACCESS_LOCAL_WRITE) ? 0 : -1);
    struct ibv_mr *all = ibv_reg_mr(pd, memory, LIMIT, IBV_ACCESS_LOCAL_WRITE);
    report("up to the limit", all ? 0 : -1);
    report("one more page", ibv_reg_mr(pd, memory + LIMIT, PAGE, IBV_ACCESS_LOCAL_WRITE) ? 0 : -1);
    MUST(all && ibv_dereg_mr(all) == 0);
    report("once the rest is freed", ibv_reg_mr(pd, memory + LIMIT, PAGE, IBV_ACCESS_LOCAL_WRITE) ? 0 : -1);
    return 0;
}
