from asyncret.cli import main

main()
