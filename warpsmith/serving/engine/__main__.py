import sys
from multiprocessing.connection import Connection

from warpsmith.serving.engine.engine import serve

serve(Connection(int(sys.argv[1])))
