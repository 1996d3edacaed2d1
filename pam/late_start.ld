/*
 * Takes the Go runtime's constructor out of .init_array, for runtime.c to call in a child.
 * PAM loads every module before authentication, for root too. Started there, Go would
 * run threads in an unauthenticated sshd, race with pam_limits, and could lock root out.
 */
SECTIONS {
	.go_runtime_start : ALIGN(8) {
		HIDDEN(go_runtime_start = .);
		KEEP(*/go.o(.init_array))
	}
}
INSERT BEFORE .init_array;
ASSERT(SIZEOF(.go_runtime_start) == 8, "the Go runtime's constructor was not found");
