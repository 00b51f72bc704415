from nlcl.cli import main

main()
