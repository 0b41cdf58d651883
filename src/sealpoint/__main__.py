from sealpoint.cli import main

main()
