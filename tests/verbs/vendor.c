// usage: vendor mlx5|efa
//
// Has the vendor's real library do what NCCL asks of it, and prints each step's result.
//
// There is no such NIC. Each request still goes through the preload and the filter to soft-RoCE,
// whose kernel answers EINVAL because the header names another driver. Only then does this program
// make up the least answer that lets the library go on. A denial reaches the library as it is.
#include "../suites/guest/request.h"

#include <dlfcn.h>
#include <infiniband/efadv.h>
#include <infiniband/mlx5dv.h>
#include <rdma/efa-abi.h>
#include <rdma/mlx5-abi.h>
#include <rdma/mlx5_user_ioctl_cmds.h>
#include <stdarg.h>
#include <sys/stat.h>

enum { BIG = 1024 };
static int is_mlx5;

static struct ib_uverbs_attr *find(struct ib_uverbs_ioctl_hdr *request, uint16_t id) {
    for (int i = 0; i < request->num_attrs; i++)
        if (request->attrs[i].attr_id == id) return &request->attrs[i];
    return NULL;
}

static void put(struct ib_uverbs_attr *output, const void *bytes, size_t size) {
    if (!output) return;
    memset((void *)output->data, 0, output->len);
    memcpy((void *)output->data, bytes, size < output->len ? size : output->len);
}

#define ANSWER(id, type, ...) put(find(request, id), &(type){__VA_ARGS__}, sizeof(type))

static void answer_context(struct ib_uverbs_ioctl_hdr *request, uint16_t id) {
    ANSWER(UVERBS_ATTR_GET_CONTEXT_NUM_COMP_VECTORS, uint32_t, 1);
    ANSWER(UVERBS_ATTR_GET_CONTEXT_CORE_SUPPORT, uint64_t, 1);
    if (is_mlx5)
        ANSWER(id, struct mlx5_ib_alloc_ucontext_resp, .qp_tab_size = BIG, .bf_reg_size = 512, .cache_line_size = 64,
               .max_sq_desc_sz = BIG, .max_rq_desc_sz = 512, .max_send_wqebb = BIG, .max_recv_wr = BIG, .num_ports = 1,
               .cqe_version = 1, .log_uar_size = 12, .num_uars_per_page = 1,
               .comp_mask = MLX5_IB_ALLOC_UCONTEXT_RESP_MASK_ECE);
    else
        ANSWER(id, struct efa_ibv_alloc_ucontext_resp, .sub_cqs_per_cq = 2, .inline_buf_size = 32,
               .max_llq_size = 64 * BIG, .max_tx_batch = 16, .min_sq_wr = 16,
               .cmds_supp_udata_mask = EFA_USER_CMDS_SUPP_UDATA_QUERY_DEVICE | EFA_USER_CMDS_SUPP_UDATA_CREATE_AH);
}

static void answer_queue(struct ib_uverbs_ioctl_hdr *request) {
    if (!is_mlx5) ANSWER(UVERBS_ATTR_UHW_OUT, struct efa_ibv_create_qp_resp, .rq_mmap_size = PAGE);
}

static int answer_command(struct ib_uverbs_ioctl_hdr *request) {
    ANSWER(UVERBS_ATTR_CORE_OUT, uint32_t, 0);
    switch (find(request, UVERBS_ATTR_WRITE_CMD)->data) {
    case IB_USER_VERBS_CMD_QUERY_DEVICE:
        // How libibverbs learns that commands may come by ioctl.
        if (!find(request, UVERBS_ATTR_CORE_OUT)) return errno = ENOSPC, -1;
        break;
    case IB_USER_VERBS_CMD_FLAG_EXTENDED | IB_USER_VERBS_EX_CMD_QUERY_DEVICE:
        ANSWER(UVERBS_ATTR_CORE_OUT, struct ib_uverbs_ex_query_device_resp, .base.max_qp = BIG, .base.phys_port_cnt = 1,
               .response_length = sizeof(struct ib_uverbs_ex_query_device_resp));
        if (!is_mlx5)
            ANSWER(UVERBS_ATTR_UHW_OUT, struct efa_ibv_ex_query_device_resp, .max_sq_wr = BIG, .max_rq_wr = BIG,
                   .max_sq_sge = 2, .max_rq_sge = 2);
        break;
    case IB_USER_VERBS_CMD_CREATE_QP:
    case IB_USER_VERBS_CMD_FLAG_EXTENDED | IB_USER_VERBS_EX_CMD_CREATE_QP:
        answer_queue(request);
    }
    return 0;
}

#define METHOD(object, method) ((object) << 16 | (method))

static int answer(struct ib_uverbs_ioctl_hdr *request) {
    // A vendor's own methods give that id other meanings.
    if (request->method_id < 1 << UVERBS_ID_NS_SHIFT) ANSWER(UVERBS_ATTR_UHW_OUT, uint32_t, 0);
    switch (METHOD(request->object_id, request->method_id)) {
    case METHOD(UVERBS_OBJECT_DEVICE, UVERBS_METHOD_INVOKE_WRITE):
        return answer_command(request);
    case METHOD(UVERBS_OBJECT_DEVICE, UVERBS_METHOD_GET_CONTEXT):
        answer_context(request, UVERBS_ATTR_UHW_OUT);
        break;
    case METHOD(UVERBS_OBJECT_DEVICE, UVERBS_METHOD_QUERY_CONTEXT):
        answer_context(request, MLX5_IB_ATTR_QUERY_CONTEXT_RESP_UCTX);
        break;
    case METHOD(UVERBS_OBJECT_DEVICE, UVERBS_METHOD_QUERY_PORT):
        ANSWER(UVERBS_ATTR_QUERY_PORT_RESP, struct ib_uverbs_query_port_resp, .link_layer = IBV_LINK_LAYER_INFINIBAND);
        break;
    case METHOD(UVERBS_OBJECT_ASYNC_EVENT, UVERBS_METHOD_ASYNC_EVENT_ALLOC):
        find(request, UVERBS_ATTR_ASYNC_EVENT_ALLOC_FD_HANDLE)->data = open("/dev/null", O_RDONLY);
        break;
    case METHOD(UVERBS_OBJECT_CQ, UVERBS_METHOD_CQ_CREATE):
        ANSWER(UVERBS_ATTR_CREATE_CQ_RESP_CQE, uint32_t, 16);
        if (!is_mlx5) ANSWER(UVERBS_ATTR_UHW_OUT, struct efa_ibv_create_cq_resp, .q_mmap_size = PAGE);
        break;
    case METHOD(UVERBS_OBJECT_CQ, UVERBS_METHOD_CQ_DESTROY):
        ANSWER(UVERBS_ATTR_DESTROY_CQ_RESP, uint32_t, 0);
        break;
    case METHOD(UVERBS_OBJECT_QP, UVERBS_METHOD_QP_CREATE):
        ANSWER(UVERBS_ATTR_CREATE_QP_RESP_QP_NUM, uint32_t, 1);
        answer_queue(request);
        break;
    case METHOD(UVERBS_OBJECT_QP, UVERBS_METHOD_QP_DESTROY):
        ANSWER(UVERBS_ATTR_DESTROY_QP_RESP, uint32_t, 0);
        break;
    case METHOD(MLX5_IB_OBJECT_UAR, MLX5_IB_METHOD_UAR_OBJ_ALLOC):
        ANSWER(MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_OFFSET, uint64_t, 0);
        ANSWER(MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_LENGTH, uint32_t, PAGE);
    }
    return 0;
}

int ioctl(int fd, unsigned long number, ...) {
    va_list rest;
    va_start(rest, number);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    int (*preloads)(int, unsigned long, void *) = dlsym(RTLD_NEXT, "ioctl");
    int result = preloads(fd, number, argument);
    return number == RDMA_VERBS_IOCTL && result < 0 && errno == EINVAL ? answer(argument) : result;
}

// The NIC's rings and doorbells are plain memory.
void *mmap(void *address, size_t size, int protection, int flags, int fd, off_t offset) {
    struct stat file;
    if (fstat(fd, &file) == 0 && S_ISCHR(file.st_mode)) flags |= MAP_ANONYMOUS, fd = -1, offset = 0;
    return (void *)syscall(SYS_mmap, address, size, (long)protection, (long)flags, (long)fd, offset);
}

static void *made(const char *what, void *object) {
    report(what, object ? 0 : -1);
    return object;
}

static void done(const char *what, int error) { report(what, (errno = error) ? -1 : 0); }

static int connect_queue(struct ibv_qp *queue) {
    struct ibv_qp_attr to = {.port_num = 1, .path_mtu = IBV_MTU_4096, .ah_attr.port_num = 1};
    const int connected[] = {
        IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
        IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
        IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC};
    const int datagram[] = {IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY, 0, IBV_QP_SQ_PSN};
    int error = 0;
    for (int step = 0; step < 3 && !error; step++) {
        to.qp_state = IBV_QPS_INIT + step;
        error = ibv_modify_qp(queue, &to, IBV_QP_STATE | (is_mlx5 ? connected : datagram)[step]);
    }
    return error;
}

int main(int argc, char **argv) {
    MUST(argc == 2);
    is_mlx5 = !strcmp(argv[1], "mlx5");
    struct ibv_device **devices = ibv_get_device_list(NULL);
    MUST(devices && *devices);
    struct ibv_context *context = made("open", ibv_open_device(*devices));
    MUST(context);
    done("query", ibv_query_device(context, &(struct ibv_device_attr){0}) ?:
                  ibv_query_port(context, 1, &(struct ibv_port_attr){0}) ?:
                  ibv_query_gid_ex(context, 1, 0, &(struct ibv_gid_entry){0}, 0));
    struct ibv_pd *pd = made("protection domain", ibv_alloc_pd(context));
    if (!pd) return 0;

    static char memory[PAGE];
    int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_RELAXED_ORDERING;
    struct ibv_mr *region = made("register", ibv_reg_mr_iova2(pd, memory, PAGE, (uintptr_t)memory, access));
    made("register a dma-buf", ibv_reg_dmabuf_mr(pd, 0, PAGE, 0, STDIN_FILENO, access));
    struct ibv_cq *cq = made("completion queue", ibv_create_cq(context, 16, NULL, NULL, 0));
    MUST(region && cq);

    struct ibv_qp_init_attr_ex wanted = {.send_cq = cq, .recv_cq = cq, .cap = {16, 16, 1, 1, 0}, .pd = pd,
                                         .qp_type = is_mlx5 ? IBV_QPT_RC : IBV_QPT_DRIVER,
                                         .comp_mask = IBV_QP_INIT_ATTR_PD};
    struct efadv_qp_init_attr srd = {.driver_qp_type = EFADV_QP_DRIVER_TYPE_SRD};
    struct ibv_qp *queue = made("queue", is_mlx5 ? ibv_create_qp_ex(context, &wanted)
                                                 : efadv_create_qp_ex(context, &wanted, &srd, sizeof srd));
    MUST(queue);
    done("connect", connect_queue(queue));
    made("address", ibv_create_ah(pd, &(struct ibv_ah_attr){.port_num = 1, .is_global = 1}));
    wanted.qp_type = IBV_QPT_UD;
    struct ibv_qp *datagrams = made("datagram queue", ibv_create_qp_ex(context, &wanted));
    MUST(datagrams);
    done("free", ibv_destroy_qp(datagrams) ?: ibv_destroy_qp(queue) ?: ibv_destroy_cq(cq) ?: ibv_dereg_mr(region));
    if (!is_mlx5) return 0;

    struct ibv_context *imported = made("import", ibv_import_device(dup(context->cmd_fd)));
    MUST(imported);
    wanted.pd = ibv_import_pd(imported, pd->handle);
    wanted.send_cq = wanted.recv_cq = ibv_create_cq(imported, 16, NULL, NULL, 0);
    wanted.qp_type = IBV_QPT_RC;
    made("its queue", ibv_create_qp_ex(imported, &wanted));
    wanted.qp_type = IBV_QPT_RAW_PACKET;
    made("raw packet queue", ibv_create_qp_ex(imported, &wanted));
    made("DEVX context", mlx5dv_open_device(*devices, &(struct mlx5dv_context_attr){.flags = MLX5DV_CONTEXT_FLAGS_DEVX}));
    done("DEVX command", mlx5dv_devx_general_cmd(context, memory, 16, memory, 16));
    return 0;
}
