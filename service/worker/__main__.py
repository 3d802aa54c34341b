import sys

from bnode.service.worker.process import main

main(*sys.argv[1:])
