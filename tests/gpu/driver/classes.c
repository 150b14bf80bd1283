/* Which classes the driver has, and which of them a client itself may hold. */
#include "sim.h"

#include <g_allclasses.h>

static const struct {
	u32 class;
	const char *parents;
} classes[] = {
#define RS_ENTRY(class, inner, is_multiple, parents, ...) { class, #parents },
#include <../src/kernel/rmapi/resource_list.h>
};

NV_STATUS check_class(u32 class, bool is_below_client)
{
	for (size_t i = 0; i < ARRAY_SIZE(classes); i++) {
		const char *parents = classes[i].parents;
		if (classes[i].class == class)
			return !is_below_client || strstr(parents, "RmClientResource") || strstr(parents, "RS_ANY_PARENT") ?
				       NV_OK : NV_ERR_INVALID_OBJECT_PARENT;
	}
	return NV_ERR_INVALID_CLASS;
}
