"""Imported only by the process that children fork from.

A signal to the service's whole group would end that process, and with it all news of its children.
It ends by itself once the service has.
"""

import signal

for ending in (signal.SIGTERM, signal.SIGHUP):
    signal.signal(ending, signal.SIG_IGN)
