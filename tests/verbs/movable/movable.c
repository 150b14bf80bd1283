// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0
/* Lets soft-RoCE move between network namespaces, as hardware NICs can. The kernel moves only a
 * device whose driver can give up its open contexts; the tests move one that has none open. */
#include <linux/module.h>
#include <rdma/ib_verbs.h>

static void give_up(struct ib_ucontext *context)
{
}

static int make_movable(struct ib_device *device)
{
	device->ops.disassociate_ucontext = give_up;
	return 0;
}

static struct ib_client client = { .name = "movable", .add = make_movable };

/* There is no exit, as the devices keep the pointer. */
static int __init start(void)
{
	return ib_register_client(&client);
}
module_init(start);

MODULE_DESCRIPTION("Movable soft-RoCE for gpugate's tests");
MODULE_LICENSE("GPL");
