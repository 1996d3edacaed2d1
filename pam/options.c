// Reads the module's options. That is not left to Go, since the timeout must hold when Go does not start.
#define _GNU_SOURCE 1
#include <locale.h>
#include <stdlib.h>
#include <string.h>

#include "module.h"

#define MIN_TIMEOUT_MS 1000
#define MAX_TIMEOUT_MS 60000 // api.MaxTimeout

// Reads a time as Go writes it, such as 1m or 1.5s, or a bare number of seconds. Returns -1 for anything else.
static double parse_ms(const char *text)
{
	static const struct {
		const char *name;
		double ms;
	} units[] = {
		{ "ns", 1e-6 }, { "us", 1e-3 }, { "µs", 1e-3 }, { "ms", 1 }, { "s", 1e3 }, { "m", 6e4 }, { "h", 36e5 },
	};
	locale_t plain = newlocale(LC_ALL_MASK, "C", 0); // the host's may have a decimal comma
	const char *first = text;
	double total = 0;

	while (*text && total >= 0) {
		char *unit;
		double number = strtod_l(text, &unit, plain), ms = text == first && !*unit ? 1e3 : -1;
		size_t length = strcspn(unit, "0123456789.");

		for (size_t i = 0; i < sizeof(units) / sizeof(*units); i++)
			if (strlen(units[i].name) == length && strncmp(unit, units[i].name, length) == 0)
				ms = units[i].ms;
		total = unit == text || ms < 0 ? -1 : total + number * ms;
		text = unit + length;
	}
	freelocale(plain);
	return total;
}

const char *parse_option(struct options *options, const char *word)
{
	if (strcmp(word, "debug") == 0) {
		options->debug = true;
	} else if (strcmp(word, "ask_account") == 0) { // api.AskAccount
		options->ask_account = true;
	} else if (strncmp(word, "timeout=", 8) == 0) {
		double ms = parse_ms(word + 8);

		if (!(ms >= MIN_TIMEOUT_MS && ms <= MAX_TIMEOUT_MS))
			return "give a time from 1s to 60s, such as timeout=5s";
		options->timeout_ms = ms;
	} else {
		return "the options are timeout=5s, debug and ask_account";
	}
	return NULL;
}
