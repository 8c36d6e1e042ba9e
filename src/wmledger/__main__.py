from wmledger.cli import main

main()
