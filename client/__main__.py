from bnode.client.cli import main

main()
