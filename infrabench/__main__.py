from infrabench.cli.app import main

main()
