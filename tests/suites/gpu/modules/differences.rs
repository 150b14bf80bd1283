//! Each request whose answer is not that of NVIDIA's bare modules, and why.

/// The probe's label for a request, and the other answer.
pub(super) type Differences = &'static [(&'static str, &'static str)];

const NO_CLIENT: &str = "NV_ERR_INVALID_CLIENT";
const BAD_ARGUMENT: &str = "NV_ERR_INVALID_ARGUMENT";
const NOTHING_TO_DO: &str = "NV_WARN_NOTHING_TO_DO";
const MAPPED: &str = "OK, holds 42, status 0";

pub(super) const IN_THE_SIMULATOR: Differences = &[
    // libcuda needs success from hundreds of controls that the simulator does not model.
    ("control, unknown", "OK"),
    ("control, unknown, with the firmware's bit", "OK"),
    // With no GPU, the real driver fails every export of an object, in its own locking.
    ("export, one object", "OK"),
];

pub(super) const IN_A_LEASE: Differences = &[
    // The driver never asks whose these clients are. The worker does.
    ("rival's client, dup of its shared object", NO_CLIENT),
    ("rival's client, a new OS event", NO_CLIENT),
    ("rival's client, free of its OS event", NO_CLIENT),
    ("freed and retaken client, dup of its shared object", NO_CLIENT),
    ("freed and retaken client, a new OS event", NO_CLIENT),
    ("freed and retaken client, free of its OS event", NO_CLIENT),
    ("closed and retaken client, dup of its shared object", NO_CLIENT),
    ("closed and retaken client, a new OS event", NO_CLIENT),
    ("closed and retaken client, free of its OS event", NO_CLIENT),
    // A client that does not exist fails that proof as another lease's does.
    ("client, alloc in the unused 0xc1d0f004", NO_CLIENT),
    ("client, free of the unused 0xc1d0f004", NO_CLIENT),
    ("client, free once freed", NO_CLIENT),
    ("object, dup from no client", NO_CLIENT),
    ("OS event, alloc for no client", NO_CLIENT),
    ("escape, unmap in no client", NO_CLIENT),
    // A GPU that does not exist is refused as one outside the lease is.
    ("object, a device that is not there", BAD_ARGUMENT),
    ("control, GET_PCI_INFO of no GPU", BAD_ARGUMENT),
    ("control, GET_UUID_FROM_GPU_ID of no GPU", BAD_ARGUMENT),
    ("UVM's unknown GPU, REGISTER_GPU", BAD_ARGUMENT),
    // The wrapper escape is denied unread.
    ("wrapper, a control", "EINVAL"),
    ("wrapper, a bad pointer inside", "EINVAL"),
    ("wrapper, a bad pointer", "EINVAL"),
    // The filter takes only a table's sizes.
    ("size, CARD_INFO and a byte", "EINVAL"),
    ("size, WAIT_OPEN_COMPLETE and a byte", "EINVAL"),
    // Denied by a status, for want of `rdma` and of a class, before the driver can refuse the file.
    ("size, EXPORT_TO_DMABUF_FD", "NV_ERR_NOT_SUPPORTED"),
    ("size, RM_ALLOC_MEMORY", "NV_ERR_INVALID_CLASS"),
    // No row allows the null command, which the driver answers with success.
    ("size, RM_CONTROL", "NV_ERR_NOT_SUPPORTED"),
    // The worker finds a bad pointer when it copies the request.
    ("control, the build's version with a bad pointer", "NV_ERR_INVALID_ADDRESS"),
    // The worker answers through /proc/PID/mem, which writes to a private read-only page too.
    ("argument, read-only", "OK"),
    ("control, read-only parameters", "OK"),
    // The driver sees all of a lease's processes as one.
    ("object, dup from another process", "OK"),
    // UVM's sharing flag is forced, so that the file is bound to no address space.
    ("UVM with no flags, again with the other sharing flag", "OK"),
    ("UVM with no flags, MM_INITIALIZE on itself", NOTHING_TO_DO),
    ("UVM with no flags, MM_INITIALIZE", NOTHING_TO_DO),
    ("UVM with no flags, MM_INITIALIZE on a third file", NOTHING_TO_DO),
    ("UVM with no flags, INITIALIZE of the second file", "OK"),
    ("UVM with no flags, PAGEABLE_MEM_ACCESS", "OK, 0"),
    ("UVM with no flags, mmap in a child", MAPPED),
    ("UVM without HMM, again with the other sharing flag", "OK"),
    ("UVM without HMM, MM_INITIALIZE on itself", NOTHING_TO_DO),
    ("UVM without HMM, MM_INITIALIZE", NOTHING_TO_DO),
    ("UVM without HMM, MM_INITIALIZE on a third file", NOTHING_TO_DO),
    ("UVM without HMM, INITIALIZE of the second file", "OK"),
    ("UVM without HMM, PAGEABLE_MEM_ACCESS", "OK, 0"),
    ("UVM without HMM, mmap in a child", MAPPED),
    ("UVM shared, again with the other sharing flag", "OK"),
];

/// The filter denies an unknown control as the real driver does, so the simulator never sees it.
pub(super) const IN_THE_SIMULATORS_LEASE: Differences =
    &[("control, unknown", "NV_ERR_NOT_SUPPORTED")];
