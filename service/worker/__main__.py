import sys

from bnode.service.worker.process import main

_, job_id, attempt = sys.argv
main(job_id, attempt)
