import sys
from multiprocessing.connection import Connection

from warpsmith.serving.engine.engine import serve

SWITCH_SECONDS = 0.0005  # for which a thread that compiles may keep a step waiting for the GIL

sys.setswitchinterval(SWITCH_SECONDS)
serve(Connection(int(sys.argv[1])))
