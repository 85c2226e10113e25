from tkgbook.cli import main

main()
