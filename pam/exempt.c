// Says whether a user is exempt, when Go could not. This runs in a child too, since NSS can hang.
#define _GNU_SOURCE 1
#include <security/pam_modutil.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "module.h"

// api.ExemptFile
#define EXEMPT_FILE "/var/lib/sessiond/exempt"

static bool names(const struct login *login, const char *line)
{
	const struct passwd *listed;

	if (strcmp(line, "everyone") == 0)
		return true;
	if (strncmp(line, "group ", 6) == 0)
		return pam_modutil_user_in_group_nam_nam(login->pamh, login->user, line + 6);
	if (strncmp(line, "user ", 5) != 0)
		return false;
	if (strcmp(line + 5, login->user) == 0)
		return true;
	listed = pam_modutil_getpwnam(login->pamh, line + 5); // a directory may know one account by several names
	return listed && listed->pw_uid == login->uid;
}

void admit_if_exempt(const struct login *login, int socket)
{
	FILE *file = fopen(EXEMPT_FILE, "re");
	char *line = NULL;
	size_t size = 0;

	while (file && getline(&line, &size, file) > 0)
		if (names(login, strsep(&(char *){ line }, "\n"))) {
			send(socket, &(char){ ADMIT }, 1, 0);
			return;
		}
}
