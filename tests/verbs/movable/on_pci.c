// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0
/* Moves each new soft-RoCE device below its netdev's PCI function, where a hardware NIC's is. It
 * then has a switch and a NUMA node. */
#include <linux/kprobes.h>
#include <linux/module.h>
#include <linux/netdevice.h>
#include <rdma/ib_verbs.h>

static int set_parent(struct kprobe *probe, struct pt_regs *registers)
{
	struct ib_device *device = (void *)regs_get_kernel_argument(registers, 0);
	struct net_device *netdev = device->port_data ? rcu_dereference_raw(device->port_data[1].netdev) : NULL;

	if (netdev && !device->dev.parent)
		device->dev.parent = netdev->dev.parent;
	return 0;
}

static struct kprobe probe = { .symbol_name = "ib_register_device", .pre_handler = set_parent };

static int __init start(void)
{
	return register_kprobe(&probe);
}
module_init(start);

static void __exit stop(void)
{
	unregister_kprobe(&probe);
}
module_exit(stop);

MODULE_DESCRIPTION("Soft-RoCE on PCI, for gpugate's tests");
MODULE_LICENSE("GPL");
