// What the module's C files and its Go share. The host is the process that loaded the module, such as sshd.
// Go runs only in a child of it, which asks the host for whatever a child cannot do in its place.
#pragma once
#include <security/pam_ext.h>
#include <security/pam_modules.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>
#include <syslog.h>

#pragma GCC visibility push(hidden)

// The words after the module's name on its PAM line.
struct options {
	int timeout_ms;
	bool debug, ask_account;
};

#define DEFAULT_TIMEOUT_MS 5000

// Returns NULL, or what the word should have been. A wrong word changes nothing.
const char *parse_option(struct options *options, const char *word);

// The session that is being opened.
struct login {
	pam_handle_t *pamh;
	int flags;
	const char *user;
	uid_t uid;
	pid_t pid; // the host's
	struct options options;
	int64_t started_ms;
};

// A message from the child is one packet: one of these as a byte, and then text.
enum request {
	SHOW_ERROR = 1,
	SHOW_INFO,
	SET_VARIABLE, // NAME=value
	JOIN, // the namespace at a path, once the child has gone
	PROBE, // the nodes in a directory. A line of the reply is 1 if a filter refuses one or else 0, and its name
	WAIT_LONGER, // by one more timeout
	ADMIT,
	REFUSE,
};

#define MAX_PACKET 65536

struct child {
	pid_t pid;
	int socket; // a connection to it
	int output; // its standard output and error
};

int64_t now_ms(void);

// Runs work in a child that has neither the host's signal handlers nor the user's limits. Returns 0 or an errno.
int start_child(struct child *child, const struct login *login, void (*work)(const struct login *, int socket));

// Returns the length of the child's next packet, 0 if it has ended, or -1 once the deadline has passed.
ssize_t read_child(const struct child *child, char *packet, size_t size, int64_t deadline_ms);

// Ends the child if it is still there, collects it, and logs what it printed.
void end_child(const struct child *child, const struct login *login);

// These two are work for a child.
void decide_in_go(const struct login *login, int socket);
void admit_if_exempt(const struct login *login, int socket);

// What decide_in_go was called with.
struct task {
	const struct login *login;
	int socket;
};

struct task task_for_go(void);

// Answers PROBE.
void send_probe(int socket, const char *dir);

#define MAX_NAMESPACES 8

struct namespaces {
	int files[MAX_NAMESPACES], count;
	int error; // the first errno
};

void open_namespace(struct namespaces *namespaces, const char *path);
void join_namespaces(struct namespaces *namespaces);
void close_namespaces(const struct namespaces *namespaces);

#pragma GCC visibility pop
