/* The probe's requests to nvidia-uvm. */
#pragma once

#include "probe.h"

/* An ioctl's answer. The rest of the arguments are its parameters. */
#define UVM(fd, name, ...)                                                          \
	({                                                                          \
		UVM_##name##_PARAMS request = { .rmStatus = -1, __VA_ARGS__ };      \
		ioctl(fd, UVM_##name, &request) ? -errno : (int)request.rmStatus;   \
	})
#define SHARING UVM_INIT_FLAGS_MULTI_PROCESS_SHARING_MODE
/* No program is loaded there. */
#define BASE 0x200000000000ull
#define BLOCK (2ull << 20)

/* A new file, initialized with these flags. */
int start_uvm(NvU64 flags);
/* Managed memory must be mapped at the offset that is its address. */
int map_managed(int fd, NvU64 base, NvU64 length);
