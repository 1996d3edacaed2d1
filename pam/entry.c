// The module's entry points. They run in the host, and do there what the child asks.
#define _GNU_SOURCE 1
#include <errno.h>
#include <security/pam_modutil.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "module.h"

// A child has this much of the timeout. The rest is for finding out whether the user is exempt, if it fails.
#define CHILD_PERCENT 95

enum verdict { ADMITTED, REFUSED, NOT_STARTED, CRASHED, TIMED_OUT };

struct outcome {
	enum verdict verdict;
	int error; // why it has not started
	struct namespaces namespaces;
};

static enum verdict serve(const struct login *login, const struct child *child, struct namespaces *namespaces,
			  char *packet, int64_t deadline_ms)
{
	const char *text = packet + 1;
	ssize_t length;

	while ((length = read_child(child, packet, MAX_PACKET - 1, deadline_ms)) > 0) {
		packet[length] = '\0';
		switch ((enum request)packet[0]) {
		case SHOW_ERROR:
			pam_error(login->pamh, "%s", text);
			break;
		case SHOW_INFO:
			pam_info(login->pamh, "%s", text);
			break;
		case SET_VARIABLE:
			pam_putenv(login->pamh, text);
			break;
		case JOIN:
			open_namespace(namespaces, text);
			break;
		case PROBE:
			send_probe(child->socket, text);
			break;
		case WAIT_LONGER:
			deadline_ms += login->options.timeout_ms;
			break;
		case ADMIT:
			return ADMITTED;
		case REFUSE:
			return REFUSED;
		}
	}
	return length == 0 ? CRASHED : TIMED_OUT;
}

// Has a child do some work, by a percentage of the login's timeout. The child is gone when this returns.
static struct outcome ask(const struct login *login, void (*work)(const struct login *, int), int percent)
{
	struct outcome outcome = { .verdict = NOT_STARTED };
	char *packet = malloc(MAX_PACKET); // the user's limit on the stack may be small
	struct child child;

	outcome.error = packet ? start_child(&child, login, work) : ENOMEM;
	if (!outcome.error) {
		outcome.verdict = serve(login, &child, &outcome.namespaces, packet,
					login->started_ms + login->options.timeout_ms * percent / 100);
		end_child(&child, login);
	}
	free(packet);
	return outcome;
}

static bool is_limited(int resource)
{
	struct rlimit limit;

	return getrlimit(resource, &limit) == 0 && limit.rlim_max != RLIM_INFINITY;
}

// Nobody has decided, so only those get in whom nothing would have been done to.
static int fail(const struct login *login, const struct outcome *outcome)
{
	char reason[160];

	if (outcome->verdict == NOT_STARTED)
		snprintf(reason, sizeof(reason), "could not start (%s)", strerror(outcome->error));
	else
		snprintf(reason, sizeof(reason), outcome->verdict == CRASHED ? "crashed" : "did not finish in time");
	if (outcome->verdict == CRASHED && (is_limited(RLIMIT_AS) || is_limited(RLIMIT_DATA)))
		pam_syslog(login->pamh, LOG_ERR, "if a hard \"as\" or \"data\" limit in limits.conf is the cause, "
						 "make it a soft one, or let this service have CAP_SYS_RESOURCE");
	if (ask(login, admit_if_exempt, 100).verdict == ADMITTED) {
		pam_syslog(login->pamh, LOG_ERR, "%s is let in unchecked: the process that checks a login %s",
			   login->user, reason);
		return PAM_SUCCESS;
	}
	pam_syslog(login->pamh, LOG_ERR, "%s is refused: the process that checks a login %s", login->user, reason);
	pam_error(login->pamh, "Access denied by gpu-sessiond: the process that checks this login %s.", reason);
	pam_error(login->pamh, "Please tell the administrator.");
	return PAM_SESSION_ERR;
}

static void enter_job(const struct login *login, struct namespaces *namespaces)
{
	const char *warning = "This login could not join all of the job's namespaces (%s), "
			      "so it may not see the job's /tmp.";

	join_namespaces(namespaces);
	if (namespaces->error) {
		pam_syslog(login->pamh, LOG_WARNING, warning, strerror(namespaces->error));
		pam_info(login->pamh, warning, strerror(namespaces->error));
	}
}

int pam_sm_open_session(pam_handle_t *pamh, int flags, int argc, const char **argv)
{
	struct login login = {
		.pamh = pamh, .flags = flags, .pid = getpid(), .options.timeout_ms = DEFAULT_TIMEOUT_MS,
	};
	const struct passwd *account = NULL;
	const char *user, *advice;
	struct outcome outcome;

	if (pam_get_user(pamh, &user, NULL) == PAM_SUCCESS)
		account = pam_modutil_getpwnam(pamh, user);
	if (!account)
		return PAM_USER_UNKNOWN;
	if (account->pw_uid == 0)
		return PAM_SUCCESS;
	login.user = account->pw_name;
	login.uid = account->pw_uid;
	login.started_ms = now_ms();
	for (int i = 0; i < argc; i++) // a typing mistake must not stop logins
		if ((advice = parse_option(&login.options, argv[i])))
			pam_syslog(pamh, LOG_ERR, "ignoring \"%s\": %s", argv[i], advice);

	outcome = ask(&login, decide_in_go, CHILD_PERCENT);
	if (outcome.verdict == ADMITTED)
		enter_job(&login, &outcome.namespaces);
	close_namespaces(&outcome.namespaces);
	if (outcome.verdict == ADMITTED)
		return PAM_SUCCESS;
	return outcome.verdict == REFUSED ? PAM_SESSION_ERR : fail(&login, &outcome);
}

// A scope ends with its processes, so there is nothing to undo.
int pam_sm_close_session(pam_handle_t *pamh, int flags, int argc, const char **argv)
{
	return PAM_SUCCESS;
}
