/*
 * The first process of every pod. It holds the pod's namespaces open and, when
 * the pod shares one PID namespace, collects the orphans that it inherits.
 */
#include <signal.h>
#include <stddef.h>
#include <sys/wait.h>

int main(void)
{
	sigset_t awaited;

	/* Blocked signals are queued even for PID 1, so no handler is needed. */
	sigemptyset(&awaited);
	sigaddset(&awaited, SIGCHLD);
	sigaddset(&awaited, SIGINT);
	sigaddset(&awaited, SIGTERM);
	if (sigprocmask(SIG_BLOCK, &awaited, NULL) != 0)
		return 1;

	for (;;) {
		int received = sigwaitinfo(&awaited, NULL);

		if (received == SIGINT || received == SIGTERM)
			return 0;
		while (waitpid(-1, NULL, WNOHANG) > 0)
			continue;
	}
}
