/* The probe's output. */
#include "probe.h"

#include <stdarg.h>

const char *topic;
static char fields[256];

static const char *name_of(int answer)
{
	switch (answer) {
#undef SDK_NVSTATUSCODES_H
#define NV_STATUS_CODE(name, code, text) case code: return #name;
#include <nvstatuscodes.h>
	}
	return answer < 0 ? strerrorname_np(-answer) : "no status";
}

void field(const char *format, ...)
{
	char text[128];
	va_list values;

	va_start(values, format);
	vsnprintf(text, sizeof(text), format, values);
	va_end(values);
	REQUIRE(strlen(fields) + strlen(text) + 2 < sizeof(fields));
	strcat(strcat(fields, ", "), text);
}

void report(int answer, const char *label, ...)
{
	va_list values;

	printf("%s, ", topic);
	va_start(values, label);
	vprintf(label, values);
	va_end(values);
	printf(": %s%s\n", answer ? name_of(answer) : "OK", fields);
	fields[0] = 0;
}
