/*
 * /proc/driver/gpusim: what has reached the driver, and what it holds.
 *
 * Write "clear" to forget the requests, "event" to signal every OS event, "xid BUS NUMBER" to log
 * an Xid, and "hold COMMAND" to make that control, or UVM_MIGRATE, wait until "hold 0".
 */
#include "sim.h"

#include <linux/proc_fs.h>
#include <linux/seq_file.h>

static const char *const kind_names[KINDS] = { "escape", "uvm", "control", "class" };
static const char *const gauge_names[GAUGES] = {
	"files", "clients", "channels", "gpu-bytes", "pinned-bytes", "dma-bufs", "held",
	"as-admin", "launches", "faults",
};

atomic_long_t gauges[GAUGES];
static struct {
	enum kind kind;
	u32 number;
	unsigned long count;
} lines[1024];
static unsigned int line_count;
static DEFINE_MUTEX(journal_lock);
static u32 held_command;
static DECLARE_WAIT_QUEUE_HEAD(held);

void record(enum kind kind, u32 number)
{
	unsigned int i = 0;

	/* The real driver allows such a caller much more. */
	if (capable(CAP_SYS_ADMIN) || capable(CAP_PERFMON) || capable(CAP_SYS_NICE))
		atomic_long_inc(&gauges[AS_ADMIN]);
	mutex_lock(&journal_lock);
	while (i < line_count && (lines[i].kind != kind || lines[i].number != number))
		i++;
	if (i == line_count && !WARN_ON_ONCE(i == ARRAY_SIZE(lines)))
		lines[line_count++] = (typeof(*lines)){ kind, number, 0 };
	if (i < line_count)
		lines[i].count++;
	mutex_unlock(&journal_lock);
}

void wait_if_held(u32 command)
{
	if (command && command == READ_ONCE(held_command)) {
		atomic_long_inc(&gauges[HELD]);
		wait_event_killable(held, READ_ONCE(held_command) != command);
		atomic_long_dec(&gauges[HELD]);
	}
}

static int show(struct seq_file *out, void *unused)
{
	for (int i = 0; i < GAUGES; i++)
		seq_printf(out, "%s: %ld\n", gauge_names[i], atomic_long_read(&gauges[i]));
	mutex_lock(&journal_lock);
	for (int i = 0; i < line_count; i++)
		seq_printf(out, "%s %#x: %lu\n", kind_names[lines[i].kind], lines[i].number,
			   lines[i].count);
	mutex_unlock(&journal_lock);
	return 0;
}

static int open(struct inode *inode, struct file *file)
{
	return single_open(file, show, NULL);
}

static ssize_t obey(struct file *file, const char __user *from, size_t size, loff_t *offset)
{
	char order[32] = "";
	u32 command, bus, xid;

	if (size >= sizeof(order) || copy_from_user(order, from, size))
		return -EINVAL;
	if (sysfs_streq(order, "clear")) {
		mutex_lock(&journal_lock);
		line_count = 0;
		for (int i = AS_ADMIN; i < GAUGES; i++)
			atomic_long_set(&gauges[i], 0);
		mutex_unlock(&journal_lock);
	} else if (sysfs_streq(order, "event")) {
		post_events();
	} else if (sscanf(order, "xid %x %u", &bus, &xid) == 2) {
		pr_warn("NVRM: Xid (PCI:0000:%02x:00): %u, simulated\n", bus, xid);
	} else if (sscanf(order, "hold %x", &command) == 1) {
		WRITE_ONCE(held_command, command);
		wake_up_all(&held);
	} else {
		return -EINVAL;
	}
	return size;
}

const struct proc_ops journal_operations = {
	.proc_open = open, .proc_read = seq_read, .proc_lseek = seq_lseek, .proc_write = obey,
	.proc_release = single_release,
};
