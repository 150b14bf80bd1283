/* gpu-client SCENARIO [ARGUMENT...]: plays one scenario, and prints what the driver answered. */
#include "client.h"

static const struct {
	const char *name;
	scenario *play;
} scenarios[] = {
	{ "memory", use_memory }, { "failed-exports", fail_exports }, { "register", register_dma_buf },
	{ "foreign", export_foreign }, { "hold", hold_client }, { "share", share }, { "imex", use_imex },
	{ "instance", use_instance },
	{ "gpus", name_gpus }, { "round", get_round }, { "storm", storm }, { "slow", hold_up },
	{ "event", await_event }, { "restored", be_restored }, { "pin", pin_page }, { "hand", hand_over },
	{ "touch", touch }, { "churn", churn }, { "hoard", hoard }, { "babble", babble }, { "abandon", abandon },
	{ "slow-uvm", hold_up_uvm }, { "terminate", terminate }, { "pageable", use_pageable }, { "outrun", outrun },
};

int main(int count, char **arguments)
{
	setvbuf(stdout, NULL, _IOLBF, 0);
	for (size_t i = 0; i < sizeof(scenarios) / sizeof(*scenarios); i++) {
		if (count > 1 && !strcmp(arguments[1], scenarios[i].name)) {
			scenarios[i].play(arguments + 2);
			return 0;
		}
	}
	fputs("gpu-client: no such scenario\n", stderr);
	return 2;
}
