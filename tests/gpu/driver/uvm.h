/* What the files of nvidia-uvm share. */
#pragma once

#include "sim.h"

#include <uvm_linux_ioctl.h>

enum range_kind { MANAGED, EXTERNAL, SEMAPHORE_POOL, LAUNCH_REGION };

/* uvm_ranges.c */
NV_STATUS create_range(struct space *space, enum range_kind kind, u64 base, u64 length);
/* Whether the range lies in one of that kind. Managed ranges that touch count as one. */
bool is_within(struct space *space, enum range_kind kind, u64 base, u64 length);
NV_STATUS validate_range(struct space *space, u64 base, u64 length);
NV_STATUS free_range(struct space *space, UVM_FREE_PARAMS *request);
void free_ranges(struct space *space);
int map_uvm_area(struct space *space, struct vm_area_struct *area);
