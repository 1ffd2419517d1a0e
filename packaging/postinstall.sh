#!/bin/sh
# A node that runs from this package takes up the new binary. Its pods keep running.
if [ -d /run/systemd/system ] && grep -qs '^ExecStart=/usr/bin/muster ' /etc/systemd/system/muster.service; then
	if /usr/bin/muster before-upgrade; then
		systemctl try-restart --no-block muster.service
	else
		echo "Muster was not restarted, and runs on as it was. Mend the above and run 'muster install', or put the old package back." >&2
	fi
fi
